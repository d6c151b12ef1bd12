#include "library_calls.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <set>
#include <span>

namespace support {
namespace {

// RecordFunction takes only plain functions.
thread_local std::map<std::string, LibraryCalls> counted_calls;
thread_local bool in_counted_call = false;

// A composite operator has no kernel of its own, and only passes its work on.
bool launches_kernel(const at::RecordFunction& call) {
  static const std::set<std::string_view> without_work{
      "aten::empty",          "aten::empty_strided",      "aten::resize_",
      "aten::set_",           "aten::as_strided",         "aten::view",
      "aten::unfold",         "aten::view_as_real",       "aten::view_as_complex",
      "aten::_reshape_alias", "aten::_local_scalar_dense"};
  const std::string_view name = call.name();
  if (name == "multiply" || name == "aten::copy_") return true;
  if (!name.starts_with("aten::") || without_work.contains(name) || !call.operator_name()) return false;
  return c10::Dispatcher::singleton()
      .findOp(*call.operator_name())
      ->hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

struct Operands : at::ObserverContext {
  std::map<const void*, int64_t> bytes;

  void add(std::span<const c10::IValue> values) {
    for (const c10::IValue& value : values) {
      if (value.isTensor()) add(value.toTensor());
      if (!value.isTensorList()) continue;
      for (const at::Tensor& tensor : value.toTensorVector()) add(tensor);
    }
  }

  void add(const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    int64_t size = tensor.element_size();
    for (int64_t axis = 0; axis < tensor.dim(); ++axis)
      size *= tensor.stride(axis) == 0 ? 1 : tensor.size(axis);
    bytes[tensor.const_data_ptr()] = size;
  }
};

std::unique_ptr<at::ObserverContext> enter_call(const at::RecordFunction& call) {
  if (in_counted_call || !launches_kernel(call)) return nullptr;
  in_counted_call = true;
  auto operands = std::make_unique<Operands>();
  operands->add(call.inputs());
  return operands;
}

void leave_call(const at::RecordFunction& call, at::ObserverContext* context) {
  if (context == nullptr) return;
  in_counted_call = false;
  auto& operands = static_cast<Operands&>(*context);
  operands.add(call.outputs());
  LibraryCalls& counts = counted_calls[call.name()];
  ++counts.calls;
  for (const auto& [address, bytes] : operands.bytes) counts.operand_bytes += bytes;
}

}  // namespace

std::map<std::string, LibraryCalls> library_calls_of(const std::function<void()>& work) {
  counted_calls.clear();
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(enter_call, leave_call).needsInputs(true).needsOutputs(true));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  work();
  return counted_calls;
}

}  // namespace support
