// The products between the expanded matrix, the mixed channels and the weights. Matrix and mixed rows are
// contiguous, with the same number of rows. The mixed rows may be padded as mixed_layout() says; if they are
// not, cuBLAS gets a padded copy.
#pragma once

#include <discosphere/bridge/tensors.h>
#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/disco/pass.h>

namespace discosphere::detail::gpu {

// Weights and their gradient are (groups, mixed channels, filtered channels, functions), with any strides.
struct MixerShape {
  int64_t groups;
  int64_t mixed_channels;
  int64_t filtered_channels;
  int64_t functions;

  // Groups that would leave tensor cores all but empty have kernels of their own.
  bool is_narrow() const;
  // Whether the spectral form can do without the matrix.
  bool can_fuse_modes() const;
  // How many rows of the matrix to work on at once.
  int64_t band_rows(const Gpu& gpu, int64_t row_bytes) const;
};

// A layer's weight or its gradient, as a Mixer on that grid has it. Undefined stays undefined.
at::Tensor mixer_view(const at::Tensor& weight, int64_t groups, Side mixing_side);

class Mixer {
 public:
  // `weight` may be undefined if only its gradient is wanted. `options` has the type of the products'
  // factors. Unless the shape is narrow, a result may be float32 where they have 16 bits.
  Mixer(const Gpu& gpu, const MixerShape& shape, at::Tensor weight, const at::TensorOptions& options);

  const Columns& columns() const { return columns_; }
  const PaddedChannels& mixed_layout() const { return mixed_layout_; }
  // The mixed rows as a factor. Calling this first spares a copy if they serve twice.
  at::Tensor as_factor(const at::Tensor& mixed) const;

  int64_t band_rows() const;
  at::Tensor empty_matrix(int64_t rows) const;

  // mixed = matrix · weightᵀ + bias. `bias` may be undefined.
  void mix(const at::Tensor& matrix, const at::Tensor& bias, const at::Tensor& mixed);
  // matrix = mixed · weight
  void spread(const at::Tensor& mixed, const at::Tensor& matrix);
  // gradient += mixedᵀ · matrix
  void correlate(const at::Tensor& matrix, const at::Tensor& mixed);

  // In the type of the sums. Call correlate first.
  at::Tensor gradient() const;

 private:
  NarrowMixing narrow_mixing(const at::Tensor& mixed) const;
  const at::Tensor& padded_weight();
  at::Tensor without_padding(const at::Tensor& weight) const;
  at::Tensor by_group(const at::Tensor& rows) const;

  const Gpu& gpu_;
  MixerShape shape_;
  at::Tensor weight_;
  at::TensorOptions options_;
  bool narrow_;
  Columns columns_;
  PaddedChannels mixed_layout_;

  // Made when first needed.
  at::Tensor mixing_weight_;
  at::Tensor spreading_weight_;
  at::Tensor padded_bias_;
  at::Tensor sums_;
};

}  // namespace discosphere::detail::gpu
