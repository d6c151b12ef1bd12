// The products between the expanded matrix, the hub's channels and the weights. Matrix and hub are
// contiguous, with the same number of rows.
#pragma once

#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/runtime/tensors.h>

namespace discosphere::detail::gpu {

// Weights and their gradient are (groups, hub channels, far channels, functions), with any strides.
struct MixerShape {
  int64_t groups;
  int64_t hubs;
  int64_t fars;
  int64_t functions;
};

class Mixer {
 public:
  // `weight` may be undefined if only its gradient is wanted.
  Mixer(const Gpu& gpu, const MixerShape& shape, at::Tensor weight, const at::TensorOptions& options);

  const Columns& columns() const { return columns_; }

  // How many rows to work on at once.
  int64_t band_rows() const;
  at::Tensor empty_matrix(int64_t rows) const;

  // hub = matrix · weightᵀ + bias. `bias` may be undefined.
  void mix(const at::Tensor& matrix, const at::Tensor& bias, at::Tensor hub);
  // matrix = hub · weight
  void spread(const at::Tensor& hub, at::Tensor matrix);
  // gradient += hubᵀ · matrix
  void correlate(const at::Tensor& matrix, const at::Tensor& hub);

  // In the type of the sums. Call correlate first.
  at::Tensor gradient() const;

 private:
  NarrowMixing narrow_mixing(const at::Tensor& hub) const;
  const at::Tensor& padded_weight();
  at::Tensor by_group(const at::Tensor& rows) const;

  const Gpu& gpu_;
  MixerShape shape_;
  at::Tensor weight_;
  at::TensorOptions options_;
  bool narrow_;
  Columns columns_;

  // Made when first needed.
  at::Tensor mixing_weight_;
  at::Tensor spreading_weight_;
  at::Tensor sums_;
};

}  // namespace discosphere::detail::gpu
