// Neighbourhood attention on tensor cores. The mathematics is that of forward.cu and backward.cu.
#include <discosphere/attention/cuda/windows.h>

namespace discosphere::detail::gpu {
namespace {

DISCOSPHERE_DEVICE float row_sum(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

// The online softmaxes of a thread's two rows.
struct RowPeaks {
  Values<Peak<float>, 2> peaks;

  // Calls rescale(half, the factor for that row's sums), and returns the pairs' weights.
  template <class Rescale>
  DISCOSPHERE_DEVICE Square weights(const Square& dots, const PairSquare& pairs,
                                    const Scoring<float>& scoring, const Rescale& rescale) {
    const auto higher = [](float a, float b) { return b > a ? b : a; };
    Values<float, 2> levels{peaks[0].level, peaks[1].level};
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Square::kSize; ++i) {
      if (pairs.has(i)) levels[Square::half(i)] = higher(levels[Square::half(i)], scoring.level(dots[i]));
    }
    DISCOSPHERE_UNROLL
    for (int half = 0; half < 2; ++half)
      rescale(half, peaks[half].raise(across_row(levels[half], higher), scoring));
    Square result{};
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Square::kSize; ++i) {
      if (pairs.has(i))
        result[i] = scoring.weight(scoring.level(dots[i]), peaks[Square::half(i)].level, pairs.ring);
    }
    return result;
  }
};

template <class T>
struct TiledOperands : Scoring<float> {
  HeadMatrix<const T> query;
  HeadMatrix<const T> key;
  HeadMatrix<const T> value;

  explicit TiledOperands(const AttentionArguments& arguments)
      : Scoring<float>(arguments),
        query(arguments.query, arguments.heads),
        key(arguments.key, arguments.heads),
        value(arguments.value, arguments.heads) {}
};

template <class T>
struct TiledAttend {
  static constexpr int kThreads = kTiledThreads;
  static constexpr int kResidentBlocks = 3;

  WindowLayout layout;
  TiledOperands<T> in;
  HeadMatrix<T> output;
  float* log_sum;

  DISCOSPHERE_DEVICE void operator()() const {
    const WindowWalker<T> walker(layout, in.query, nullptr, in.key, in.value);
    keeping_bad_values_in_disks([&](bool pair_by_pair) {
      RowPeaks rows;
      Values<float, 2> totals{};
      WeightedSums<T> sums = walker.sums_of_second();
      walker.for_each_square_of_keys(in, [&](const PairSquare& pairs) {
        const Square weights =
            rows.weights(walker.first_products(pairs), pairs, in, [&](int half, float factor) {
              totals[half] *= factor;
              sums.scale_row(half, factor);
            });
        DISCOSPHERE_UNROLL
        for (int i = 0; i < Square::kSize; ++i) totals[Square::half(i)] += weights[i];
        sums.add(weights, pairs, pair_by_pair);
      });

      const bool finite = sums.is_finite();
      DISCOSPHERE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float total = row_sum(totals[half]);
        sums.scale_row(half, 1 / in.divisor(total));
        if (walker.own_row(half) >= 0 && walker.slice() == 0 && lane_index() % 4 == 0)
          store_one(log_sum + walker.own_row(half), in.score(rows.peaks[half].level) + std::log(total));
      }
      sums.store(output, 1, [&](int half) { return walker.own_row(half); });
      return finite;
    });
  }
};

// Walks twice: for each query's softmax, which it also writes for the next kernel, and for its gradient.
template <class T>
struct TiledQueryGradients {
  static constexpr int kThreads = kTiledThreads;
  static constexpr int kResidentBlocks = 3;

  WindowLayout layout;
  TiledOperands<T> in;
  HeadMatrix<const T> output;
  HeadMatrix<const T> grad_output;
  Softmax<float>* softmaxes;
  HeadMatrix<T> grad_query;

  DISCOSPHERE_DEVICE void operator()() const {
    const WindowWalker<T> walker(layout, in.query, &grad_output, in.key, in.value);
    const Values<Softmax<float>, 2> own = find_softmaxes(walker);
    keeping_bad_values_in_disks([&](bool pair_by_pair) {
      WeightedSums<T> sums = walker.sums_of_first();
      walker.for_each_square_of_keys(in, [&](const PairSquare& pairs) {
        const Square dots = walker.first_products(pairs);
        const Square products = walker.second_products(pairs);
        Square weights{};
        DISCOSPHERE_UNROLL
        for (int i = 0; i < Square::kSize; ++i) {
          const Softmax<float>& softmax = own[Square::half(i)];
          if (pairs.has(i))
            weights[i] = softmax.share(dots[i], pairs.ring, in) * softmax.centred(products[i]);
        }
        sums.add(weights, pairs, pair_by_pair);
      });
      sums.store(grad_query, in.scale, [&](int half) { return walker.own_row(half); });
      return sums.is_finite();
    });
  }

  DISCOSPHERE_DEVICE Values<Softmax<float>, 2> find_softmaxes(const WindowWalker<T>& walker) const {
    const Values<float, 2> means{mean_of(walker.own_row(0)), mean_of(walker.own_row(1))};
    RowPeaks rows;
    Values<Values<float, 2>, 2> sums{};  // of the weights, and of the weighted differences from the mean
    walker.for_each_square_of_keys(in, [&](const PairSquare& pairs) {
      const Square weights =
          rows.weights(walker.first_products(pairs), pairs, in,
                       [&](int half, float factor) { sums[half] = sums[half].times(factor); });
      const Square products = walker.second_products(pairs);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < Square::kSize; ++i) {
        if (pairs.has(i)) sums[Square::half(i)].add(weights[i], {1, products[i] - means[Square::half(i)]});
      }
    });
    Values<Softmax<float>, 2> own;
    DISCOSPHERE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float total = row_sum(sums[half][0]);
      own[half] = {rows.peaks[half].level, 1 / total, means[half], row_sum(sums[half][1]) / total};
      if (walker.own_row(half) >= 0 && walker.slice() == 0 && lane_index() % 4 == 0)
        store_128(softmaxes + walker.own_row(half), with_bits_of<Bits128>(own[half]));
    }
    return own;
  }

  DISCOSPHERE_DEVICE float mean_of(int64_t row) const {
    float sum = 0;
    DISCOSPHERE_KEEP_ROLLED
    for (int channel = lane_index() % 4 * kPack<float>; row >= 0 && channel < output.width;
         channel += kSquareSide) {
      const int64_t offset = row * output.width + channel;
      sum += load_four(output.data + offset, output.width - channel, output.aligned)
                 .dot(load_four(grad_output.data + offset, output.width - channel, grad_output.aligned));
    }
    return row_sum(sum);
  }
};

// The rows are keys here, and the window holds queries.
template <class T>
struct TiledKeyGradients {
  static constexpr int kThreads = kTiledThreads;
  static constexpr int kResidentBlocks = 2;

  WindowLayout layout;
  TiledOperands<T> in;
  HeadMatrix<const T> grad_output;
  const Softmax<float>* softmaxes;
  HeadMatrix<T> grad_key;
  HeadMatrix<T> grad_value;

  DISCOSPHERE_DEVICE void operator()() const {
    const WindowWalker<T> walker(layout, in.key, &in.value, in.query, grad_output);
    keeping_bad_values_in_disks([&](bool pair_by_pair) {
      WeightedSums<T> key_sums = walker.sums_of_first();
      WeightedSums<T> value_sums = walker.sums_of_second();
      walker.for_each_square_of_queries(in, softmaxes, [&](const PairSquare& pairs) {
        const Square dots = walker.first_products(pairs);
        const Square products = walker.second_products(pairs);
        Square shares{};
        Square weights{};
        DISCOSPHERE_UNROLL
        for (int i = 0; i < Square::kSize; ++i) {
          const Softmax<float> softmax = walker.softmax(pairs, i);
          if (!pairs.has(i)) continue;
          shares[i] = softmax.share(dots[i], walker.own_ring(), in);
          weights[i] = shares[i] * softmax.centred(products[i]);
        }
        key_sums.add(weights, pairs, pair_by_pair);
        value_sums.add(shares, pairs, pair_by_pair);
      });
      const auto own_row = [&](int half) { return walker.own_row(half); };
      key_sums.store(grad_key, in.scale, own_row);
      value_sums.store(grad_value, 1, own_row);
      return key_sums.is_finite() && value_sums.is_finite();
    });
  }
};

}  // namespace

bool has_tiled_attention(const Gpu& gpu, int64_t key_width, int64_t value_width, Element element) {
  return has_tensor_core_code(gpu.major_version) &&
         (bytes_of(element) == 2 || (element == Element::Float32 && gpu.allow_tf32)) &&
         HeadTile::shared_bytes(key_width, value_width, element, 2 * kSquareSide, /*own_values=*/true) <=
             gpu.max_shared_bytes;
}

void attend_tiled(const Gpu& gpu, const AttentionArguments& arguments, const Tiling& queries, Field output,
                  Field log_sum) {
  const int64_t heads = arguments.heads;
  const WindowLayout layout(gpu, arguments, queries, output.channels / heads, /*own_values=*/false);
  with_float_sums(output.element, [&]<class T>(T) {
    launch(gpu, layout.blocks(), layout.shared_bytes,
           TiledAttend<T>{
               layout, TiledOperands<T>(arguments), {output, heads}, reinterpret_cast<float*>(log_sum.data)});
  });
}

void attend_backward_tiled(const Gpu& gpu, const AttentionArguments& arguments, const Tiling& queries,
                           const Tiling& keys, const AttentionBackward& fields) {
  const int64_t heads = arguments.heads;
  const WindowLayout of_queries(gpu, arguments, queries, arguments.key.channels / heads, /*own_values=*/true);
  const WindowLayout of_keys(gpu, arguments, keys, arguments.head_width(), /*own_values=*/true);
  auto* const softmaxes = static_cast<Softmax<float>*>(fields.scratch);
  with_float_sums(fields.output.element, [&]<class T>(T) {
    const TiledOperands<T> in(arguments);
    const HeadMatrix<const T> grad_output(fields.grad_output, heads);
    launch(gpu, of_queries.blocks(), of_queries.shared_bytes,
           TiledQueryGradients<T>{
               of_queries, in, {fields.output, heads}, grad_output, softmaxes, {fields.grad_query, heads}});
    launch(gpu, of_keys.blocks(), of_keys.shared_bytes,
           TiledKeyGradients<T>{
               of_keys, in, grad_output, softmaxes, {fields.grad_key, heads}, {fields.grad_value, heads}});
  });
}

}  // namespace discosphere::detail::gpu
