#include <discosphere/attention/cpu/projection.h>
#include <discosphere/support/scratch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/attention/cpu/projection.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/simd/gemm-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

constexpr int64_t kTilePoints = 48;

int64_t points_in(const ConstField& field) { return field.batch * field.nlat * field.nlon; }

template <class T>
Scratch<T> packed(const Panels<T>& panels, const T* matrix, int64_t row_stride, int64_t column_stride) {
  Scratch<T> result(panels.size());
  panels.fill(result.data(),
              [&](int64_t row, int64_t column) { return matrix[row * row_stride + column * column_stride]; });
  return result;
}

// A tile of points as a left operand: in place if it needs no conversion, else copied into `room`.
template <class T>
LeftOperand<T> tile_of(const ConstField& field, Range points, T* room) {
  const std::byte* first = field.at(0, 0, points.begin);
  if (bytes_of(field.element) == sizeof(T)) return {reinterpret_cast<const T*>(first), field.channels, 1};
  const int64_t stride = round_up(field.channels, kLanes<T>);
  read_points<T>(field, first, points.size(), field.channels, {room, stride});
  return {room, stride, 1};
}

// Whether products can be stored straight into the field, which overlaps the stores with arithmetic.
template <class T>
bool takes_vectors(const Field& field) {
  return bytes_of(field.element) == sizeof(T) && field.channels % kLanes<T> == 0;
}

template <class T>
void forward(ConstField input, const T* weight, const T* bias, std::span<const Field> outputs,
             const Executor& executor) {
  const int64_t depth = input.channels;
  std::vector<Scratch<T>> weights;
  int64_t widest = depth;
  for (const Field& output : outputs) {
    weights.push_back(packed<T>({depth, output.channels}, weight, 1, depth));
    weight += output.channels * depth;
    widest = std::max(widest, output.channels);
  }
  for_ranges(executor, points_in(input), [&](Range range) HWY_ATTR {
    const Scratch<T> room(kTilePoints * round_up(widest, kLanes<T>));
    const Scratch<T> products(kTilePoints * round_up(widest, kLanes<T>));
    for (int64_t first = range.begin; first < range.end; first += kTilePoints) {
      const Range points{first, std::min(first + kTilePoints, range.end)};
      const LeftOperand<T> tile = tile_of(input, points, room.data());
      const T* offsets = bias;
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Field& output = outputs[i];
        const Panels<T> panels(depth, output.channels);
        const int64_t stride = panels.padded_columns();
        if (takes_vectors<T>(output)) {
          multiply<T>(tile, points.size(), depth, weights[i].data(), panels,
                      {reinterpret_cast<T*>(output.at(0, 0, first)), stride, offsets, 0});
        } else {
          multiply<T>(tile, points.size(), depth, weights[i].data(), panels,
                      product_in(products.data(), stride, false));
          write_points<T>(output, output.at(0, 0, first), points.size(), output.channels,
                          {products.data(), stride}, offsets);
        }
        if (bias) offsets += output.channels;
      }
    }
  });
}

template <class T>
class Backward {
 public:
  Backward(ConstField input, const T* weight, std::span<const ConstField> grads,
           const ProjectionGradients& gradients)
      : input_(input),
        grads_(grads),
        gradients_(gradients),
        input_panels_(kTilePoints, input.channels),
        stride_(input_panels_.padded_columns()) {
    for (const ConstField& grad : grads) {
      weights_.push_back(
          packed<T>({grad.channels, input.channels}, weight + rows_ * input.channels, input.channels, 1));
      rows_ += grad.channels;
    }
  }

  // Each part sums its own gradients, and the parts are added in order.
  void run(const Executor& executor) const {
    const int64_t points = points_in(input_);
    const int64_t parts = executor.workers;
    const int64_t part_size = rows_ * stride_;
    const Scratch<T> sums(parts * part_size);
    std::vector<std::vector<double>> bias_sums(parts);
    executor.run(parts, [&](int64_t part) HWY_ATTR {
      std::fill_n(&sums[part * part_size], part_size, T{0});
      bias_sums[part] =
          run_points({points * part / parts, points * (part + 1) / parts}, &sums[part * part_size]);
    });
    if (!gradients_.weight) return;
    for (const T* sum = sums.data(); sum < sums.data() + parts * part_size; sum += part_size) {
      for (int64_t row = 0; row < rows_; ++row) {
        T* weight = static_cast<T*>(gradients_.weight) + row * input_.channels;
        for (int64_t c = 0; c < input_.channels; ++c) weight[c] += sum[row * stride_ + c];
      }
    }
    for (int64_t row = 0; row < rows_; ++row) {
      double sum = 0;
      for (const std::vector<double>& part : bias_sums) sum += part[row];
      static_cast<T*>(gradients_.bias)[row] += static_cast<T>(sum);
    }
  }

 private:
  // Adds to the weight's sums, and returns the bias's.
  std::vector<double> run_points(Range range, T* sums) const {
    std::vector<double> bias_sums(rows_);
    const Scratch<T> room(kTilePoints * round_up(rows_, kLanes<T>));
    const Scratch<T> inputs(input_panels_.size());
    const Scratch<T> products(kTilePoints * stride_);
    const Field& to = gradients_.input;
    for (int64_t first = range.begin; first < range.end; first += kTilePoints) {
      const Range points{first, std::min(first + kTilePoints, range.end)};
      if (gradients_.weight)
        read_panels(input_, input_.at(0, 0, first), points.size(), input_.channels, input_panels_,
                    inputs.data());
      const bool in_place = to && takes_vectors<T>(to);
      T* const product = in_place ? reinterpret_cast<T*>(to.at(0, 0, first)) : products.data();
      for (int64_t i = 0, row = 0; i < std::ssize(grads_); row += grads_[i++].channels) {
        const int64_t width = grads_[i].channels;
        const LeftOperand<T> tile = tile_of(grads_[i], points, room.data());
        if (to) {
          multiply<T>(tile, points.size(), width, weights_[i].data(), {width, input_.channels},
                      product_in(product, stride_, i > 0));
        }
        if (!gradients_.weight) continue;
        multiply<T>({tile.data, 1, tile.row_stride}, width, points.size(), inputs.data(), input_panels_,
                    product_in(sums + row * stride_, stride_, true));
        add_columns(tile, points.size(), width, &bias_sums[row]);
      }
      if (to && !in_place)
        write_points<T>(to, to.at(0, 0, first), points.size(), to.channels, {product, stride_}, nullptr);
    }
    return bias_sums;
  }

  // Short sums, added in double, are as exact as LibTorch's cascade.
  static void add_columns(LeftOperand<T> tile, int64_t rows, int64_t width, double* sums) {
    constexpr int64_t kShortSum = 12;
    for (int64_t c = 0; c < width; c += kLanes<T>) {
      const int64_t count = std::min(kLanes<T>, width - c);
      Vector<T> total = hn::Zero(kTag<T>);
      for (int64_t first = 0; first < rows; first += kShortSum) {
        Vector<T> sum = hn::Zero(kTag<T>);
        for (int64_t row = first; row < std::min(first + kShortSum, rows); ++row) {
          const T* from = tile.data + row * tile.row_stride + c;
          sum = hn::Add(sum, count == kLanes<T> ? load(from) : read_first<T>(from, count));
        }
        total = hn::Add(total, sum);
      }
      T lanes[kLanes<T>];
      store(total, lanes);
      for (int64_t i = 0; i < count; ++i) sums[c + i] += lanes[i];
    }
  }

  ConstField input_;
  std::span<const ConstField> grads_;
  ProjectionGradients gradients_;
  Panels<T> input_panels_;
  int64_t stride_;
  int64_t rows_ = 0;
  std::vector<Scratch<T>> weights_;
};

}  // namespace

void run_projection(ConstField input, const void* weight, const void* bias, std::span<const Field> outputs,
                    const Executor& executor) {
  if (input.element == Element::Float64) {
    return forward(input, static_cast<const double*>(weight), static_cast<const double*>(bias), outputs,
                   executor);
  }
  forward(input, static_cast<const float*>(weight), static_cast<const float*>(bias), outputs, executor);
}

void run_projection_backward(ConstField input, const void* weight, std::span<const ConstField> grads,
                             const ProjectionGradients& gradients, const Executor& executor) {
  if (input.element == Element::Float64)
    return Backward(input, static_cast<const double*>(weight), grads, gradients).run(executor);
  Backward(input, static_cast<const float*>(weight), grads, gradients).run(executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_projection);
HWY_EXPORT(run_projection_backward);

void project_fields(ConstField input, const void* weight, const void* bias, std::span<const Field> outputs,
                    const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_projection)(input, weight, bias, outputs, executor);
}

void project_fields_backward(ConstField input, const void* weight, std::span<const ConstField> grads,
                             const ProjectionGradients& gradients, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_projection_backward)(input, weight, grads, gradients, executor);
}

}  // namespace discosphere::detail
#endif
