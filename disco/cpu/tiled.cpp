#include <discosphere/disco/cpu/kernels.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/disco/cpu/tiled.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/disco/cpu/tile_gather-inl.h>
#include <discosphere/runtime/cpu/gemm-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// A tile's gathered values, points × K × channels, stay in L2 beside the weights.
constexpr int64_t kTilePoints = 96;
constexpr int64_t kBlockChannels = 64;

template <class T>
class TiledPass {
 public:
  TiledPass(const Pass& pass, const RingList& rings)
      : pass_(pass),
        rings_(rings),
        footprint_(pass.footprint()),
        basis_size_(pass.stencil->basis_size),
        block_channels_(choose_block_channels()),
        tile_points_(choose_tile_points()),
        tiles_per_ring_(ceil_div(footprint_.target().nlon, tile_points_)),
        partner_panels_(tile_points_, pass.mixing.targets),
        padded_targets_(partner_panels_.padded_columns()),
        packed_size_(pass.mixing.groups * pass.mixing.sources * basis_size_ * padded_targets_) {}

  void run(const Executor& executor) {
    if (pass_.target) pack_weights(executor);
    // Each part sums its own gradient, and the parts are added in order: no race decides a rounding.
    const int64_t tiles = pass_.source.batch * std::ssize(rings_) * tiles_per_ring_;
    const std::vector<double> costs = ring_costs();
    const auto parts =
        split_by_cost(tiles, pass_.partner ? executor.workers : executor.fine_parts(),
                      [&](int64_t tile) { return costs[tile / tiles_per_ring_ % costs.size()]; });
    const Scratch<T> gradients(pass_.partner ? std::ssize(parts) * packed_size_ : 0);
    executor.run(std::ssize(parts), [&](int64_t part) HWY_ATTR {
      run_tiles(parts[part], pass_.partner ? &gradients[part * packed_size_] : nullptr);
    });
    if (pass_.partner) add_gradients(gradients.data(), std::ssize(parts), executor);
  }

 private:
  int64_t choose_block_channels() const {
    const int64_t most = std::clamp(kBlockChannels * 9 / basis_size_, kLanes<T>, 2 * kBlockChannels);
    return round_up(ceil_div(pass_.mixing.sources, ceil_div(pass_.mixing.sources, most)), kLanes<T>);
  }

  // Whole periods of the phases, in tiles of nearly equal size.
  int64_t choose_tile_points() const {
    const int64_t phases = footprint_.phases();
    const int64_t ring_periods = footprint_.target().nlon / phases;
    const int64_t tiles = ceil_div(ring_periods, std::max<int64_t>(kTilePoints / phases, 1));
    const int64_t periods = ceil_div(ring_periods, tiles);
    return phases * (periods < kGemmRows ? periods : std::min(round_up(periods, kGemmRows), ring_periods));
  }

  std::vector<double> ring_costs() const {
    const int64_t products = (pass_.target ? 1 : 0) + (pass_.partner ? 1 : 0);
    std::vector<double> costs;
    for (const int64_t ring : rings_) {
      costs.push_back(
          static_cast<double>(footprint_.ring_taps(ring) + footprint_.phases() * products * padded_targets_));
    }
    return costs;
  }

  Range block_at(int64_t s) const {
    const int64_t begin = s / block_channels_ * block_channels_;
    return {begin, std::min(begin + block_channels_, pass_.mixing.sources)};
  }

  // Packed weights and gradients hold one matrix per group and block of source channels, with a row for
  // each gathered column and a column for each target channel.
  int64_t block_offset(int64_t group, Range block) const {
    return (group * pass_.mixing.sources + block.begin) * basis_size_ * padded_targets_;
  }

  // Calls visit(group, s, k, block, row) in parallel for every row of the packed matrices.
  template <class Visit>
  void for_each_packed_row(const Executor& executor, const Visit& visit) const {
    for_ranges(executor, pass_.mixing.groups * pass_.mixing.sources, [&](Range channels) HWY_ATTR {
      for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
        const int64_t s = channel % pass_.mixing.sources;
        const Range block = block_at(s);
        for (int64_t k = 0; k < basis_size_; ++k) {
          visit(channel / pass_.mixing.sources, s, k, block,
                TileGather<T>::column(s - block.begin, k, block.size(), basis_size_));
        }
      }
    });
  }

  void pack_weights(const Executor& executor) {
    weights_ = Scratch<T>(packed_size_);
    const T* weight = static_cast<const T*>(pass_.weight);
    for_each_packed_row(
        executor, [&](int64_t group, int64_t s, int64_t k, Range block, int64_t row) HWY_ATTR {
          const Panels<T> panels(block.size() * basis_size_, pass_.mixing.targets);
          for (int64_t start = 0; start < padded_targets_; start += panels.step()) {
            T* to = &weights_[block_offset(group, block) + panels.offset(row, start)];
            for (int64_t t = start; t < start + panels.width(start); ++t) {
              *to++ = t < pass_.mixing.targets ? weight[pass_.weight_offset(group, t, s) + k] : 0;
            }
          }
        });
  }

  void add_gradients(const T* gradients, int64_t parts, const Executor& executor) const {
    T* gradient = static_cast<T*>(pass_.gradient);
    for_each_packed_row(executor, [&](int64_t group, int64_t s, int64_t k, Range block, int64_t row) {
      for (int64_t part = 0; part < parts; ++part) {
        const T* from = gradients + part * packed_size_ + block_offset(group, block) + row * padded_targets_;
        for (int64_t t = 0; t < pass_.mixing.targets; ++t)
          gradient[pass_.weight_offset(group, t, s) + k] += from[t];
      }
    });
  }

  void run_tiles(Range tiles, T* gradient) const {
    const auto [groups, sources, targets] = pass_.mixing;
    // An odd number of vectors per row spreads a column over all cache sets.
    const int64_t stride = ((block_channels_ / kLanes<T> * basis_size_ + 1) | 1) * kLanes<T>;
    const Scratch<T> gathered(tile_points_ * stride);
    const Scratch<T> mixed(tile_points_ * padded_targets_);
    const Scratch<T> partner(partner_panels_.size());
    TileGather<T> gather(pass_, tile_points_ / footprint_.phases(), block_channels_);
    if (gradient) std::fill_n(gradient, packed_size_, T{0});

    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t sample = tile / tiles_per_ring_ / std::ssize(rings_);
      const int64_t ring = rings_[tile / tiles_per_ring_ % rings_.size()];
      const int64_t first = tile % tiles_per_ring_ * tile_points_;
      const Range points{first, std::min(first + tile_points_, footprint_.target().nlon)};
      gather.select_ring(ring);

      for (int64_t group = 0; group < groups; ++group) {
        if (gradient) {
          read_panels(pass_.partner, pass_.partner.at(sample, ring, first, group * targets), points.size(),
                      targets, partner_panels_, partner.data());
        }
        for (int64_t s = 0; s < sources; s += block_channels_) {
          const Range block = block_at(s);
          const int64_t columns = block.size() * basis_size_;
          gather.gather(sample, points, {group * sources + block.begin, group * sources + block.end},
                        gathered.data(), stride);
          if (pass_.target) {
            multiply<T>({gathered.data(), stride, 1}, points.size(), columns,
                        &weights_[block_offset(group, block)], Panels<T>(columns, targets),
                        product_in(mixed.data(), padded_targets_, s > 0));
          }
          if (gradient) {
            multiply<T>({gathered.data(), 1, stride}, columns, points.size(), partner.data(), partner_panels_,
                        product_in(gradient + block_offset(group, block), padded_targets_, true));
          }
        }
        if (!pass_.target) continue;
        const T* bias = pass_.bias ? static_cast<const T*>(pass_.bias) + group * targets : nullptr;
        write_points<T>(pass_.target, pass_.target.at(sample, ring, first, group * targets), points.size(),
                        targets, {mixed.data(), padded_targets_}, bias);
      }
    }
  }

  const Pass& pass_;
  const RingList& rings_;
  const Footprint& footprint_;
  int64_t basis_size_;
  int64_t block_channels_;
  int64_t tile_points_;
  int64_t tiles_per_ring_;
  Panels<T> partner_panels_;
  int64_t padded_targets_;
  int64_t packed_size_;
  Scratch<T> weights_;
};

}  // namespace

void run_tiled(const Pass& pass, const RingList& rings, const Executor& executor) {
  if (pass.source.element == Element::Float64) return TiledPass<double>(pass, rings).run(executor);
  TiledPass<float>(pass, rings).run(executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_tiled);

void convolve_tiled(const Pass& pass, const RingList& rings, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_tiled)(pass, rings, executor);
}

}  // namespace discosphere::detail
#endif
