#include <discosphere/disco/cuda/spectral_tables.h>

#include <discosphere/disco/cuda/tables.h>

#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>

#include <numbers>

namespace discosphere::detail::gpu {
namespace {

constexpr int64_t kValuesPerTransform = int64_t{1} << 23;

// An arc of the forward footprint. Its place in the list is the number of its filter.
struct RingPair {
  int64_t output_ring;
  Arc arc;

  int64_t ring(Side side) const { return side == Side::Output ? output_ring : arc.source_ring; }
};

bool listed(const RingList& rings, int64_t ring) { return std::ranges::binary_search(rings, ring); }

std::vector<RingPair> spectral_pairs(const Footprint& forward, const Schedule& schedule) {
  std::vector<RingPair> pairs;
  for (int64_t ring = 0; ring < forward.target().nlat; ++ring) {
    for (const Arc& arc : forward.arcs(ring)) {
      if (listed(schedule.forward.spectral, ring) || listed(schedule.adjoint.spectral, arc.source_ring)) {
        pairs.push_back({ring, arc});
      }
    }
  }
  return pairs;
}

// Ψ of mode_alias.h, transformed in float64 on the device.
at::Tensor filter_spectra(const ConvPlan& plan, std::span<const RingPair> pairs,
                          const at::TensorOptions& options) {
  const Stencil& stencil = plan.stencil();
  const std::vector<Component>& components = plan.symmetry().components;
  const FunctionChunks chunks = FunctionChunks::of(std::ssize(components));
  const int64_t circle = stencil.forward.circle();
  const int64_t size = stencil.basis_size;
  at::Tensor spectra = at::zeros({std::ssize(pairs), circle / 2 + 1, chunks.row_size()}, options);
  const int64_t step = ceil_div(kValuesPerTransform, size * circle);
  for (int64_t first = 0; first < std::ssize(pairs); first += step) {
    const int64_t count = std::min(step, std::ssize(pairs) - first);
    const at::Tensor filters = at::zeros({count, size, circle}, at::kDouble);
    auto* const values = filters.mutable_data_ptr<double>();
    for (int64_t i = 0; i < count; ++i) {
      const Arc& arc = pairs[first + i].arc;
      for (int64_t n = 0; n < arc.length; ++n) {
        // Mirrored, since Ψ has the opposite sign in its exponent to an FFT.
        const int64_t m = wrap(-(arc.first + n), circle);
        for (int64_t k = 0; k < size; ++k) {
          values[(i * size + k) * circle + m] = stencil.values[(arc.tap + n) * size + k];
        }
      }
    }
    const at::Tensor parts =
        at::view_as_real(at::fft_rfft(filters.to(options.device()), circle, 2, "forward"));
    for (int64_t f = 0; f < std::ssize(components); ++f) {
      spectra.narrow(0, first, count)
          .select(2, chunks.position(f))
          .copy_(parts.select(3, components[f].odd ? 1 : 0).select(1, components[f].function));
    }
  }
  return spectra;
}

// A mode is at most the mean size of its ring's values, and each of those at most the sum of its taps' sizes.
double largest_gain(const Stencil& stencil, std::span<const RingPair> pairs, Side side) {
  const Footprint& footprint = footprint_onto(side, stencil);
  const int64_t size = stencil.basis_size;
  std::vector<double> sums(footprint.target().nlat * size);  // [ring][function]
  for (const RingPair& pair : pairs) {
    for (int64_t tap = pair.arc.tap; tap < pair.arc.tap + pair.arc.length; ++tap) {
      for (int64_t k = 0; k < size; ++k)
        sums[pair.ring(side) * size + k] += std::abs(stencil.values[tap * size + k]);
    }
  }
  return std::ranges::max(sums) / static_cast<double>(footprint.phases());
}

RingFft upload_fft(TableMemory& memory, int64_t nlon) {
  if (!RingFft::has_length(nlon)) return {};
  std::vector<float> roots;
  for (int64_t j = 0; j < nlon; ++j) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(j) / static_cast<double>(nlon);
    roots.insert(roots.end(), {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
  }
  // Each stage sorts the modes by their next digit.
  std::vector<int32_t> positions(nlon / 2);
  for (int64_t mode = 0; mode < nlon / 2; ++mode) {
    for (int64_t span = nlon / 2, rest = mode; span > 1;) {
      const int radix = RingFft::first_radix(span);
      span /= radix;
      positions[mode] += static_cast<int32_t>(rest % radix * span);
      rest /= radix;
    }
  }
  return {memory.upload(roots), memory.upload(positions)};
}

// The rings and links of the pass that ends on `target_rings`.
class Coupling {
 public:
  Coupling(std::span<const RingPair> pairs, Side target, const RingList& target_rings)
      : pairs_(pairs), target_(target), target_rings_(target_rings) {
    for (const RingPair& pair : pairs) {
      if (takes_part(pair)) source_rings_.push_back(pair.ring(other_side(target)));
    }
    std::ranges::sort(source_rings_);
    source_rings_.erase(std::ranges::unique(source_rings_).begin(), source_rings_.end());
  }

  LinkedRings upload(TableMemory& memory, Side side, int64_t nlon) const {
    std::vector<std::vector<Link>> lists(rings_of(side).size());
    for (size_t filter = 0; filter < pairs_.size(); ++filter) {
      const RingPair& pair = pairs_[filter];
      if (!takes_part(pair)) continue;
      lists[slot(pair, side)].push_back({slot(pair, other_side(side)), static_cast<int32_t>(filter)});
    }
    std::vector<int32_t> begin{0};
    std::vector<Link> links;
    std::vector<Range> reach;
    for (const std::vector<Link>& list : lists) {
      links.insert(links.end(), list.begin(), list.end());
      begin.push_back(static_cast<int32_t>(links.size()));
      // Pairs are ordered by both rings, and so is each list.
      reach.push_back(list.empty() ? Range{} : Range{list.front().slot, list.back().slot + 1});
    }
    const std::vector<int32_t> rings(rings_of(side).begin(), rings_of(side).end());
    return {nlon, std::ssize(rings), memory.upload(rings), memory.upload(begin), memory.upload(links), reach};
  }

 private:
  bool takes_part(const RingPair& pair) const { return listed(target_rings_, pair.ring(target_)); }
  const RingList& rings_of(Side side) const { return side == target_ ? target_rings_ : source_rings_; }
  int32_t slot(const RingPair& pair, Side side) const {
    return static_cast<int32_t>(std::ranges::lower_bound(rings_of(side), pair.ring(side)) -
                                rings_of(side).begin());
  }

  std::span<const RingPair> pairs_;
  Side target_;
  const RingList& target_rings_;
  RingList source_rings_;
};

SpectralTables make_tables(TableMemory& memory, const ConvLayer& layer, at::ScalarType type) {
  const Stencil& stencil = layer.stencil;
  const Schedule& schedule = layer.schedule;
  const std::vector<RingPair> pairs = spectral_pairs(stencil.forward, schedule);
  std::vector<uint8_t> odd;
  std::vector<int64_t> basis_functions;
  for (const Component& component : layer.plan.symmetry().components) {
    odd.push_back(component.odd ? 1 : 0);
    basis_functions.push_back(component.function);
  }

  SpectralTables tables;
  tables.filters = memory.keep(filter_spectra(layer.plan, pairs, at::device(memory.device()).dtype(type)))
                       .const_data_ptr();
  tables.odd = memory.upload(odd);
  tables.functions = std::ssize(odd);
  if (tables.functions > stencil.basis_size) {
    tables.basis_functions = memory.keep(at::tensor(basis_functions, at::kLong));
    std::vector<int64_t> parts(2 * stencil.basis_size, tables.functions);
    for (int64_t f = 0; f < tables.functions; ++f) parts[2 * basis_functions[f] + odd[f]] = f;
    tables.parts = memory.keep(at::tensor(parts, at::kLong));
  }
  const auto upload = [&](const Coupling& coupling) {
    return std::array{coupling.upload(memory, Side::Input, stencil.forward.source().nlon),
                      coupling.upload(memory, Side::Output, stencil.forward.target().nlon)};
  };
  tables.sides = {upload(Coupling(pairs, Side::Output, schedule.forward.spectral)),
                  upload(Coupling(pairs, Side::Input, schedule.adjoint.spectral))};
  for (const Side side : {Side::Input, Side::Output}) {
    const double gain = largest_gain(stencil, pairs, side);
    const size_t index = side == Side::Output ? 1 : 0;
    const RingFft fft = upload_fft(memory, tables.sides[0][index].nlon);
    for (auto& direction : tables.sides) {
      direction[index].gain = gain;
      direction[index].fft = fft;
    }
  }
  return tables;
}

}  // namespace

Range LinkedRings::reach_of(Range own_slots) const {
  Range span;
  for (int64_t slot = own_slots.begin; slot < own_slots.end; ++slot) span = hull(span, reach[slot]);
  return span;
}

const SpectralTables& spectral_tables(const Call& call, const ConvLayer& layer, at::ScalarType type) {
  return call.table(layer.plan, &ConvTables::spectra,
                    {type, layer.schedule.forward.spectral, layer.schedule.adjoint.spectral},
                    [&](TableMemory& memory) { return make_tables(memory, layer, type); });
}

}  // namespace discosphere::detail::gpu
