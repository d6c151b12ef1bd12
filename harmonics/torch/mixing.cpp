// The product of coefficients with one complex matrix for each degree and group:
//
//   y[b, g, o, l, m] = Σ_i x[b, g, i, l, m] · w[g, i, o, l].
//
// It and its two gradients are the partial derivatives of one trilinear form, so each one's derivatives are
// the other two. All are LibTorch's batched products, on any device, over a few blocks of degrees. A block
// takes the orders past its last degree for zeros, which saves nearly half the work.
#include <discosphere/harmonics/torch/operators.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/support/executor.h>
#include <discosphere/support/integer.h>

#include <ATen/ops/einsum.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

// With `adjoint`, by each matrix's conjugate transpose.
at::Tensor mix_operator(const at::Tensor& input, const at::Tensor& weight, bool adjoint) {
  static const auto handle = find_operator<decltype(mix_operator)>("discosphere::mix_degrees");
  return handle.call(input, weight, adjoint);
}

// The weight's gradient: Σ_b,m conj(x) · y.
at::Tensor correlate_operator(const at::Tensor& x, const at::Tensor& y, int64_t groups) {
  static const auto handle = find_operator<decltype(correlate_operator)>("discosphere::correlate_degrees");
  return handle.call(x, y, groups);
}

void check_complex(const at::Tensor& tensor, const char* name, const at::Tensor& coefficients) {
  TORCH_CHECK(tensor.defined() && tensor.is_complex() && tensor.dim() == 4, name, " is ", tensor.toString(),
              " with ", tensor.dim(), " axes; expected a complex tensor with 4");
  TORCH_CHECK(tensor.device() == coefficients.device(), name, " is on ", tensor.device(), " and input on ",
              coefficients.device(), "; expected one device, so move one of them");
}

void check_mixing(const at::Tensor& input, const at::Tensor& weight, bool adjoint) {
  check_complex(input, "input", input);
  check_complex(weight, "weight", input);
  const c10::SymInt read = weight.sym_size(0) * weight.sym_size(adjoint ? 2 : 1);
  TORCH_CHECK(input.sym_size(1) == read && input.sym_size(2) == weight.sym_size(3), "input has ",
              input.sym_size(1), " channels and ", input.sym_size(2), " degrees; expected ", read, " and ",
              weight.sym_size(3), ", since weight has shape ", weight.sym_sizes());
}

at::Tensor mix_meta(const at::Tensor& input, const at::Tensor& weight, bool adjoint) {
  check_mixing(input, weight, adjoint);
  const c10::SymInt written = weight.sym_size(0) * weight.sym_size(adjoint ? 1 : 2);
  return empty_field({input.sym_size(0), written, input.sym_size(2), input.sym_size(3)}, input.options());
}

at::Tensor correlate_meta(const at::Tensor& x, const at::Tensor& y, int64_t groups) {
  check_complex(x, "x", x);
  check_complex(y, "y", x);
  TORCH_CHECK(groups >= 1, "groups is ", groups, "; expected at least 1");
  return empty_field({groups, x.sym_size(1) / groups, y.sym_size(1) / groups, x.sym_size(2)}, x.options(),
                     /*contiguous=*/true);
}

std::vector<Range> degree_blocks(int64_t degrees) {
  constexpr int64_t kBlocks = 8;
  constexpr int64_t kFewestDegrees = 8;
  return cut({0, degrees}, std::max(kFewestDegrees, ceil_div(degrees, kBlocks)));
}

// (batch, degree, order, group, channel)
at::Tensor block_of(const at::Tensor& coefficients, Range degrees, int64_t groups) {
  return coefficients.slice(2, degrees.begin, degrees.end)
      .slice(3, 0, degrees.end)
      .movedim(1, -1)
      .unflatten(-1, {groups, coefficients.size(1) / groups});
}

// A weight as a field, whose channels-last form is [degree][group][in][out].
at::Tensor weight_as_field(const at::Tensor& weight) { return weight.reshape({1, -1, 1, weight.size(3)}); }

// (degree, group, in, out)
at::Tensor matrices_in(const at::Tensor& field, const at::Tensor& weight) {
  return field.view(weight.sizes()).movedim(3, 0);
}

at::Tensor mix_kernel(const at::Tensor& input, const at::Tensor& weight, bool adjoint) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  at::Tensor output = mix_meta(input, weight, adjoint);
  if (output.numel() == 0) return output;
  const at::Tensor dense = as_field(input);
  const at::Tensor copy = as_field(weight_as_field(weight), input.scalar_type());
  const at::Tensor matrices = adjoint ? matrices_in(copy, weight).mH() : matrices_in(copy, weight);
  for (const Range degrees : degree_blocks(input.size(2))) {
    block_of(output, degrees, weight.size(0))
        .copy_(at::einsum("blmgi,lgio->blmgo", {block_of(dense, degrees, weight.size(0)),
                                                matrices.slice(0, degrees.begin, degrees.end)}));
    output.slice(2, degrees.begin, degrees.end).slice(3, degrees.end).zero_();
  }
  return output;
}

at::Tensor correlate_kernel(const at::Tensor& x, const at::Tensor& y, int64_t groups) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  at::Tensor gradient = correlate_meta(x, y, groups);
  if (gradient.numel() == 0) return gradient;
  const at::Tensor planes = weight_as_field(gradient);
  const at::Tensor sums = empty_field(planes.sym_sizes(), planes.options());
  const at::Tensor left = as_field(x);
  const at::Tensor right = as_field(y);
  for (const Range degrees : degree_blocks(x.size(2))) {
    matrices_in(sums, gradient)
        .slice(0, degrees.begin, degrees.end)
        .copy_(at::einsum("blmgi,blmgo->lgio",
                          {block_of(left, degrees, groups).conj(), block_of(right, degrees, groups)}));
  }
  copy_field(sums, planes);
  return gradient;
}

// Of a map that is linear in each of its two inputs.
template <class Map>
void set_bilinear_tangent(const at::Tensor& output, const at::Tensor& first, const at::Tensor& second,
                          const Map& map) {
  if (!has_tangent({first, second})) return;
  const Dual a = dual_of(first);
  const Dual b = dual_of(second);
  set_tangent(output, sum_of(a.tangent.defined() ? map(a.tangent, b.primal) : at::Tensor(),
                             b.tangent.defined() ? map(a.primal, b.tangent) : at::Tensor()));
}

at::Tensor mix_autograd(const at::Tensor& input, const at::Tensor& weight, bool adjoint) {
  at::Tensor output = below_autograd([&] { return mix_operator(input, weight, adjoint); });
  if (needs_gradient({input, weight})) {
    set_backward({"MixDegreesBackward", {input, weight}, {output}, {input, weight}, {adjoint}},
                 [adjoint](const Backward& call) -> Tensors {
                   const at::Tensor& grad = call.grads.front();
                   const auto [x, w] = unpack<2>(call.saved);
                   const int64_t groups = w.sym_size(0).guard_int(__FILE__, __LINE__);
                   Tensors grads(2);
                   if (call.wanted[0]) grads[0] = mix_operator(grad, w, !adjoint);
                   if (call.wanted[1])
                     grads[1] =
                         correlate_operator(adjoint ? grad : x, adjoint ? x : grad, groups).to(w.dtype());
                   return grads;
                 });
  }
  set_bilinear_tangent(output, input, weight,
                       [&](const at::Tensor& x, const at::Tensor& w) { return mix_operator(x, w, adjoint); });
  return output;
}

at::Tensor correlate_autograd(const at::Tensor& x, const at::Tensor& y, int64_t groups) {
  at::Tensor output = below_autograd([&] { return correlate_operator(x, y, groups); });
  if (needs_gradient({x, y})) {
    set_backward({"CorrelateDegreesBackward", {x, y}, {output}, {x, y}}, [](const Backward& call) -> Tensors {
      const at::Tensor& grad = call.grads.front();
      return {call.wanted[0] ? mix_operator(call.saved[1], grad, /*adjoint=*/true) : at::Tensor(),
              call.wanted[1] ? mix_operator(call.saved[0], grad, /*adjoint=*/false) : at::Tensor()};
    });
  }
  set_bilinear_tangent(output, x, y, [&](const at::Tensor& a, const at::Tensor& b) {
    return correlate_operator(a, b, groups);
  });
  return output;
}

// Under vmap, M inputs are a larger batch, and M weights more groups.
at::Tensor mix_batched(const at::Tensor& input, const at::Tensor& weight, bool adjoint) {
  const Vmap vmap;
  if (vmap.maps(weight))
    return vmap.from_channels(mix_operator(vmap.in_channels(input), vmap.in_rows(weight), adjoint));
  return vmap.maps(input) ? vmap.from_rows(mix_operator(vmap.in_rows(input), weight, adjoint))
                          : mix_operator(input, weight, adjoint);
}

at::Tensor correlate_batched(const at::Tensor& x, const at::Tensor& y, int64_t groups) {
  const Vmap vmap;
  if (!vmap.maps({x, y})) return correlate_operator(x, y, groups);
  return vmap.from_rows(correlate_operator(vmap.in_channels(x), vmap.in_channels(y),
                                           groups * vmap.size().guard_int(__FILE__, __LINE__)));
}

}  // namespace

at::Tensor filter_layer(const at::Tensor& coefficients, const at::Tensor& weight, const OptionalTensor& bias,
                        const OptionalTensor& integral) {
  TORCH_CHECK(coefficients.dim() == 4, "input has ", coefficients.dim() - 2,
              " axes before the grid's; expected two: batch and channels");
  if (!present(bias)) return mix_operator(coefficients, weight, /*adjoint=*/false);
  check_mixing(coefficients, weight, /*adjoint=*/false);
  check_complex(*bias, "spectral_bias", coefficients);
  TORCH_CHECK(present(integral) && bias->sym_sizes().slice(1) == coefficients.sym_sizes().slice(1),
              "spectral_bias has shape ", bias->sym_sizes(), " and the input's coefficients ",
              coefficients.sym_sizes(), "; expected the same channels, lmax and mmax, and an integral");
  const at::Tensor channels_last =
      keeping_layout(*bias).to(coefficients.scalar_type()).movedim(1, -1).contiguous().movedim(-1, 1);
  const at::Tensor added = channels_last.mul(integral->unsqueeze(2).unsqueeze(3));
  return mix_operator(coefficients.add(added), weight, /*adjoint=*/false);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("mix_degrees(Tensor input, Tensor weight, bool adjoint) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("mix_degrees", c10::kMeta, mix_meta);
  library.impl("mix_degrees", c10::DispatchKey::CompositeExplicitAutograd, mix_kernel);
  library.impl("mix_degrees", c10::DispatchKey::Autograd, mix_autograd);
  library.impl("mix_degrees", c10::DispatchKey::FuncTorchBatched, mix_batched);

  library.def("correlate_degrees(Tensor x, Tensor y, int groups) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("correlate_degrees", c10::kMeta, correlate_meta);
  library.impl("correlate_degrees", c10::DispatchKey::CompositeExplicitAutograd, correlate_kernel);
  library.impl("correlate_degrees", c10::DispatchKey::Autograd, correlate_autograd);
  library.impl("correlate_degrees", c10::DispatchKey::FuncTorchBatched, correlate_batched);

  library.def("spectral_filter(Tensor coefficients, Tensor weight, Tensor? bias, Tensor? integral) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("spectral_filter", c10::DispatchKey::CompositeImplicitAutograd, filter_layer);
  library.impl("spectral_filter", kBeforeTransforms, filter_layer);
}

}  // namespace discosphere::detail
