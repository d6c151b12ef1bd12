// A pass in three steps for each band of target rings: transform the rings that it needs, work through the
// blocks of modes, which do not interact, and transform back.
//
// If the mixed grid is the target, each block is gathered from the filtered grid and then mixed. If it is the
// source, each block is mixed and then scattered. The weight's gradient always gathers, and meets the mixed
// field.
#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/cpu/band_planner.h>
#include <discosphere/disco/cpu/kernels.h>
#include <discosphere/support/integer.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/disco/cpu/spectral.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/disco/cpu/band_spectra-inl.h>
#include <discosphere/disco/cpu/filter_spectra-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

template <class T>
class SpectralPass {
 public:
  SpectralPass(const Pass& pass, Side mixing_side)
      : pass_(pass),
        model_(pass),
        mixing_side_(mixing_side),
        gathers_(mixing_side == side_of_target(pass.adjoint)),
        footprint_(footprint_onto(mixing_side, *pass.stencil)),
        filters_(*pass.plan, /*adjoint=*/mixing_side == Side::Input),
        basis_size_(pass.basis_size),
        blocks_(mode_blocks<T>(footprint_.target().nlon)),
        mixed_channels_(gathers_ ? pass.mixing.targets : pass.mixing.sources),
        filtered_channels_(gathers_ ? pass.mixing.sources : pass.mixing.targets),
        filtered_step_(even_step(filtered_channels_, std::max<int64_t>(kGemmDepth / basis_size_, 1))),
        mixed_panels_(kModeRow<T>, mixed_channels_),
        gradient_size_(pass.layer_input ? pass.mixing.groups * filtered_channels_ * basis_size_ *
                                              mixed_panels_.padded_columns()
                                        : 0),
        mixed_transform_(filters_.mixed_transform()),
        filtered_transform_(filters_.filtered_transform()),
        source_(gathers_ ? filtered_transform_ : mixed_transform_, blocks_,
                pass.mixing.groups * pass.mixing.sources, model_),
        target_(gathers_ ? mixed_transform_ : filtered_transform_, blocks_,
                pass.target ? pass.mixing.groups * pass.mixing.targets : 0, model_),
        layer_input_(gathers_ ? mixed_transform_ : filtered_transform_, blocks_,
                     pass.layer_input ? pass.mixing.groups * pass.mixing.targets : 0, model_) {}

  std::vector<RingList> run(const RingList& rings, const Executor& executor) {
    std::vector<RingList> left_out(pass_.source.batch);
    const std::vector<SpectralBand> bands = plan_bands(
        pass_, rings, {source_.ring_bytes(), target_.ring_bytes() + layer_input_.ring_bytes()}, executor);
    reserve_for(bands);
    if (pass_.target) pack_weights(executor);
    parts_ = executor.parts_with_sums(gradient_size_ * sizeof(T));
    const Scratch<T> gradients(parts_ * gradient_size_);
    if (pass_.layer_input)
      executor.run(parts_, [&](int64_t part) {
        std::fill_n(&gradients[part * gradient_size_], gradient_size_, T{0});
      });

    for (const SpectralBand& band : bands) {
      filters_.prepare(gathers_ ? band.rings : band.source_rings, executor);
      for (const Range samples : cut({0, pass_.source.batch}, band.samples_at_once)) {
        if (run_band(samples, band, gradients.data(), executor)) continue;
        for (const Range one : cut(samples, 1)) {
          if (samples.size() > 1 && run_band(one, band, gradients.data(), executor)) continue;
          for (int64_t ring = band.rings.begin; ring < band.rings.end; ++ring)
            left_out[one.begin].push_back(ring);
        }
      }
    }
    if (pass_.layer_input) add_gradients(gradients.data(), executor);
    return left_out;
  }

 private:
  struct Workspace {
    Scratch<T> rows;        // [filtered channel][k][kModeRow]
    Scratch<T> transposed;  // the mixed field as a right operand
    std::vector<Term<T>> terms;
    std::vector<T> signs;
    int64_t ahead = 0;  // as in FilterSlice
  };

  // False, with nothing written, if it meets a bad value.
  bool run_band(Range samples, const SpectralBand& band, T* gradients, const Executor& executor) {
    source_.cover(samples, band.source_rings);
    target_.cover(samples, band.rings);
    layer_input_.cover(samples, band.rings);
    if (!source_.analyze(pass_.source, executor)) return false;
    if (pass_.layer_input && !layer_input_.analyze(pass_.layer_input, executor)) return false;
    multiply_band(samples.size() * blocks_, band.rings, gradients, executor);
    if (pass_.target) target_.synthesize(pass_.target, static_cast<const T*>(pass_.bias), executor);
    return true;
  }

  void reserve_for(const std::vector<SpectralBand>& bands) {
    int64_t rings = 0;
    int64_t source_rings = 0;
    for (const SpectralBand& band : bands) {
      rings = std::max(rings, band.samples_at_once * band.rings.size());
      source_rings = std::max(source_rings, band.samples_at_once * band.source_rings.size());
    }
    source_.reserve(source_rings);
    target_.reserve(rings);
    layer_input_.reserve(rings);
  }

  Range filtered_block(int64_t f) const {
    return {f / filtered_step_ * filtered_step_,
            std::min((f / filtered_step_ + 1) * filtered_step_, filtered_channels_)};
  }
  int64_t weights_at(int64_t group, Range block) const {
    return (group * filtered_channels_ + block.begin) * basis_size_ * mixed_channels_;
  }

  // Calls visit(group, f, h, where their K weights start in the layer) in parallel over the filtered
  // channels.
  template <class Visit>
  void for_each_pair(const Executor& executor, const Visit& visit) const {
    for_ranges(executor, pass_.mixing.groups * filtered_channels_, [&](Range channels) {
      for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
        const int64_t group = channel / filtered_channels_;
        const int64_t f = channel % filtered_channels_;
        for (int64_t h = 0; h < mixed_channels_; ++h) {
          visit(group, f, h, gathers_ ? pass_.weight_offset(group, h, f) : pass_.weight_offset(group, f, h));
        }
      }
    });
  }

  // One row-major matrix per group and block of filtered channels: mixed channels × (f, k) to gather, else
  // its transpose.
  void pack_weights(const Executor& executor) {
    weights_ = Scratch<T>(pass_.mixing.groups * filtered_channels_ * basis_size_ * mixed_channels_);
    for_each_pair(executor, [&](int64_t group, int64_t f, int64_t h, int64_t offset) {
      const Range block = filtered_block(f);
      T* matrix = &weights_[weights_at(group, block)];
      for (int64_t k = 0; k < basis_size_; ++k) {
        const int64_t row = (f - block.begin) * basis_size_ + k;
        matrix[gathers_ ? h * block.size() * basis_size_ + row : row * mixed_channels_ + h] =
            static_cast<const T*>(pass_.weight)[offset + k];
      }
    });
  }

  void add_gradients(const T* gradients, const Executor& executor) const {
    const int64_t stride = mixed_panels_.padded_columns();
    for_each_pair(executor, [&](int64_t group, int64_t f, int64_t h, int64_t offset) {
      for (int64_t part = 0; part < parts_; ++part) {
        const T* from =
            gradients + part * gradient_size_ + (group * filtered_channels_ + f) * basis_size_ * stride + h;
        for (int64_t k = 0; k < basis_size_; ++k)
          static_cast<T*>(pass_.gradient)[offset + k] += from[k * stride];
      }
    });
  }

  // To scatter, two pieces of a band both mix the source rings between them. So there are several only where
  // blocks and channels alone would leave threads idle.
  std::vector<Range> pieces_of(Range band, int64_t blocks, const Executor& executor) const {
    const int64_t items = blocks * pass_.mixing.groups * filtered_channels_;
    if (gathers_ || items >= executor.workers) return {band};
    const int64_t disk_rings = pass_.footprint().source_rings({band.begin, band.begin + 1}).size();
    return cut(band, std::max(ceil_div(band.size(), parts_ / items), disk_rings));
  }

  // A block of modes is cut further where nothing is then done twice: between its target rings to gather, and
  // between its filtered channels to scatter. Each part is fixed, and so is the order of its gradient's sums.
  void multiply_band(int64_t blocks, Range band, T* gradients, const Executor& executor) const {
    const Range channels{0, pass_.mixing.groups * filtered_channels_};
    const Range lines = gathers_ ? band : channels;
    const std::vector<Range> pieces = pieces_of(band, blocks, executor);
    std::vector<double> costs;  // [piece][line]
    for (const Range piece : pieces) {
      double sum = 0;
      for (int64_t ring = piece.begin; ring < piece.end; ++ring) {
        const double own = model_.products_of_modes(mixing_side_, ring) / static_cast<double>(blocks_);
        if (gathers_) costs.push_back(own);
        sum += own;
      }
      if (!gathers_) costs.insert(costs.end(), channels.size(), sum / static_cast<double>(channels.size()));
    }
    const auto cost = [&](int64_t item) { return costs[item % costs.size()]; };
    const std::vector<Range> parts = split_by_cost(blocks * std::ssize(costs), parts_, cost);
    run_parts(executor, parts, cost, [&](int64_t part) HWY_ATTR {
      Workspace space{
          Scratch<T>(filtered_step_ * basis_size_ * kModeRow<T>), Scratch<T>(mixed_panels_.size()), {}, {}};
      for (int64_t item = parts[part].begin; item < parts[part].end;) {
        const int64_t first = lines.begin + item % lines.size();
        const Range own{first, std::min(lines.end, first + parts[part].end - item)};
        const Range piece = pieces[item / lines.size() % pieces.size()];
        multiply_block(item / std::ssize(costs), gathers_ ? own : piece, gathers_ ? channels : own, space,
                       gradients + part * gradient_size_);
        item += own.size();
      }
    });
  }

  // `channels` are filtered ones, counted over all groups.
  void multiply_block(int64_t block, Range target_rings, Range channels, Workspace& space,
                      T* gradient) const {
    const Range reach = pass_.footprint().source_rings(target_rings);
    const Range mixed_rings = gathers_ ? target_rings : reach;
    for (int64_t ring = target_rings.begin; !gathers_ && pass_.target && ring < target_rings.end; ++ring) {
      for (int64_t alias = 0; alias < footprint_.shift(); ++alias) {
        std::fill_n(target_.data() + target_.offset(block, ring, alias) + channels.begin * kModeRow<T>,
                    channels.size() * kModeRow<T>, T{0});
      }
    }
    for (int64_t ring = mixed_rings.begin; ring < mixed_rings.end; ++ring) {
      list_terms(block, ring, gathers_ ? reach : target_rings, space);
      const bool has_next = ring + 1 < mixed_rings.end && !footprint_.arcs(ring + 1).empty();
      space.ahead = has_next && !space.terms.empty()
                        ? filters_of(ring + 1, block).all.data() - filters_of(ring, block).all.data()
                        : 0;
      for (int64_t group = channels.begin / filtered_channels_; group * filtered_channels_ < channels.end;
           ++group) {
        const int64_t first = group * filtered_channels_;
        multiply_group(block, ring, group,
                       overlap({channels.begin - first, channels.end - first}, {0, filtered_channels_}),
                       space, gradient);
      }
    }
  }

  auto filters_of(int64_t ring, int64_t block) const { return filters_.filters(ring, block % blocks_); }

  void list_terms(int64_t block, int64_t ring, Range filtered_rings, Workspace& space) const {
    const BandSpectra<T>& filtered = gathers_ ? source_ : (pass_.target ? target_ : layer_input_);
    const std::span<const Arc> arcs = footprint_.arcs(ring);
    const auto filters = filters_of(ring, block);
    const int64_t aliases = footprint_.shift();
    space.terms.resize(arcs.size() * aliases);
    Term<T>* term = space.terms.data();
    for (int64_t arc = 0; arc < std::ssize(arcs); ++arc) {
      const int64_t filtered_ring = arcs[arc].source_ring;
      if (filtered_ring < filtered_rings.begin || filtered_ring >= filtered_rings.end) continue;
      for (int64_t alias = 0; alias < aliases; ++alias)
        *term++ = {filters.of(arc, alias), filtered.offset(block, filtered_ring, alias)};
    }
    space.terms.resize(term - space.terms.data());
    space.signs.clear();
    for (const Component& component : filters_.components())
      space.signs.push_back(filters_.sign(ring, component.function));
  }

  // Calls apply(how many components, as a constant; the slice) for all of a ring's components.
  template <class Apply>
  void for_each_slice(const Workspace& space, const Apply& apply) const {
    const int64_t count = std::ssize(space.signs);
    const int64_t step = even_step(count, kComponentsAtOnce);
    for (int64_t first = 0; first < count; first += step) {
      const FilterSlice<T> slice{space.terms,        first,       filters_.components().data(),
                                 space.signs.data(), basis_size_, space.ahead};
      with_constant<kComponentsAtOnce>(std::min(step, count - first),
                                       [&](auto size) HWY_ATTR { apply(size, slice); });
    }
  }

  void multiply_group(int64_t block, int64_t ring, int64_t group, Range filtered, Workspace& space,
                      T* gradient) const {
    const auto mixed_rows = [&](const BandSpectra<T>& spectra) {
      return spectra.data() + spectra.offset(block, ring) + group * mixed_channels_ * kModeRow<T>;
    };
    T* const rows = space.rows.data();
    if (pass_.layer_input)
      transpose_mixed(mixed_rows(gathers_ ? layer_input_ : source_), space.transposed.data());

    for (int64_t f = filtered.begin; f < filtered.end; f = filtered_block(f).end) {
      const Range channels{f, std::min(filtered_block(f).end, filtered.end)};
      const int64_t filtered_offset = (group * filtered_channels_ + f) * kModeRow<T>;
      const int64_t count = channels.size() * basis_size_;
      const T* weights = pass_.target ? &weights_[weights_at(group, channels)] : nullptr;
      if (gathers_ || pass_.layer_input) {
        for_each_slice(space, [&](auto size, const FilterSlice<T>& slice) HWY_ATTR {
          gather_modes<size(), T>(slice, (gathers_ ? source_ : layer_input_).data() + filtered_offset,
                                  channels.size(), rows);
        });
      }
      if (pass_.target && gathers_) {
        multiply<T>({weights, count, 1}, mixed_channels_, count, rows, {count, kModeRow<T>},
                    product_in(mixed_rows(target_), kModeRow<T>, f > 0));
      }
      if (pass_.layer_input) {
        const int64_t stride = mixed_panels_.padded_columns();
        multiply<T>(
            {rows, kModeRow<T>, 1}, count, kModeRow<T>, space.transposed.data(), mixed_panels_,
            product_in(gradient + (group * filtered_channels_ + f) * basis_size_ * stride, stride, true));
      }
      if (pass_.target && !gathers_) {
        multiply<T>({weights, mixed_channels_, 1}, count, mixed_channels_, mixed_rows(source_),
                    {mixed_channels_, kModeRow<T>}, product_in(rows, kModeRow<T>, false));
        for_each_slice(space, [&](auto size, const FilterSlice<T>& slice) HWY_ATTR {
          scatter_modes<size(), T>(slice, rows, channels.size(), target_.data() + filtered_offset);
        });
      }
    }
  }

  void transpose_mixed(const T* rows, T* panels) const {
    for (int64_t h = 0; h < mixed_channels_; h += kLanes<T>) {
      const int64_t start = h / mixed_panels_.step() * mixed_panels_.step();
      read_transposed<T>(rows + h * kModeRow<T>, kModeRow<T>, std::min(kLanes<T>, mixed_channels_ - h),
                         kModeRow<T>, panels + mixed_panels_.offset(0, start) + h - start,
                         mixed_panels_.width(start));
    }
  }

  const Pass& pass_;
  CostModel model_;
  Side mixing_side_;
  bool gathers_;                // the mixed grid is the target
  const Footprint& footprint_;  // has the mixed grid as its target
  FilterSpectra<T> filters_;
  int64_t basis_size_;
  int64_t blocks_;
  int64_t mixed_channels_;     // channels per group on the mixed grid
  int64_t filtered_channels_;  // and on the filtered grid
  int64_t filtered_step_;
  Panels<T> mixed_panels_;
  int64_t gradient_size_;
  const RingTransform<T>& mixed_transform_;
  const RingTransform<T>& filtered_transform_;
  BandSpectra<T> source_;
  BandSpectra<T> target_;
  BandSpectra<T> layer_input_;
  Scratch<T> weights_;
  int64_t parts_ = 1;  // of a band's products
};

}  // namespace

std::vector<RingList> run_spectral(const Pass& pass, Side mixing_side, const RingList& rings,
                                   const Executor& executor) {
  if (pass.source.element == Element::Float64)
    return SpectralPass<double>(pass, mixing_side).run(rings, executor);
  return SpectralPass<float>(pass, mixing_side).run(rings, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_spectral);

std::vector<RingList> convolve_spectral(const Pass& pass, Side mixing_side, const RingList& rings,
                                        const Executor& executor) {
  return HWY_DYNAMIC_DISPATCH(run_spectral)(pass, mixing_side, rings, executor);
}

}  // namespace discosphere::detail
#endif
