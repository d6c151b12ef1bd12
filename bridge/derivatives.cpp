#include <discosphere/bridge/derivatives.h>

#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>

#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <algorithm>

namespace discosphere::detail {
namespace {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

constexpr uint64_t kForwardLevel = 0;  // the only one: torch.func nests by wrapping tensors

// A step's backward pass, apart from the tensors that it reads.
struct Derivative {
  BackwardRule rule;
  std::vector<std::vector<c10::SymInt>> strides;  // for each input

  Tensors operator()(const Backward& call) const {
    Tensors results(call.wanted.size());
    if (std::ranges::none_of(call.grads, &at::Tensor::defined)) return results;
    // Going backward inside an autocast region must not change the types that the forward pass chose.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Tensors grads = rule(call);
    for (size_t i = 0; i < results.size(); ++i) {
      const at::Tensor grad = std::move(grads.at(i));
      if (call.wanted[i] && grad.defined()) results[i] = with_strides(grad, strides[i]);
    }
    return results;
  }
};

class StepNode : public autograd::Node {
 public:
  StepNode(const Step& step, BackwardRule rule)
      : Node(autograd::collect_next_edges(step.inputs)),
        name_(step.name),
        constants_(step.constants),
        derivative_{std::move(rule), {}} {
    for (const at::Tensor& input : step.inputs)
      derivative_.strides.push_back(needs_gradient(input) ? dense_strides(input)
                                                          : std::vector<c10::SymInt>());
    for (const at::Tensor& tensor : step.saved) saved_.emplace_back(tensor, /*is_output=*/false);
  }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (autograd::SavedVariable& tensor : saved_) tensor.reset_data();
  }

  void compiled_args(compiled::CompiledNodeArgs& key) const override {
    key.collect(name());
    for (const c10::IValue& constant : constants_) key.collect(c10::str(constant));
    for (const auto& strides : derivative_.strides) key.collect(c10::str(c10::SymIntArrayRef(strides)));
    key.collect(saved_, /*is_output=*/false);
  }

  // Compiled autograd calls the derivative as it is, between the graphs that it compiles.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
    swap.before(saved_);
    compiled::PackedArgs packed;
    packed.pack(unpacked());
    packed.pack(wanted());
    const auto call = [derivative = derivative_](const Tensors& given,
                                                 const std::vector<c10::IValue>& values) {
      compiled::PackedArgs arguments(values);
      return derivative({given, arguments.unpack<Tensors>(), arguments.unpack<std::vector<bool>>()});
    };
    std::vector<at::TypePtr> types;
    for (const c10::IValue& value : packed.vec()) types.push_back(value.type());
    using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function = compiler->bind_function(swap.get_py_compiler(), name(), call, types,
                                                         /*is_custom_function=*/true, /*is_traceable=*/false);
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", function, grads, packed.vec(),
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    swap.after(saved_);
    return results;
  }

 protected:
  Tensors apply(Tensors&& grads) override {
    const std::scoped_lock lock(mutex_);
    return derivative_({std::move(grads), unpacked(), wanted()});
  }

 private:
  Tensors unpacked() const {
    Tensors tensors;
    for (const autograd::SavedVariable& tensor : saved_) tensors.push_back(tensor.unpack());
    return tensors;
  }

  std::vector<bool> wanted() const {
    std::vector<bool> flags(num_outputs());
    for (size_t i = 0; i < flags.size(); ++i) flags[i] = task_should_compute_output(i);
    return flags;
  }

  const char* name_;
  std::vector<c10::IValue> constants_;
  Derivative derivative_;
  std::vector<autograd::SavedVariable> saved_;
};

// LibTorch 2.11 holds nodes by shared_ptr. Later releases count references in the node, and announce new
// ones.
template <class Concrete, class Pointer = decltype(autograd::Edge::function)>
void attach_node(const Step& step, BackwardRule rule) {
  Pointer node;
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    node = Pointer(new Concrete(step, std::move(rule)), [](auto* unused) { deleteNode(unused); });
  } else {
    node = c10::make_intrusive<Concrete>(step, std::move(rule));
  }
  autograd::set_history(step.outputs, node);
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

}  // namespace

at::Tensor sum_of(const at::Tensor& first, const at::Tensor& second) {
  if (!first.defined() || !second.defined()) return first.defined() ? first : second;
  // A new field costs more in page faults than the sum. But vmap may map the second term alone.
  return is_mapped(second) || in_trace() ? first.add(second) : first.add_(second);
}

bool needs_gradient(at::TensorList inputs) {
  const auto is_recorded = [](const at::Tensor& input) { return input.defined() && input.requires_grad(); };
  return at::GradMode::is_enabled() && std::ranges::any_of(inputs, is_recorded);
}

void set_backward(const Step& step, BackwardRule rule) { attach_node<StepNode>(step, std::move(rule)); }

void adjust_gradient(const char* name, const Tensors& outputs, const BackwardRule& rule) {
  for (Tensors level = outputs; level.front().defined();) {
    if (needs_gradient(level.front())) set_backward({name, {level.front()}, level}, rule);
    for (at::Tensor& tensor : level) tensor = unwrapped_once(tensor);
  }
}

bool has_tangent(at::TensorList inputs) {
  return std::ranges::any_of(inputs, [](const at::Tensor& input) {
    return input.defined() && input._fw_grad(kForwardLevel).defined();
  });
}

Dual dual_of(const at::Tensor& input) {
  if (!has_tangent(input)) return {input, {}};
  return {input._fw_primal(kForwardLevel), input._fw_grad(kForwardLevel).to(input.scalar_type())};
}

void set_tangent(const at::Tensor& output, const at::Tensor& tangent) {
  if (tangent.defined()) output._set_fw_grad(tangent, kForwardLevel, /*is_inplace_op=*/false);
}

}  // namespace discosphere::detail
