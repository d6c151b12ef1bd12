#include <discosphere/attention/cuda/planner.h>

#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/attention/cuda/tables.h>
#include <discosphere/support/require.h>

namespace discosphere::detail::gpu {
namespace {

// The pairs in all squares that the tiled kernels take, masked or not.
double tiled_pairs(const Footprint& footprint) {
  constexpr int64_t kSide = HeadTile::kSide;
  const int64_t warps = ceil_div(footprint.target().nlon, kSide);
  int64_t squares = 0;
  for (int64_t ring = 0; ring < footprint.target().nlat; ++ring) {
    for (const Arc& arc : footprint.arcs(ring))
      squares += warps * ceil_div(arc.length + (kSide - 1) * footprint.shift(), kSide * footprint.phases());
  }
  return static_cast<double>(squares * kSide * kSide);
}

class AttentionWork {
 public:
  AttentionWork(const Gpu& gpu, const AttentionPlan& plan, const Footprint& footprint, HeadWidths widths,
                Element element)
      : gpu_(gpu),
        widths_(widths),
        tiled_pairs_(tables_of(plan).tiled_pairs.get(
            [&] { return std::array{tiled_pairs(footprint), tiled_pairs(footprint.reversed())}; })),
        pairs_(static_cast<double>(footprint.pairs())),
        key_(static_cast<double>(widths.heads * widths.key)),
        value_(static_cast<double>(widths.heads * widths.value)),
        key_numbers_(static_cast<double>(footprint.source().points()) * (key_ + value_)),
        all_bytes_((key_numbers_ + static_cast<double>(footprint.target().points()) * (key_ + value_)) *
                   static_cast<double>(bytes_of(element))) {}

  Work forward(bool tiled) const {
    Work work{.launch = 1, .memory_byte = all_bytes_};
    if (tiled) {
      work.tiled_attention_product = tiled_pairs_[0] * (slices(widths_.value) * padded(widths_.key) +
                                                        kWeightedSumCost * padded(widths_.value));
    } else {
      work.attention_product = pairs_ * (key_ + value_);
    }
    return work;
  }

  Work tiled_backward() const {
    const double both = padded(widths_.key) + padded(widths_.value);
    return {.launch = 2,
            .memory_byte = 3 * all_bytes_,
            .tiled_attention_product =
                tiled_pairs_[0] * (2 * slices(widths_.key) * both + kWeightedSumCost * padded(widths_.key)) +
                tiled_pairs_[1] * (slices(std::max(widths_.key, widths_.value)) + kWeightedSumCost) * both};
  }

  Work scalar_backward(bool scatters) const {
    Work work{.launch = 3,
              .memory_byte = 4 * all_bytes_,
              .attention_product = pairs_ * (scatters ? 4 * key_ + 3 * value_ : 5 * key_ + 4 * value_)};
    if (!scatters) return work;
    work.launch = 4;
    work.memory_byte = 2.5 * all_bytes_ + 3 * sizeof(float) * key_numbers_;
    const bool vectors = has_vector_atomics(gpu_) && widths_.key % 4 == 0 && widths_.value % 4 == 0;
    (vectors ? work.vector_atomic : work.scalar_atomic) = pairs_ * (key_ + value_);
    return work;
  }

 private:
  // A weighted sum takes two TF32 instructions, each half as deep as a 16-bit one.
  static constexpr double kWeightedSumCost = 4;

  static double slices(int64_t width) { return static_cast<double>(ceil_div(width, HeadTile::kChannels)); }
  double padded(int64_t width) const {
    return static_cast<double>(widths_.heads * round_up(width, HeadTile::kSide));
  }

  const Gpu& gpu_;
  HeadWidths widths_;
  std::array<double, 2> tiled_pairs_;  // over the queries, and over the keys
  double pairs_;
  double key_;  // channels of all heads
  double value_;
  double key_numbers_;  // of the keys and values
  double all_bytes_;    // of those, the queries and the output
};

}  // namespace

AttentionKernels plan_attention(const Gpu& gpu, const AttentionPlan& plan, HeadWidths widths,
                                Element element) {
  if (!plan.footprint) {
    AttentionKernels scalar;
    scalar.scatters = plan.is_local() &&
                      scatters_on_flat_grids(gpu, size_of(plan.spec.in_grid), size_of(plan.spec.out_grid));
    return scalar;
  }
  const Footprint& footprint = *plan.footprint;
  const AttentionWork work(gpu, plan, footprint, widths, element);
  const auto faster = [&](const Work& a, const Work& b) {
    return costs_of(gpu.major_version).milliseconds(a) < costs_of(gpu.major_version).milliseconds(b);
  };
  const std::optional<bool> scatters = forced_scatter(gpu, footprint.source(), footprint.target());
  const std::optional<bool> tiled =
      gpu.choices.fused_kernels && has_tiled_attention(gpu, widths.key, widths.value, element)
          ? gpu.choices.tiled_attention
          : false;

  AttentionKernels kernels;
  kernels.tiled_forward = tiled.value_or(faster(work.forward(true), work.forward(false)));
  kernels.forward_work = work.forward(kernels.tiled_forward);
  kernels.scatters = scatters.value_or(faster(work.scalar_backward(true), work.scalar_backward(false)));
  kernels.backward_work = work.scalar_backward(kernels.scatters);
  kernels.tiled_backward =
      tiled.value_or(scatters != true && faster(work.tiled_backward(), kernels.backward_work));
  if (kernels.tiled_backward) {
    kernels.scatters = false;
    kernels.backward_work = work.tiled_backward();
  }
  return kernels;
}

std::string describe(const AttentionKernels& kernels) {
  const auto name = [](bool tiled) { return tiled ? "tiled" : "scalar"; };
  return concat(name(kernels.tiled_forward), "; backward: ", name(kernels.tiled_backward),
                kernels.scatters ? ", with atomics" : "");
}

}  // namespace discosphere::detail::gpu
