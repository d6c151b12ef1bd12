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

inline Tensor safe_ratio(const Tensor& top, const Tensor& bottom) {
  return top / bottom.where(bottom > 0, 1);
}

// Of the query, the key and the value, at the default scale. A query whose `measure` is all zero gets zeros.
inline Function dense_attention(const Tensor& measure, int64_t heads, const Grid& out) {
  return [=](const Tensors& t) {
    const auto split = [&](const Tensor& field) { return field.flatten(2).unflatten(1, {heads, -1}); };
    const Tensor query = split(t[0]);
    const Tensor weights = (query.mT().matmul(split(t[1])) / std::sqrt(query.size(2))).exp() * measure;
    const Tensor shares = safe_ratio(weights, weights.sum(-1, /*keepdim=*/true));
    return split(t[2]).matmul(shares.mT()).flatten(1, 2).unflatten(2, out.shape());
  };
}

}  // namespace support
