// The oracle's matrices as tensors, and the layers as plain LibTorch products with them.
#pragma once

#include "../support/oracle.h"
#include "support.h"

#include <array>

namespace support {

// For flat grids and masks. The 16-bit ones allow for a rounding between the stencil and the mixing.
inline constexpr std::array<std::pair<at::ScalarType, double>, 4> kDenseTolerances{
    {{at::kDouble, 1e-11}, {at::kFloat, 4e-6}, {at::kBFloat16, 0x1p-7}, {at::kHalf, 0x1p-10}}};

// (any, output points, input points)
inline Tensor dense_matrix(const Grid& in, const Grid& out, const std::vector<double>& values) {
  return torch::tensor(values, at::kDouble).view({-1, out.npoints(), in.npoints()});
}

// (output points, input points): the input point's area within the cutoff, and 0 beyond it.
inline Tensor dense_measure(const Grid& in, const Grid& out, std::optional<double> cutoff) {
  constexpr double kWholeSphere = 4;
  return dense_matrix(in, out, oracle::attention_measure(in, out, cutoff.value_or(kWholeSphere)))[0];
}

inline Function dense_interpolation(const Grid& in, const Grid& out) {
  const Tensor matrix = dense_matrix(in, out, oracle::interpolation(in, out))[0];
  return [=](const Tensors& t) { return t[0].flatten(2).matmul(matrix.t()).unflatten(2, out.shape()); };
}

inline Tensor dense_table(const oracle::Filter& filter) {
  return dense_matrix(filter.in, filter.out, oracle::psi(filter));
}

// Of the input, the weight and the bias. `psi` is a dense_table.
inline Function dense_convolution(const Tensor& psi, int64_t groups, const Grid& out) {
  return [=](const Tensors& t) {
    const Tensor z = torch::einsum("kqi,bci->bckq", {psi, t[0].flatten(2)}).unflatten(1, {groups, -1});
    const Tensor y = torch::einsum("gock,bgckq->bgoq", {t[1].unflatten(0, {groups, -1}), z}).flatten(1, 2);
    return (y + t[2].unsqueeze(1)).unflatten(2, out.shape());
  };
}

inline Function dense_convolution(const oracle::Filter& filter, int64_t groups) {
  return dense_convolution(dense_table(filter), groups, filter.out);
}

// The options that make our layer equal to the dense one.
inline ds::DiscoConvOptions conv_options_for(const oracle::Filter& filter, int64_t in, int64_t out,
                                             int64_t groups) {
  return ds::DiscoConvOptions(in, out, filter.in, filter.out)
      .basis(ds::FilterBasis::named(filter.basis, filter.shape))
      .cutoff(filter.cutoff)
      .normalization(ds::normalization_named(filter.normalization))
      .groups(groups);
}

// (batch, heads, width, points)
inline Tensor split_heads(const Tensor& field, int64_t heads) {
  return field.flatten(2).unflatten(1, {heads, -1});
}

// Of the query, the key and the value, in their type and on regular grids. Every query needs a key.
inline Function dense_softmax_attention(const Tensor& measure, int64_t heads, double scale,
                                        const Tensor& dropout_factors = torch::ones({})) {
  return [=](const Tensors& t) {
    const Tensor scores =
        torch::einsum("bhcq,bhck->bhqk", {split_heads(t[0], heads), split_heads(t[1], heads)}) * scale +
        measure.log().to(t[0].scalar_type());
    const Tensor weights = scores.softmax(-1) * dropout_factors.to(scores.scalar_type());
    return torch::einsum("bhqk,bhck->bhcq", {weights, split_heads(t[2], heads)})
        .reshape({t[0].size(0), t[2].size(1), t[0].size(2), t[0].size(3)});
  };
}

inline Tensor safe_ratio(const Tensor& top, const Tensor& bottom) {
  return top / bottom.where(bottom > 0, 1);
}

// The same on any grid, for small scores at the default scale. A query whose `measure` is all zero gets
// zeros.
inline Function dense_attention(const Tensor& measure, int64_t heads, const Grid& out) {
  return [=](const Tensors& t) {
    const Tensor query = split_heads(t[0], heads);
    const Tensor weights =
        (query.mT().matmul(split_heads(t[1], heads)) / std::sqrt(query.size(2))).exp() * measure;
    const Tensor shares = safe_ratio(weights, weights.sum(-1, /*keepdim=*/true));
    return split_heads(t[2], heads).matmul(shares.mT()).flatten(1, 2).unflatten(2, out.shape());
  };
}

// In value, gradients and tangent, in the first so many types of kDenseTolerances.
inline void expect_same_attention(const Function& layer, const Function& dense,
                                  const std::function<Tensors(at::ScalarType)>& random_inputs,
                                  int64_t head_width, size_t types) {
  for (const auto& [type, tolerance] : std::span(kDenseTolerances).first(types)) {
    SCOPED_TRACE(c10::str("width ", head_width, ", ", type));
    const Tensors inputs = random_inputs(type);
    const Tensors directions = random_inputs(type);
    expect_same_function(layer, dense, inputs, tolerance);
    if (head_width > 1024) continue;  // a GPU refuses the tangent of so wide a head
    EXPECT_TRUE(near(tangent_of(layer, inputs, directions),
                     tangent_of(dense, in_float64(inputs), in_float64(directions)), tolerance));
  }
}

}  // namespace support
