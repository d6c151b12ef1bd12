// Masks: boolean tensors that are true where a field is valid, and broadcast to it. A hidden value is never
// read, so every masked layer starts by replacing those with zeros.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <c10/util/FunctionRef.h>

namespace discosphere::detail {

void check_mask(const at::Tensor& mask, const at::Tensor& field, const char* field_name = "input");

// The field with zeros where the mask is false, in its own layout. Without a mask, the field itself.
at::Tensor hidden(const at::Tensor& field, const OptionalTensor& mask);

// The Meta kernel of its operator checks the arguments and allocates the result; the others start by calling
// it.
at::Tensor hide_meta(const at::Tensor& input, const at::Tensor& mask);

// A checked mask with as many axes as the field, and as long as the field's along the last `axes`. A view.
at::Tensor spread_over_points(const at::Tensor& mask, const at::Tensor& field, int64_t axes);

// Turns a linear map with non-negative weights, which acts on the last `axes`, into the weighted mean over
// the valid points: map(valid values) / map(mask), or 0 where there are none.
class ValidMean {
 public:
  using Map = c10::function_ref<at::Tensor(const at::Tensor&)>;

  ValidMean(at::Tensor mask, int64_t axes, Map map) : mask_(std::move(mask)), axes_(axes), map_(map) {}

  // In the type of the sums, since a small weight could underflow in 16 bits. All calls take fields of one
  // shape.
  at::Tensor operator()(const at::Tensor& field) { return of_hidden(hidden(field, mask_)); }
  // The same for a field that is already zero where the mask is false.
  at::Tensor of_hidden(const at::Tensor& field);

 private:
  at::Tensor mask_;
  int64_t axes_;
  Map map_;
  at::Tensor divisor_;
};

}  // namespace discosphere::detail
