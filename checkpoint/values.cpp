#include <discosphere/checkpoint/values.h>

#include <discosphere/support/require.h>

#include <ATen/ATen.h>
#include <ATen/Dispatch_v2.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>

namespace discosphere::detail {
namespace {

// Values are compared in float64, this many at a time: the temporaries then take a few MiB.
constexpr int64_t kComparedAtOnce = int64_t{1} << 16;

std::string type_name(at::ScalarType type) { return std::string(c10::getDtypeNames(type).first); }

// As float64, with a complex number's two parts side by side.
at::Tensor real_numbers(const at::Tensor& values, bool complex) {
  return complex ? at::view_as_real(values.to(at::kComplexDouble).resolve_conj()).flatten()
                 : values.to(at::kDouble);
}

// For each number, whether `after` is `before` as a floating type rounds it.
at::Tensor is_rounded(const at::Tensor& before, const at::Tensor& after, at::ScalarType type) {
  constexpr double kTwoRoundings = 1.01;  // casts to the narrow types go through float32
  return AT_DISPATCH_V2(c10::toRealValueType(type), "load", AT_WRAP([&] {
                          using Limits = std::numeric_limits<scalar_t>;
                          return at::isclose(after, before, std::ldexp(kTwoRoundings, -Limits::digits),
                                             static_cast<double>(Limits::min()), /*equal_nan=*/true);
                        }),
                        AT_EXPAND(AT_FLOATING_TYPES), AT_EXPAND(AT_FLOAT8_TYPES), at::kHalf, at::kBFloat16);
}

// Integers must stay exact, and other numbers may be rounded. Weights too small for a 16-bit or 8-bit type
// are noise, but a buffer or a single number that vanishes was a constant, such as an epsilon.
void check_cast(const Assignment& tensor) {
  const at::ScalarType from = tensor.saved.scalar_type();
  const at::ScalarType to = tensor.live.scalar_type();
  if (from == to) return;
  require(at::canCast(from, to), "tensor \"", tensor.name, "\" has the type ", type_name(from),
          " in the file and ", type_name(to), " in the model. Build the model as it was saved");
  const std::string remedy = concat("; give it the saved type, ", type_name(from), ", in the model");
  const bool integers = at::isIntegralType(from, /*includeBool=*/true);
  bool had_values = false;
  bool has_values = false;
  for (const at::Tensor& part : tensor.saved.to_dense().flatten().split(kComparedAtOnce)) {
    const at::Tensor cast = part.to(to);
    const at::Tensor before = real_numbers(part, cast.is_complex());
    const at::Tensor after = real_numbers(cast, cast.is_complex());
    const at::Tensor kept = integers ? before == after : is_rounded(before, after, to);
    if (!kept.all().item<bool>()) {
      const auto first = kept.to(at::kByte).argmin().item<int64_t>();
      const auto was = before[first].item<double>();
      const auto now = after[first].item<double>();
      refuse("tensor \"", tensor.name, "\" holds ", std::setprecision(15), was, ", which ",
             std::isinf(now) ? "is too large for " : "does not fit ", type_name(to), " and would become ",
             now, remedy);
    }
    // float64 itself rounds integers past 2^53.
    require(!integers || (cast.is_complex() ? at::real(cast) : cast).to(from).equal(part), "tensor \"",
            tensor.name, "\" holds integers that ", type_name(to), " would round", remedy);
    had_values = had_values || before.any().item<bool>();
    has_values = has_values || after.any().item<bool>();
  }
  const bool may_vanish = tensor.learned && tensor.live.numel() > 1 && at::elementSize(to) <= 2;
  require(may_vanish || has_values || !had_values, "tensor \"", tensor.name, "\" is too small for ",
          type_name(to), " and would become all zeros", remedy);
}

// The bytes from a live tensor's first element to its last.
struct Extent {
  const Assignment* tensor;
  uintptr_t begin;
  uintptr_t end;
};

// By their first bytes. Leaves out tensors whose memory is not plainly strided.
std::vector<Extent> extents_of(const std::vector<Assignment>& assignments) {
  std::vector<Extent> extents;
  for (const Assignment& tensor : assignments) {
    const at::Tensor& live = tensor.live;
    if (live.layout() != at::kStrided || live.is_quantized() || live.numel() == 0 || !live.has_storage() ||
        live.key_set().has(c10::DispatchKey::Python)) {
      continue;
    }
    const auto begin = reinterpret_cast<uintptr_t>(live.const_data_ptr());
    extents.push_back(
        {&tensor, begin,
         begin + at::detail::computeStorageNbytes(live.sizes(), live.strides(), live.element_size())});
  }
  std::ranges::stable_sort(extents, {}, &Extent::begin);
  return extents;
}

// Rehearses both copies in spare memory, which is right for any two views: equal, transposed or interleaved.
bool survives(const Extent& first, const Extent& second) {
  const auto bytes = static_cast<int64_t>(std::max(first.end, second.end) - first.begin);
  const at::Tensor memory = at::empty({bytes}, at::kByte);
  const auto copy = [&](const Extent& extent) {
    const at::Tensor& live = extent.tensor->live;
    return at::from_blob(memory.mutable_data_ptr<uint8_t>() + (extent.begin - first.begin), live.sizes(),
                         live.strides(), live.scalar_type())
        .copy_(extent.tensor->saved.to_dense());
  };
  const at::Tensor found = copy(first);
  const at::Tensor expected = found.clone();
  copy(second);
  // Only NaN differs from itself; isnan lacks some types.
  return ((found == expected) | (found.ne(found) & expected.ne(expected))).all().item<bool>();
}

void check_ties(const std::vector<Assignment>& assignments) {
  const std::vector<Extent> extents = extents_of(assignments);
  for (auto first = extents.begin(); first != extents.end(); ++first) {
    for (auto second = first + 1; second != extents.end() && second->begin < first->end; ++second) {
      const at::Tensor& one = first->tensor->live;
      const at::Tensor& other = second->tensor->live;
      if (one.device() != other.device()) continue;
      require(survives(*first, *second), "tensors \"", first->tensor->name, "\" and \"", second->tensor->name,
              "\" are tied in the model and differ in the file. Build the model as it was saved, without the "
              "tie");
      // The same view stands in for this one from here on.
      if (first->begin == second->begin && one.dtype() == other.dtype() && one.sizes() == other.sizes() &&
          one.strides() == other.strides()) {
        break;
      }
    }
  }
}

// The refusal, or an empty string.
std::string load_problem(const std::vector<std::string>& names, at::TensorList saved, at::TensorList live,
                         const c10::List<bool>& learned) try {
  std::vector<Assignment> assignments;
  for (size_t i = 0; i < names.size(); ++i)
    assignments.push_back({names[i], saved.at(i), live.at(i), learned.get(i)});
  check_values(assignments);
  return "";
} catch (const std::invalid_argument& error) {
  return error.what();
}

}  // namespace

void check_values(const std::vector<Assignment>& assignments) {
  const at::NoGradGuard no_grad;
  for (const Assignment& tensor : assignments) {
    require(!tensor.saved.is_meta(), "tensor \"", tensor.name,
            "\" was saved from the meta device and has no values; save a model that has memory");
    check_cast(tensor);
  }
  check_ties(assignments);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("_load_problem(str[] names, Tensor[] saved, Tensor[] live, bool[] learned) -> str",
              load_problem);
}

}  // namespace discosphere::detail
