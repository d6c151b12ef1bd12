#include <discosphere/distributed/call.h>

#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/bridge/masks.h>

#include <ATen/autocast_mode.h>

namespace discosphere::detail {
namespace {

const char* gradient_note(const at::Tensor& tensor) {
  return at::GradMode::is_enabled() && tensor.requires_grad() ? ", needing a gradient" : "";
}

}  // namespace

CallNotes::CallNotes(const SplitCall& call, const at::Tensor& input)
    : call_(call), facts_(call.split->options) {
  TORCH_CHECK(input.defined() && (input.is_cpu() || input.is_cuda()),
              "the input is not on a CPU or a CUDA device; move it to one");
  device_ = input.device();
  note("autocast",
       autocasts(input) ? c10::toString(at::autocast::get_autocast_dtype(device_.type())) : "off");
}

void CallNotes::note_parameter(const std::string& name, const OptionalTensor& parameter) {
  if (!present(parameter)) return;
  check_plain_autograd(*parameter);
  note(name, concat(parameter->scalar_type(), parameter->sizes(), gradient_note(*parameter)));
}

void CallNotes::note_values(const std::string& name, const at::Tensor& tensor) {
  if (!compares() || tensor.is_meta()) return;
  const at::Tensor values = tensor.detach().to(at::kCPU, at::kDouble).contiguous();
  for (int64_t i = 0; i < values.numel(); ++i)
    note(values.numel() == 1 ? name : concat(name, '[', i, ']'), values.const_data_ptr<double>()[i]);
}

void CallNotes::note_block(const std::string& name, const at::Tensor& block, Side side) {
  check_plain_autograd(block);
  const std::vector<int64_t> shape = call_.split->block_shape(side == Side::Output);
  if (block.dim() < 2 || block.sizes().slice(2) != at::IntArrayRef(shape)) {
    const bool alone = call_.mesh.polar.size() * call_.mesh.azimuth.size() == 1;
    problem_ = concat(
        name, " has shape ", block.sizes(), "; expected this rank's block, (batch, channels, ",
        c10::Join(", ", shape), ')',
        alone ? ". The layer was built without groups: in Python, call discosphere.distributed.init first"
              : "");
  }
  note(name, concat(block.scalar_type(), " with batch and channels ",
                    block.sizes().slice(0, std::min<int64_t>(block.dim(), 2)), gradient_note(block)));
}

void CallNotes::note_mask(const OptionalTensor& mask, const at::Tensor& block, bool of_keys) {
  if (!present(mask)) return;
  note("a mask", "given");  // sorts first, so that an error names it and not what follows from it
  check_plain_autograd(*mask);
  try {
    if (of_keys) {
      checked_key_mask(*mask, block);
    } else {
      check_mask(*mask, block);
    }
  } catch (const c10::Error& error) {
    if (problem_.empty()) problem_ = error.what_without_backtrace();
  }
}

void CallNotes::compare() const {
  if (compares()) check_agreement(facts_, problem_, call_.mesh, device_);
  TORCH_CHECK(problem_.empty(), problem_);
}

}  // namespace discosphere::detail
