// The split layers as functions of one rank's blocks. All are collective. The C++ modules call them directly,
// and Python through operators.
#pragma once

#include <discosphere/attention/layer.h>
#include <discosphere/distributed/split.h>
#include <discosphere/distributed/transfer.h>

namespace discosphere::detail {

struct SplitCall {
  Mesh mesh;
  std::shared_ptr<const Split> split;
  // Comparing notes makes the host wait for a GPU, so there the ranks do it on a layer's first call alone.
  bool first;
};

struct SplitConvSettings {
  OptionalTensor table;
  int64_t groups;
  std::string algorithm;
};

at::Tensor split_conv(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                      const SplitConvSettings& settings, const SplitCall& call);
at::Tensor split_attention(const Qkv& fields, const AttentionParameters& parameters, int64_t heads,
                           double scale, const SplitCall& call);
at::Tensor split_resample(const at::Tensor& input, const SplitCall& call);

// Replaces each parameter's gradient by its sum over the mesh.
void sum_gradients_over(at::TensorList parameters, const Mesh& mesh);

}  // namespace discosphere::detail
