#include <discosphere/disco/cpu/kernels.h>
#include <discosphere/support/integer.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/disco/cpu/tiled.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/disco/cpu/tile_weights-inl.h>
#include <discosphere/simd/bfloat16_gemm-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

template <class T>
class TiledPass {
 public:
  TiledPass(const Pass& pass, const RingList& rings)
      : pass_(pass),
        rings_(rings),
        footprint_(pass.footprint()),
        basis_size_(pass.basis_size),
        block_channels_(choose_block_channels<T>(pass)),
        tile_points_(choose_tile_points()),
        tiles_per_ring_(ceil_div(footprint_.target().nlon, tile_points_)),
        input_panels_(tile_points_, pass.mixing.targets),
        padded_targets_(input_panels_.padded_columns()),
        matrices_(pass, block_channels_),
        packed_size_(matrices_.size(basis_size_)),
        reduced_(pass.plan->reduced_rings(pass.adjoint, pass.keeps_signs)),
        weights_(pass.target ? packed_size_ : 0),
        rounded_weights_(pass.target && pass.bfloat16_product ? packed_size_ : 0) {}

  void run(const Executor& executor) {
    if (pass_.target) matrices_.pack(weights_.data(), executor);
    if (pass_.target && pass_.bfloat16_product) {
      std::copy_n(weights_.data(), packed_size_, rounded_weights_.data());
      round_weights(rounded_weights_.data(), basis_size_);
    }
    const CostModel model(pass_);
    std::vector<double> costs;
    for (const int64_t ring : rings_)
      costs.push_back(model.direct(DirectKernel::Tiled, ring) / static_cast<double>(tiles_per_ring_));
    const auto cost = [&](int64_t tile) { return costs[tile / tiles_per_ring_ % costs.size()]; };
    // Each part sums its own gradient, and the parts are added in order: no race decides a rounding.
    const auto parts = split_by_cost(
        pass_.source.batch * std::ssize(rings_) * tiles_per_ring_,
        pass_.layer_input ? executor.parts_with_sums(packed_size_ * sizeof(T)) : executor.fine_parts(), cost);
    const Scratch<T> gradients(pass_.layer_input ? std::ssize(parts) * packed_size_ : 0);
    run_parts(executor, parts, cost, [&](int64_t part) HWY_ATTR {
      run_tiles(parts[part], pass_.layer_input ? &gradients[part * packed_size_] : nullptr);
    });
    if (pass_.layer_input) matrices_.unpack(gradients.data(), std::ssize(parts), executor);
  }

 private:
  // Whole periods of the phases, in tiles of nearly equal size.
  int64_t choose_tile_points() const {
    const int64_t phases = footprint_.phases();
    const int64_t ring_periods = footprint_.target().nlon / phases;
    const int64_t periods = even_step(ring_periods, std::max<int64_t>(kTilePoints / phases, 1));
    return phases * (periods < kGemmRows ? periods : std::min(round_up(periods, kGemmRows), ring_periods));
  }

  // With a bfloat16 product, a right operand is rounded first.
  void round_operand(T* b, int64_t depth, const Panels<T>& panels) const {
    if constexpr (std::is_same_v<T, float>) {
      if (pass_.bfloat16_product) pair_rows(b, depth, panels);
    }
  }

  void round_weights(T* weights, int64_t functions) const {
    matrices_.for_each_matrix(functions, [&](int64_t matrix, int64_t rows) HWY_ATTR {
      round_operand(weights + matrix, rows, Panels<T>(rows, pass_.mixing.targets));
    });
  }

  void mix(LeftOperand<T> a, int64_t rows, int64_t depth, const T* b, const Panels<T>& panels,
           Product<T> c) const {
    if constexpr (std::is_same_v<T, float>) {
      if (pass_.bfloat16_product) return multiply_pairs(pass_.bfloat16_product, a, rows, depth, b, panels, c);
    }
    multiply<T>(a, rows, depth, b, panels, c);
  }

  struct Workspace {
    TileGather<T> gather;
    int64_t stride;  // of `gathered`
    Scratch<T> gathered;
    Scratch<T> mixed;
    Scratch<T> layer_input;
    Scratch<T> ring_weights;  // of a reduced ring, as is the next
    Scratch<T> ring_gradient;
  };

  void run_tiles(Range tiles, T* gradient) const {
    int64_t rank = 0;
    for (const int64_t ring : rings_)
      rank = std::max(rank, reduced_[ring].reduced() ? reduced_[ring].rank : 0);
    const int64_t stride = gathered_stride<T>(block_channels_, basis_size_);
    Workspace space{TileGather<T>(pass_, tile_points_ / footprint_.phases(), block_channels_),
                    stride,
                    Scratch<T>(tile_points_ * stride),
                    Scratch<T>(tile_points_ * padded_targets_),
                    Scratch<T>(input_panels_.size()),
                    Scratch<T>(pass_.target ? matrices_.size(rank) : 0),
                    Scratch<T>(gradient ? matrices_.size(rank) : 0)};
    if (gradient) std::fill_n(gradient, packed_size_, T{0});
    for (int64_t tile = tiles.begin; tile < tiles.end;) {
      const int64_t line = tile / tiles_per_ring_;
      const Range own =
          overlap({tile % tiles_per_ring_, tiles.end - line * tiles_per_ring_}, {0, tiles_per_ring_});
      run_ring(line / std::ssize(rings_), rings_[line % rings_.size()], own, space, gradient);
      tile += own.size();
    }
  }

  void run_ring(int64_t sample, int64_t ring, Range tiles, Workspace& space, T* gradient) const {
    const ReducedRing& functions = reduced_[ring];
    const T* weights = (pass_.bfloat16_product ? rounded_weights_ : weights_).data();
    T* sums = gradient;
    if (functions.reduced() && pass_.target) {
      matrices_.combine(functions, weights_.data(), space.ring_weights.data());
      round_weights(space.ring_weights.data(), functions.rank);
      weights = space.ring_weights.data();
    }
    if (functions.reduced() && gradient) {
      sums = space.ring_gradient.data();
      std::fill_n(sums, matrices_.size(functions.rank), T{0});
    }
    space.gather.select_ring(ring, functions);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const Range points =
          overlap({tile * tile_points_, (tile + 1) * tile_points_}, {0, footprint_.target().nlon});
      for (int64_t group = 0; group < pass_.mixing.groups; ++group)
        run_group(sample, ring, points, group, space, weights, sums);
    }
    if (sums != gradient) matrices_.spread(functions, sums, gradient);
  }

  void run_group(int64_t sample, int64_t ring, Range points, int64_t group, Workspace& space,
                 const T* weights, T* gradient) const {
    const auto [groups, sources, targets] = pass_.mixing;
    const int64_t functions = reduced_[ring].rank;
    T* const gathered = space.gathered.data();
    if (gradient) read_layer_input(sample, ring, points, group, space);
    for (int64_t s = 0; s < sources; s += block_channels_) {
      const Range block = matrices_.block_at(s);
      const int64_t columns = block.size() * functions;
      const int64_t matrix = matrices_.offset(group, block, functions);
      space.gather.gather(sample, points, {group * sources + block.begin, group * sources + block.end},
                          gathered, space.stride);
      if (pass_.target) {
        mix({gathered, space.stride, 1}, points.size(), columns, weights + matrix,
            Panels<T>(columns, targets), product_in(space.mixed.data(), padded_targets_, s > 0));
      }
      if (gradient) {
        mix({gathered, 1, space.stride}, columns, points.size(), space.layer_input.data(), input_panels_,
            product_in(gradient + matrix, padded_targets_, true));
      }
    }
    if (!pass_.target) return;
    const T* bias = pass_.bias ? static_cast<const T*>(pass_.bias) + group * targets : nullptr;
    write_points<T>(pass_.target, pass_.target.at(sample, ring, points.begin, group * targets), points.size(),
                    targets, {space.mixed.data(), padded_targets_}, bias);
  }

  // A point that lies in no disk gathers zeros, which would not cancel a NaN there.
  void read_layer_input(int64_t sample, int64_t ring, Range points, int64_t group, Workspace& space) const {
    const int64_t targets = pass_.mixing.targets;
    read_panels(pass_.layer_input, pass_.layer_input.at(sample, ring, points.begin, group * targets),
                points.size(), targets, input_panels_, space.layer_input.data());
    for (int64_t phase = 0; phase < footprint_.phases(); ++phase) {
      if (space.gather.has_taps(phase)) continue;
      for (int64_t row = phase; row < points.size(); row += footprint_.phases())
        input_panels_.clear_row(space.layer_input.data(), row);
    }
    round_operand(space.layer_input.data(), points.size(), input_panels_);
  }

  const Pass& pass_;
  const RingList& rings_;
  const Footprint& footprint_;
  int64_t basis_size_;
  int64_t block_channels_;
  int64_t tile_points_;
  int64_t tiles_per_ring_;
  Panels<T> input_panels_;
  int64_t padded_targets_;
  WeightMatrices<T> matrices_;
  int64_t packed_size_;
  const std::vector<ReducedRing>& reduced_;
  Scratch<T> weights_;
  Scratch<T> rounded_weights_;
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
