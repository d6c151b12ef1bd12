// The arithmetic of a query's softmax, which the scalar and the tiled kernels share.
#pragma once

#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/gpu/primitives.h>

#include <cmath>
#include <limits>

namespace discosphere::detail::gpu {

// A pair has a level, ±⟨query, key⟩, which grows with its score. Only differences of levels are scaled and
// meet the areas' logarithms, so a large score rounds nothing away.
template <class S>
struct Scoring {
  S scale;
  const S* log_weights;
  const bool* valid;

  explicit Scoring(const AttentionArguments& arguments)
      : scale(static_cast<S>(arguments.scale)),
        log_weights(static_cast<const S*>(arguments.log_weights)),
        valid(arguments.valid) {}

  DISCOSPHERE_DEVICE bool is_valid(int64_t key_row) const { return valid == nullptr || valid[key_row]; }
  // What to divide by. A mask can leave a query no weights, and it then gets 0.
  DISCOSPHERE_DEVICE S divisor(S total) const { return valid != nullptr && total == 0 ? 1 : total; }

  DISCOSPHERE_DEVICE S level(S dot) const { return scale < 0 ? -dot : dot; }
  DISCOSPHERE_DEVICE S score(S level) const { return std::abs(scale) * level; }
  DISCOSPHERE_DEVICE S weight(S level, S peak, int key_ring) const {
    return std::exp(score(level - peak) + log_weights[key_ring]);
  }
};

// An online softmax keeps its sums relative to the highest level so far.
template <class S>
struct Peak {
  S level = std::numeric_limits<S>::lowest();  // finite, so that a slice with no keys subtracts no infinities

  // Returns the factor for the sums.
  DISCOSPHERE_DEVICE S raise(S higher, const Scoring<S>& scoring) {
    const S factor = std::exp(scoring.score(level - higher));
    level = higher;
    return factor;
  }
};

// What the backward pass keeps of one head of one query; see backward.cu.
template <class S>
struct alignas(kPackBytes) Softmax {
  S peak;
  S inverse_total;
  S mean;  // ⟨g, output⟩, which is nearly Σ p · ⟨g, value⟩
  S rest;  // that sum minus the mean

  DISCOSPHERE_DEVICE S share(S dot, int key_ring, const Scoring<S>& scoring) const {
    return scoring.weight(scoring.level(dot), peak, key_ring) * inverse_total;
  }
  DISCOSPHERE_DEVICE S centred(S product) const { return product - mean - rest; }
};
static_assert(sizeof(Softmax<float>) == kSoftmaxNumbers * sizeof(float));

}  // namespace discosphere::detail::gpu
