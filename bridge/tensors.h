// The bridge between LibTorch and the kernels: checks, views and allocation.
#pragma once

#include <discosphere/support/field.h>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

namespace discosphere::detail {

using OptionalTensor = std::optional<at::Tensor>;

inline bool present(const OptionalTensor& tensor) { return tensor && tensor->defined(); }

Element element_of(const at::Tensor& tensor);

// The type in which sums over a tensor of this type are taken.
at::ScalarType sum_type(at::ScalarType type);

// A defined, strided tensor of one of the four float types.
void check_floating(const at::Tensor& tensor, const char* name);
// Also of shape (N, C, nlat, nlon), with C ≥ 1.
void check_field(const at::Tensor& tensor, const char* name, int64_t nlat, int64_t nlon);
void check_same_type_and_device(const at::Tensor& tensor, const char* name, const at::Tensor& other,
                                const char* other_name);

// If there is one, it has a number for each row of the weight, and the same type and device.
void check_bias(const OptionalTensor& bias, const at::Tensor& weight);

// Uninitialised, and channels last unless `contiguous`. `sizes` has four or five entries.
at::Tensor empty_field(c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool contiguous = false);

// to.copy_(from), but faster where the two are one CPU field in both layouts. Returns `to`.
at::Tensor copy_field(const at::Tensor& from, const at::Tensor& to);

// Dense with its channels last, and of the given type or its own. Copies only if it is not yet so.
at::Tensor as_field(const at::Tensor& tensor, std::optional<at::ScalarType> type = std::nullopt);

// Contiguous and in the type of the sums, as kernels take parameters.
at::Tensor as_sums(const at::Tensor& tensor);

// Views of a dense channels-last tensor. Levels count as samples.
ConstField field_of(const at::Tensor& tensor);
Field mutable_field_of(const at::Tensor& tensor);

// False on the meta device and in a trace, where code cannot branch on values.
bool has_values(const at::Tensor& tensor);

// Whether autocast is on for the tensor's device.
bool autocasts(const at::Tensor& tensor);
// The tensor in autocast's type for its device; float64 stays as it is.
at::Tensor autocast(const at::Tensor& tensor);
OptionalTensor autocast(const OptionalTensor& tensor);
// The type in which an operator gets the tensor, under autocast or without.
at::ScalarType computing_type(const at::Tensor& tensor);

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace discosphere::detail
