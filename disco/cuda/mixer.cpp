// LibTorch's matrix products are cuBLAS on the current stream, and follow PyTorch's setting for TF32.
#include <discosphere/disco/cuda/mixer.h>

#include <discosphere/bridge/cuda/padding.h>
#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/disco/cuda/fused_kernels.h>

#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int64_t kTensorCoreWidth = 16;

// Enough to fill a large GPU with the narrow gradient, each thread with a few rows of a band.
constexpr int64_t kGradientThreads = int64_t{1} << 17;
constexpr int64_t kRowsPerPart = 8;

Columns columns_of(const MixerShape& shape, bool narrow, at::ScalarType type) {
  const int64_t blocks = narrow ? 1 : shape.groups;
  const PaddedChannels filtered =
      padded_channels(blocks, shape.groups * shape.filtered_channels / blocks, type);
  return {blocks, shape.functions, filtered.width, filtered.padded_width};
}

}  // namespace

bool MixerShape::is_narrow() const {
  return groups > 1 && std::min(mixed_channels, filtered_channels) < kTensorCoreWidth;
}

bool MixerShape::can_fuse_modes() const {
  return is_narrow() && filtered_channels == 1 && functions <= ModeMixing::kMostFunctions &&
         mixed_channels <= ModeMixing::kMostMixed && groups * mixed_channels < (1 << 30);
}

at::Tensor mixer_view(const at::Tensor& weight, int64_t groups, Side mixing_side) {
  if (!weight.defined()) return weight;
  const at::Tensor grouped = weight.unflatten(0, {groups, -1});
  return mixing_side == Side::Output ? grouped : grouped.transpose(1, 2);
}

Mixer::Mixer(const Gpu& gpu, const MixerShape& shape, at::Tensor weight, const at::TensorOptions& options)
    : gpu_(gpu),
      shape_(shape),
      weight_(std::move(weight)),
      options_(options),
      narrow_(shape.is_narrow()),
      columns_(columns_of(shape, narrow_, options.dtype().toScalarType())),
      mixed_layout_(
          narrow_
              ? PaddedChannels{1, shape.groups * shape.mixed_channels, shape.groups * shape.mixed_channels}
              : padded_channels(shape.groups, shape.mixed_channels, options.dtype().toScalarType())) {}

at::Tensor Mixer::as_factor(const at::Tensor& mixed) const {
  return narrow_ ? mixed : padded(mixed, mixed_layout_, options_.dtype().toScalarType());
}

// The matrix gets half of L2, and the fields that stream past it the rest. With many mixed channels the
// product is bound by arithmetic and not by memory, and needs rows enough to give every multiprocessor a
// tile.
int64_t MixerShape::band_rows(const Gpu& gpu, int64_t row_bytes) const {
  return std::max(gpu.l2_bytes / 2 / row_bytes, is_narrow() ? 1 : kTensorCoreWidth * mixed_channels);
}

int64_t Mixer::band_rows() const {
  return shape_.band_rows(gpu_, columns_.size() * static_cast<int64_t>(options_.dtype().itemsize()));
}

at::Tensor Mixer::empty_matrix(int64_t rows) const { return at::empty({rows, columns_.size()}, options_); }

NarrowMixing Mixer::narrow_mixing(const at::Tensor& mixed) const {
  return {element_of(mixed),        mixed.size(0), shape_.groups, shape_.mixed_channels,
          shape_.filtered_channels, columns_};
}

// (groups, padded mixed channels, a group's columns), which cuBLAS takes in both directions.
const at::Tensor& Mixer::padded_weight() {
  if (mixing_weight_.defined()) return mixing_weight_;
  const at::Tensor whole = at::empty(
      {shape_.groups, mixed_layout_.padded_width, shape_.functions, columns_.padded_width}, options_);
  if (whole.numel() > weight_.numel()) whole.zero_();
  without_padding(whole).copy_(weight_);
  mixing_weight_ = whole.flatten(2);
  return mixing_weight_;
}

// From (groups, padded mixed channels, functions, padded filtered channels) to the weight's shape.
at::Tensor Mixer::without_padding(const at::Tensor& weight) const {
  return weight.narrow(1, 0, shape_.mixed_channels).narrow(3, 0, shape_.filtered_channels).transpose(2, 3);
}

// (rows, groups · width) as (groups, rows, width).
at::Tensor Mixer::by_group(const at::Tensor& rows) const {
  const int64_t width = rows.size(1) / shape_.groups;
  return rows.as_strided({shape_.groups, rows.size(0), width}, {width, rows.size(1), 1});
}

void Mixer::mix(const at::Tensor& matrix, const at::Tensor& bias, const at::Tensor& mixed) {
  if (narrow_) {
    if (!mixing_weight_.defined()) mixing_weight_ = weight_.permute({3, 2, 0, 1}).contiguous();
    mix_narrow(gpu_, narrow_mixing(mixed), matrix.const_data_ptr(), mixing_weight_.const_data_ptr(),
               bias.defined() ? bias.const_data_ptr() : nullptr, mixed.mutable_data_ptr());
    return;
  }
  if (bias.defined() && !padded_bias_.defined()) padded_bias_ = as_factor(bias.unsqueeze(0))[0];
  write_padded(mixed, mixed_layout_, [&](at::Tensor& result) {
    if (!bias.defined()) {
      multiply(by_group(matrix), padded_weight().mT(), by_group(result));
    } else if (shape_.groups == 1) {
      // This adds the bias in cuBLAS's epilogue.
      at::addmm_out(result, padded_bias_, matrix, padded_weight()[0].t());
    } else {
      at::Tensor grouped = by_group(result);
      at::baddbmm_out(grouped, padded_bias_.view({shape_.groups, 1, -1}), by_group(matrix),
                      padded_weight().mT());
    }
  });
}

void Mixer::spread(const at::Tensor& mixed, const at::Tensor& matrix) {
  if (narrow_) {
    if (!spreading_weight_.defined()) spreading_weight_ = weight_.permute({1, 3, 0, 2}).contiguous();
    spread_narrow(gpu_, narrow_mixing(mixed), mixed.const_data_ptr(), spreading_weight_.const_data_ptr(),
                  matrix.mutable_data_ptr());
  } else {
    multiply(by_group(as_factor(mixed)), padded_weight(), by_group(matrix));
  }
}

void Mixer::correlate(const at::Tensor& matrix, const at::Tensor& mixed) {
  const at::ScalarType type = sum_type(mixed.scalar_type());
  if (narrow_) {
    if (!sums_.defined()) {
      const int64_t parts = std::min(ceil_div(kGradientThreads, shape_.mixed_channels * columns_.width),
                                     ceil_div(mixed.size(0), kRowsPerPart));
      sums_ =
          at::zeros({parts, shape_.mixed_channels, shape_.functions, shape_.groups, shape_.filtered_channels},
                    options_.dtype(type));
    }
    correlate_narrow(gpu_, narrow_mixing(mixed), matrix.const_data_ptr(), mixed.const_data_ptr(),
                     sums_.size(0), sums_.mutable_data_ptr());
    return;
  }
  const at::Tensor left = by_group(as_factor(mixed)).mT();
  const at::Tensor right = by_group(matrix);
  if (sums_.defined() && type == matrix.scalar_type()) {
    sums_.baddbmm_(left, right);
    return;
  }
  const at::Tensor share = at::empty({shape_.groups, left.size(1), right.size(2)}, options_.dtype(type));
  multiply(left, right, share);
  sums_ = sums_.defined() ? sums_.add_(share) : share;
}

at::Tensor Mixer::gradient() const {
  if (narrow_) return sums_.sum(0).permute({2, 0, 3, 1});
  return without_padding(sums_.unflatten(2, {shape_.functions, -1}));
}

}  // namespace discosphere::detail::gpu
