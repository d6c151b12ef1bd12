#include <discosphere/bridge/masks.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/support/scratch.h>

#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include <cstring>

namespace discosphere::detail {
namespace {

at::Tensor hide_operator(const at::Tensor& input, const at::Tensor& mask) {
  static const auto handle = find_operator<decltype(hide_operator)>("discosphere::hide");
  return handle.call(input, mask);
}

// One line of numbers, with the steps of output, input and mask in bytes. Bits is an integer as wide as one.
template <class Bits>
void hide_line(char* to, const char* from, const char* mask, const int64_t* steps, int64_t count) {
  constexpr int64_t kSize = sizeof(Bits);
  const auto select = [=](int64_t to_step, int64_t from_step, int64_t mask_step) {
    for (int64_t i = 0; i < count; ++i) {
      Bits bits = 0;
      std::memcpy(&bits, from + i * from_step, kSize);
      bits &= Bits{0} - Bits{mask[i * mask_step] != 0};
      std::memcpy(to + i * to_step, &bits, kSize);
    }
  };
  if (steps[0] != kSize || steps[1] != kSize || steps[2] != 0) {
    select(steps[0], steps[1], steps[2]);
  } else if (*mask == 0) {
    std::memset(to, 0, count * kSize);
  } else if (to != from) {
    std::memcpy(to, from, count * kSize);
  }
}

// LibTorch's `where` takes a number at a time. In channels-last memory, most masks keep or hide a point
// whole. The output may be the input.
at::Tensor hide_into(const at::Tensor& output, const at::Tensor& input, const at::Tensor& mask) {
  const int64_t size = input.element_size();
  const auto line = size == 2 ? hide_line<uint16_t> : size == 4 ? hide_line<uint32_t> : hide_line<uint64_t>;
  at::TensorIteratorConfig()
      .check_all_same_dtype(false)
      .add_output(output)
      .add_const_input(input)
      .add_const_input(mask)
      .build()
      .for_each([line](char** data, const int64_t* steps, int64_t count, int64_t lines) {
        for (int64_t n = 0; n < lines; ++n)
          line(data[0] + n * steps[3], data[1] + n * steps[4], data[2] + n * steps[5], steps, count);
      });
  return output;
}

at::Tensor hide_cpu(const at::Tensor& input, const at::Tensor& mask) {
  const at::Tensor output = hide_meta(input, mask);
  advise_huge_pages(output.mutable_data_ptr(), output.nbytes());
  return hide_into(output, input, mask);
}

// A new field costs more in page faults than the work. So a gradient that nobody else holds or records is
// changed in place, as autograd does when it adds two.
at::Tensor hidden_gradient(const at::Tensor& grad, const at::Tensor& mask) {
  const bool is_plain = grad.is_cpu() && has_values(grad) && has_values(mask) &&
                        !at::GradMode::is_enabled() && !has_tangent(grad) && grad.has_storage() &&
                        !grad._is_zerotensor() && grad.is_non_overlapping_and_dense();
  const bool is_ours =
      is_plain && grad.use_count() == 1 && grad.storage().use_count() == 1 && grad.storage().resizable();
  return is_ours ? hide_into(grad, grad, mask) : hide_operator(grad, mask);
}

// The operator is linear, and its own adjoint.
at::Tensor hide_autograd(const at::Tensor& input, const at::Tensor& mask) {
  at::Tensor output = below_autograd([&] { return hide_operator(input, mask); });
  if (needs_gradient(input)) {
    set_backward({"HideBackward", {input}, {output}, {mask}}, [](const Backward& call) -> Tensors {
      return {hidden_gradient(call.grads.front(), call.saved.front())};
    });
  }
  if (has_tangent(input)) set_tangent(output, hide_operator(dual_of(input).tangent, mask));
  return output;
}

at::Tensor hide_batched(const at::Tensor& input, const at::Tensor& mask) {
  check_mask(mask, input);
  const at::Tensor aligned = spread_over_points(mask, input, /*axes=*/0);
  const Vmap vmap;
  if (!vmap.maps({input, mask})) return hide_operator(input, mask);
  return vmap.from_stacked(hide_operator(vmap.stacked(input), vmap.stacked(aligned)));
}

}  // namespace

void check_mask(const at::Tensor& mask, const at::Tensor& field, const char* field_name) {
  check_floating(field, field_name);
  TORCH_CHECK(mask.defined(), "mask is undefined; expected a boolean tensor that is true where ", field_name,
              " is valid");
  TORCH_CHECK(mask.scalar_type() == at::kBool, "mask has type ", mask.scalar_type(),
              "; expected bool, true where the data is valid. Compare it, as in mask != 0");
  TORCH_CHECK(mask.layout() == at::kStrided, "mask has layout ", mask.layout(),
              "; expected a dense tensor, so call to_dense()");
  TORCH_CHECK(mask.device() == field.device(), "mask is on ", mask.device(), " and ", field_name, " on ",
              field.device(), "; expected one device, so move the mask");
  TORCH_CHECK(at::is_expandable_to(mask.sym_sizes(), field.sym_sizes()), "mask has shape ", mask.sym_sizes(),
              "; expected one that broadcasts to the shape of ", field_name, ", ", field.sym_sizes(),
              ". Give it the grid's shape, or an axis of length 1 for the samples or channels that share it");
}

at::Tensor hide_meta(const at::Tensor& input, const at::Tensor& mask) {
  check_mask(mask, input);
  return at::empty_strided_symint(input.sym_sizes(), dense_strides(input), input.options());
}

at::Tensor hidden(const at::Tensor& field, const OptionalTensor& mask) {
  if (!present(mask)) return field;
  check_floating(field, "input");
  return hide_operator(field, *mask);
}

at::Tensor spread_over_points(const at::Tensor& mask, const at::Tensor& field, int64_t axes) {
  at::Tensor aligned = mask;
  while (aligned.dim() < field.dim()) aligned = aligned.unsqueeze(0);
  if (axes == 0) return aligned;
  std::vector<c10::SymInt> shape = aligned.sym_sizes().vec();
  for (int64_t axis = std::max<int64_t>(field.dim() - axes, 0); axis < field.dim(); ++axis)
    shape[axis] = field.sym_size(axis);
  return aligned.expand_symint(shape);
}

// The field goes first, so that an error shows its shape and not the mask's.
at::Tensor ValidMean::of_hidden(const at::Tensor& field) {
  const at::ScalarType type = sum_type(field.scalar_type());
  const at::Tensor sums = map_(field.to(type));
  if (!divisor_.defined()) {
    const at::Tensor weight = map_(spread_over_points(mask_, field, axes_).to(type));
    divisor_ = weight.masked_fill(weight.eq(0), 1);
  }
  return sums.div(divisor_);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("hide(Tensor input, Tensor mask) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("hide", c10::kMeta, hide_meta);
  library.impl("hide", c10::kCPU, hide_cpu);
  library.impl("hide", c10::DispatchKey::Autograd, hide_autograd);
  library.impl("hide", c10::DispatchKey::FuncTorchBatched, hide_batched);
}

}  // namespace discosphere::detail
