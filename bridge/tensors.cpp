#include <discosphere/bridge/tensors.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/simd/change_layout.h>
#include <discosphere/support/field_memory.h>
#include <discosphere/support/scratch.h>

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>

namespace discosphere::detail {
namespace {

at::MemoryFormat channels_last_format(size_t dimensions) {
  return dimensions == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::ChannelsLast;
}

template <class Byte>
BasicField<Byte> view(Byte* data, const at::Tensor& tensor) {
  const int64_t levels = tensor.dim() == 5 ? tensor.size(2) : 1;
  return {data,          element_of(tensor), tensor.size(0) * levels, tensor.size(-2), tensor.size(-1),
          tensor.size(1)};
}

}  // namespace

Element element_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return Element::Float64;
    case at::kBFloat16:
      return Element::BFloat16;
    case at::kHalf:
      return Element::Float16;
    default:
      return Element::Float32;
  }
}

at::ScalarType sum_type(at::ScalarType type) { return type == at::kDouble ? at::kDouble : at::kFloat; }

void check_floating(const at::Tensor& tensor, const char* name) {
  TORCH_CHECK(tensor.defined(), name, " is undefined; expected a tensor");
  TORCH_CHECK(tensor.layout() == at::kStrided, name, " has layout ", tensor.layout(),
              "; expected a dense tensor, so call to_dense()");
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK(type == at::kFloat || type == at::kDouble || type == at::kBFloat16 || type == at::kHalf, name,
              " has type ", type, "; expected float32, float64, bfloat16 or float16",
              type == at::kBool ? ". If it is a mask, pass it as the argument mask" : "");
}

void check_field(const at::Tensor& tensor, const char* name, int64_t nlat, int64_t nlon) {
  check_floating(tensor, name);
  TORCH_CHECK(tensor.dim() == 4 && tensor.sym_size(1) >= 1 && tensor.sym_size(2) == nlat &&
                  tensor.sym_size(3) == nlon,
              name, " has shape ", tensor.sym_sizes(), "; expected (batch, channels, ", nlat, ", ", nlon,
              ") with at least one channel");
}

void check_same_type_and_device(const at::Tensor& tensor, const char* name, const at::Tensor& other,
                                const char* other_name) {
  check_floating(tensor, name);
  TORCH_CHECK(tensor.device() == other.device(), name, " is on ", tensor.device(), " and ", other_name,
              " on ", other.device(), "; expected one device, so move one of them");
  TORCH_CHECK(tensor.scalar_type() == other.scalar_type(), name, " has type ", tensor.scalar_type(), " and ",
              other_name, " has ", other.scalar_type(),
              "; expected one type, so cast one of them or use autocast");
}

void check_bias(const OptionalTensor& bias, const at::Tensor& weight) {
  if (!present(bias)) return;
  check_same_type_and_device(*bias, "bias", weight, "weight");
  TORCH_CHECK(bias->dim() == 1 && bias->sym_size(0) == weight.sym_size(0), "bias has shape ",
              bias->sym_sizes(), "; expected (", weight.sym_size(0), "), one number per output channel");
}

at::Tensor empty_field(c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool contiguous) {
  at::Tensor tensor = at::empty_symint(
      sizes, options, contiguous ? at::MemoryFormat::Contiguous : channels_last_format(sizes.size()));
  // PyTorch's block is untouched, so swapping it for a used one is cheap. Its memory profiler would miss
  // ours.
  if (tensor.is_cpu() && has_values(tensor) && tensor.nbytes() >= kSmallestReusedField &&
      !c10::memoryProfilingEnabled()) {
    tensor.storage().set_data_ptr_noswap({nullptr, at::kCPU});
    void* const data = acquire_field_memory(tensor.nbytes());
    tensor.storage().set_data_ptr_noswap({data, data, release_field_memory, at::kCPU});
  }
  return tensor;
}

at::Tensor copy_field(const at::Tensor& from, const at::Tensor& to) {
  constexpr int64_t kFewestChannels = 8;  // with fewer, LibTorch's copy is as fast
  // Tracing and autograd must see the copy.
  const bool is_recorded =
      !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality) &&
      (needs_gradient(from) || has_tangent(from));
  const bool is_plain = from.is_cpu() && has_values(from) && has_values(to) && !is_recorded;
  if (!is_plain || from.dim() != 4 || from.dtype() != to.dtype() || from.size(1) < kFewestChannels ||
      from.numel() == 0)
    return to.copy_(from);
  if (from.scalar_type() == at::kComplexFloat && !from.is_conj()) {
    copy_field(from.view(at::kDouble), to.view(at::kDouble));  // the same bits
    return to;
  }
  if (!from.is_floating_point()) return to.copy_(from);
  if (from.is_contiguous() && to.is_contiguous(at::MemoryFormat::ChannelsLast)) {
    copy_from_planes(from.const_data_ptr(), mutable_field_of(to), torch_executor());
  } else if (to.is_contiguous() && from.is_contiguous(at::MemoryFormat::ChannelsLast)) {
    advise_huge_pages(to.mutable_data_ptr(), to.nbytes());
    copy_to_planes(field_of(from), to.mutable_data_ptr(), torch_executor());
  } else {
    to.copy_(from);
  }
  return to;
}

at::Tensor as_field(const at::Tensor& tensor, std::optional<at::ScalarType> type) {
  const at::ScalarType wanted = type.value_or(tensor.scalar_type());
  if (wanted == tensor.scalar_type() && tensor.is_contiguous(channels_last_format(tensor.dim())))
    return tensor;
  return copy_field(tensor, empty_field(tensor.sym_sizes(), tensor.options().dtype(wanted)));
}

at::Tensor as_sums(const at::Tensor& tensor) {
  return tensor.to(sum_type(tensor.scalar_type())).contiguous();
}

ConstField field_of(const at::Tensor& tensor) {
  return view(static_cast<const std::byte*>(tensor.const_data_ptr()), tensor);
}

Field mutable_field_of(const at::Tensor& tensor) {
  return view(static_cast<std::byte*>(tensor.mutable_data_ptr()), tensor);
}

bool has_values(const at::Tensor& tensor) { return !tensor.is_meta() && !at::isTensorSubclassLike(tensor); }

bool autocasts(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_cpu() || tensor.is_cuda()) &&
         at::autocast::is_autocast_enabled(tensor.device().type());
}

at::Tensor autocast(const at::Tensor& tensor) {
  if (!tensor.defined() || !(tensor.is_cpu() || tensor.is_cuda())) return tensor;
  const c10::DeviceType device = tensor.device().type();
  return at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), tensor, device);
}

at::ScalarType computing_type(const at::Tensor& tensor) {
  return autocasts(tensor) && tensor.scalar_type() != at::kDouble
             ? at::autocast::get_autocast_dtype(tensor.device().type())
             : tensor.scalar_type();
}

OptionalTensor autocast(const OptionalTensor& tensor) {
  return tensor ? OptionalTensor(autocast(*tensor)) : std::nullopt;
}

}  // namespace discosphere::detail
