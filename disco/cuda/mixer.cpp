// LibTorch's matrix products are cuBLAS on the current stream, and follow PyTorch's setting for TF32.
#include <discosphere/disco/cuda/mixer.h>

#include <discosphere/runtime/cuda/platform.h>

#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int64_t kTensorCoreWidth = 16;

// Enough to fill a large GPU with the narrow gradient, each thread with a few rows of a band.
constexpr int64_t kGradientThreads = int64_t{1} << 17;
constexpr int64_t kRowsPerPart = 8;

Columns columns_of(const MixerShape& shape, bool narrow, const at::TensorOptions& options) {
  const int64_t width = narrow ? shape.groups * shape.fars : shape.fars;
  const auto pack = static_cast<int64_t>(kPackBytes / options.dtype().itemsize());
  return {narrow ? 1 : shape.groups, shape.functions, width, round_up(width, pack)};
}

}  // namespace

Mixer::Mixer(const Gpu& gpu, const MixerShape& shape, at::Tensor weight, const at::TensorOptions& options)
    : gpu_(gpu),
      shape_(shape),
      weight_(std::move(weight)),
      options_(options),
      narrow_(shape.groups > 1 && std::min(shape.hubs, shape.fars) < kTensorCoreWidth),
      columns_(columns_of(shape, narrow_, options)) {}

// The matrix gets half of L2, and the fields that stream past it the rest. With many hub channels the product
// is bound by arithmetic and not by memory, and needs rows enough to give every multiprocessor a tile.
int64_t Mixer::band_rows() const {
  const int64_t row_bytes = columns_.size() * static_cast<int64_t>(options_.dtype().itemsize());
  return std::max(gpu_.l2_bytes / 2 / row_bytes, narrow_ ? 1 : kTensorCoreWidth * shape_.hubs);
}

at::Tensor Mixer::empty_matrix(int64_t rows) const { return at::empty({rows, columns_.size()}, options_); }

NarrowMixing Mixer::narrow_mixing(const at::Tensor& hub) const {
  return {element_of(hub), hub.size(0), shape_.groups, shape_.hubs, shape_.fars, columns_};
}

// (groups, hub channels, a group's columns), which cuBLAS takes in both directions.
const at::Tensor& Mixer::padded_weight() {
  if (mixing_weight_.defined()) return mixing_weight_;
  const int64_t padding = columns_.padded_width - columns_.width;
  const at::Tensor ordered = weight_.transpose(2, 3);
  mixing_weight_ =
      (padding > 0 ? at::constant_pad_nd(ordered, {0, padding}) : ordered).contiguous().flatten(2);
  return mixing_weight_;
}

// (rows, groups · width) as (groups, rows, width).
at::Tensor Mixer::by_group(const at::Tensor& rows) const {
  const int64_t width = rows.size(1) / shape_.groups;
  return rows.as_strided({shape_.groups, rows.size(0), width}, {width, rows.size(1), 1});
}

void Mixer::mix(const at::Tensor& matrix, const at::Tensor& bias, at::Tensor hub) {
  if (narrow_) {
    if (!mixing_weight_.defined()) mixing_weight_ = weight_.permute({3, 2, 0, 1}).contiguous();
    mix_narrow(gpu_, narrow_mixing(hub), matrix.const_data_ptr(), mixing_weight_.const_data_ptr(),
               bias.defined() ? bias.const_data_ptr() : nullptr, hub.mutable_data_ptr());
  } else if (!bias.defined()) {
    at::Tensor result = by_group(hub);
    at::bmm_out(result, by_group(matrix), padded_weight().mT());
  } else if (shape_.groups == 1) {
    at::addmm_out(hub, bias, matrix, padded_weight()[0].t());  // adds the bias in cuBLAS's epilogue
  } else {
    at::Tensor result = by_group(hub);
    at::baddbmm_out(result, bias.view({shape_.groups, 1, -1}), by_group(matrix), padded_weight().mT());
  }
}

void Mixer::spread(const at::Tensor& hub, at::Tensor matrix) {
  if (narrow_) {
    if (!spreading_weight_.defined()) spreading_weight_ = weight_.permute({1, 3, 0, 2}).contiguous();
    spread_narrow(gpu_, narrow_mixing(hub), hub.const_data_ptr(), spreading_weight_.const_data_ptr(),
                  matrix.mutable_data_ptr());
  } else {
    matrix = by_group(matrix);
    at::bmm_out(matrix, by_group(hub), padded_weight());
  }
}

void Mixer::correlate(const at::Tensor& matrix, const at::Tensor& hub) {
  const at::ScalarType type = sum_type(hub.scalar_type());
  if (narrow_) {
    if (!sums_.defined()) {
      const int64_t parts = std::min(ceil_div(kGradientThreads, shape_.hubs * columns_.width),
                                     ceil_div(hub.size(0), kRowsPerPart));
      sums_ =
          at::zeros({parts, shape_.hubs, shape_.functions, shape_.groups, shape_.fars}, options_.dtype(type));
    }
    correlate_narrow(gpu_, narrow_mixing(hub), matrix.const_data_ptr(), hub.const_data_ptr(), sums_.size(0),
                     sums_.mutable_data_ptr());
  } else if (type != hub.scalar_type()) {
    const at::Tensor share = product_in_float32(by_group(hub).mT(), by_group(matrix));
    sums_ = sums_.defined() ? sums_.add_(share) : share;
  } else if (sums_.defined()) {
    sums_.baddbmm_(by_group(hub).mT(), by_group(matrix));
  } else {
    sums_ = at::bmm(by_group(hub).mT(), by_group(matrix));
  }
}

at::Tensor Mixer::gradient() const {
  if (narrow_) return sums_.sum(0).permute({2, 0, 3, 1});
  return sums_.unflatten(2, {shape_.functions, -1}).narrow(3, 0, shape_.fars).transpose(2, 3);
}

}  // namespace discosphere::detail::gpu
