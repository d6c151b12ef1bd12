// The weights and their gradient as the tiled kernel's matrices: one per group and block of source channels,
// with a row for each gathered column and a column for each target channel. Weights are in panels, gradients
// row-major.
#if defined(DISCOSPHERE_DISCO_TILE_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_TILE_WEIGHTS_INL_H
#undef DISCOSPHERE_DISCO_TILE_WEIGHTS_INL_H
#else
#define DISCOSPHERE_DISCO_TILE_WEIGHTS_INL_H
#endif

#include <discosphere/disco/cpu/kernel_shapes.h>
#include <discosphere/disco/cpu/tile_gather-inl.h>
#include <discosphere/simd/gemm-inl.h>
#include <discosphere/support/integer.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

static_assert(kProductRows == kGemmRows, "the cost model counts the rows of a register tile");

// The source channels that are gathered and mixed at once, under the usual 3 × 3 functions.
inline constexpr int64_t kBlockChannels = 64;
inline constexpr int64_t kUsualFunctions = 9;

template <class T>
int64_t choose_block_channels(const Pass& pass) {
  const int64_t most =
      std::clamp(kBlockChannels * kUsualFunctions / pass.basis_size, kLanes<T>, 2 * kBlockChannels);
  return round_up(even_step(pass.mixing.sources, most), kLanes<T>);
}

// From point to point. An odd number of vectors per row spreads a column over all cache sets.
template <class T>
int64_t gathered_stride(int64_t channels, int64_t basis_size) {
  return ((channels / kLanes<T> * basis_size + 1) | 1) * kLanes<T>;
}

// `functions` is K, or the rank of a reduced ring.
template <class T>
class WeightMatrices {
 public:
  WeightMatrices(const Pass& pass, int64_t block_channels)
      : pass_(pass),
        basis_size_(pass.basis_size),
        block_channels_(block_channels),
        columns_(round_up(pass.mixing.targets, kLanes<T>)) {}

  int64_t size(int64_t functions) const { return channels() * functions * columns_; }
  Range block_at(int64_t s) const {
    const int64_t begin = s / block_channels_ * block_channels_;
    return {begin, std::min(begin + block_channels_, pass_.mixing.sources)};
  }
  int64_t offset(int64_t group, Range block, int64_t functions) const {
    return (group * pass_.mixing.sources + block.begin) * functions * columns_;
  }

  void pack(T* packed, const Executor& executor) const {
    const T* weight = static_cast<const T*>(pass_.weight);
    for_ranges(executor, channels(), [&](Range range) HWY_ATTR {
      for (int64_t channel = range.begin; channel < range.end; ++channel) {
        const Rows rows = rows_of(channel, basis_size_);
        for (int64_t start = 0; start < columns_; start += rows.panels.step()) {
          for (int64_t k = 0; k < basis_size_; ++k) {
            T* to = packed + rows.of_weights(k, start);
            for (int64_t t = start; t < start + rows.panels.width(start); ++t) {
              *to++ = t < pass_.mixing.targets ? weight[in_layer(channel, t) + k] : 0;
            }
          }
        }
      }
    });
  }

  // Calls visit(where a matrix starts, its rows) for each.
  template <class Visit>
  void for_each_matrix(int64_t functions, const Visit& visit) const {
    for (int64_t group = 0; group < pass_.mixing.groups; ++group) {
      for (const Range block : cut({0, pass_.mixing.sources}, block_channels_))
        visit(offset(group, block, functions), block.size() * functions);
    }
  }

  // Adds `parts` consecutive gradients to the layer's, in order.
  void unpack(const T* gradients, int64_t parts, const Executor& executor) const {
    T* gradient = static_cast<T*>(pass_.gradient);
    for_ranges(executor, channels(), [&](Range range) HWY_ATTR {
      for (int64_t channel = range.begin; channel < range.end; ++channel) {
        const Rows rows = rows_of(channel, basis_size_);
        for (int64_t i = 0; i < parts * basis_size_; ++i) {
          const int64_t k = i % basis_size_;
          const T* from = gradients + i / basis_size_ * size(basis_size_) + rows.of_gradient(k);
          for (int64_t t = 0; t < pass_.mixing.targets; ++t) gradient[in_layer(channel, t) + k] += from[t];
        }
      }
    });
  }

  // combined[j] = Σ_k shares[j][k] · packed[k]
  void combine(const ReducedRing& ring, const T* packed, T* combined) const {
    const std::vector<T> shares(ring.shares.begin(), ring.shares.end());
    for (int64_t channel = 0; channel < channels(); ++channel) {
      const Rows from = rows_of(channel, basis_size_);
      const Rows to = rows_of(channel, ring.rank);
      for (int64_t start = 0; start < columns_; start += from.panels.step()) {
        const int64_t width = from.panels.width(start);
        for (int64_t j = 0; j < ring.rank; ++j) {
          sum_rows<false>(&shares[j * basis_size_], 1, basis_size_, packed + from.of_weights(0, start),
                          from.step * width, width, combined + to.of_weights(j, start));
        }
      }
    }
  }

  // The transpose: gradient[k] += Σ_j shares[j][k] · combined[j]
  void spread(const ReducedRing& ring, const T* combined, T* gradient) const {
    const std::vector<T> shares(ring.shares.begin(), ring.shares.end());
    for (int64_t channel = 0; channel < channels(); ++channel) {
      const Rows from = rows_of(channel, ring.rank);
      const Rows to = rows_of(channel, basis_size_);
      for (int64_t k = 0; k < basis_size_; ++k) {
        sum_rows<true>(&shares[k], basis_size_, ring.rank, combined + from.of_gradient(0),
                       from.step * columns_, columns_, gradient + to.of_gradient(k));
      }
    }
  }

 private:
  // The rows of one source channel: `step` apart from function to function.
  struct Rows {
    int64_t matrix;
    int64_t first;
    int64_t step;
    Panels<T> panels;

    int64_t of_weights(int64_t k, int64_t start) const {
      return matrix + panels.offset(first + k * step, start);
    }
    int64_t of_gradient(int64_t k) const { return matrix + (first + k * step) * panels.padded_columns(); }
  };

  int64_t channels() const { return pass_.mixing.groups * pass_.mixing.sources; }
  int64_t in_layer(int64_t channel, int64_t t) const {
    return pass_.weight_offset(channel / pass_.mixing.sources, t, channel % pass_.mixing.sources);
  }

  Rows rows_of(int64_t channel, int64_t functions) const {
    const int64_t s = channel % pass_.mixing.sources;
    const Range block = block_at(s);
    const auto row = [&](int64_t k) {
      return TileGather<T>::column(s - block.begin, k, block.size(), functions);
    };
    return {offset(channel / pass_.mixing.sources, block, functions), row(0), row(1) - row(0),
            Panels<T>(block.size() * functions, pass_.mixing.targets)};
  }

  template <bool Adds>
  static HWY_INLINE void sum_rows(const T* factors, int64_t factor_step, int64_t count, const T* rows,
                                  int64_t row_step, int64_t width, T* to) {
    for (int64_t t = 0; t < width; t += kLanes<T>) {
      Vector<T> sum = Adds ? load(to + t) : hn::Zero(kTag<T>);
      for (int64_t i = 0; i < count; ++i)
        sum = hn::MulAdd(broadcast(factors[i * factor_step]), load(rows + i * row_step + t), sum);
      store(sum, to + t);
    }
  }

  const Pass& pass_;
  int64_t basis_size_;
  int64_t block_channels_;
  int64_t columns_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
