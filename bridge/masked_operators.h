// A schema is a saved format, and cannot gain an argument. So an operator `name` that takes a mask is two:
// itself, and `masked_name`, whose first argument is the mask. One function with that argument serves both.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <torch/library.h>

#include <string>

namespace discosphere::detail {

// `schema` is the one without the mask.
inline void define_with_mask(torch::Library& library, const std::string& schema,
                             const std::vector<at::Tag>& tags = {at::Tag::pt2_compliant_tag}) {
  library.def(schema.c_str(), tags);
  library.def(("masked_" + std::string(schema).insert(schema.find('(') + 1, "Tensor? mask, ")).c_str(), tags);
}

template <auto Kernel>
struct WithoutMask;

template <class Result, class... Arguments, Result (*Kernel)(const OptionalTensor&, Arguments...)>
struct WithoutMask<Kernel> {
  static Result call(Arguments... arguments) { return Kernel(std::nullopt, arguments...); }
};

template <auto Kernel>
void implement_with_mask(torch::Library& library, const std::string& name, c10::DispatchKey key) {
  library.impl(name.c_str(), key, WithoutMask<Kernel>::call);
  library.impl(("masked_" + name).c_str(), key, Kernel);
}

// Calls the masked operator only if there is a mask.
template <class Signature>
class OperatorWithMask;

template <class Result, class... Arguments>
class OperatorWithMask<Result(const OptionalTensor&, Arguments...)> {
 public:
  explicit OperatorWithMask(const std::string& name)
      : plain_(find_operator<Result(Arguments...)>(("discosphere::" + name).c_str())),
        masked_(find_operator<Result(const OptionalTensor&, Arguments...)>(
            ("discosphere::masked_" + name).c_str())) {}

  Result call(const OptionalTensor& mask, Arguments... arguments) const {
    return present(mask) ? masked_.call(mask, arguments...) : plain_.call(arguments...);
  }

 private:
  c10::TypedOperatorHandle<Result(Arguments...)> plain_;
  c10::TypedOperatorHandle<Result(const OptionalTensor&, Arguments...)> masked_;
};

}  // namespace discosphere::detail
