#include <discosphere/distributed/layers.h>

#include <discosphere/disco/operators.h>
#include <discosphere/distributed/agreement.h>
#include <discosphere/distributed/overlapped_conv.h>
#include <discosphere/resample/operators.h>
#include <discosphere/runtime/require.h>

#include <ATen/autocast_mode.h>

#include <iomanip>

namespace discosphere::detail {
namespace {

bool autocasts(const at::Tensor& tensor) { return at::autocast::is_autocast_enabled(tensor.device().type()); }

// What the ranks of one call must have in common, and what is wrong with this rank's blocks.
class CallNotes {
 public:
  CallNotes(const SplitCall& call, const at::Tensor& first) : call_(call), facts_(call.split->options) {
    TORCH_CHECK(first.defined() && (first.is_cpu() || first.is_cuda()),
                "the input is not on a CPU or a CUDA device; move it to one");
    device_ = first.device();
    note("autocast",
         autocasts(first) ? c10::toString(at::autocast::get_autocast_dtype(device_.type())) : "off");
  }

  template <class Value>
  void note(const std::string& name, const Value& value) {
    facts_[name] = concat(std::setprecision(12), value);
  }

  void note_parameter(const std::string& name, const OptionalTensor& parameter) {
    if (present(parameter))
      note(name, concat(parameter->scalar_type(), parameter->sizes(), gradient_note(*parameter)));
  }

  void note_block(const std::string& name, const at::Tensor& block, const Patch& patch) {
    const int64_t rings = patch.rings.size();
    const int64_t longitudes = patch.longitudes.size();
    if (block.dim() != 4 || block.size(2) != rings || block.size(3) != longitudes) {
      problem_ = concat(name, " has shape ", block.sizes(),
                        "; expected this rank's block, (batch, channels, ", rings, ", ", longitudes, ')');
    }
    note(name, concat(block.scalar_type(), " with batch and channels ",
                      block.sizes().slice(0, std::min<int64_t>(block.dim(), 2)), gradient_note(block)));
  }

  void compare() const {
    if (call_.first || device_.is_cpu()) check_agreement(facts_, problem_, call_.mesh, device_);
    TORCH_CHECK(problem_.empty(), problem_);
  }

 private:
  static const char* gradient_note(const at::Tensor& tensor) {
    return at::GradMode::is_enabled() && tensor.requires_grad() ? ", needing a gradient" : "";
  }

  const SplitCall& call_;
  Facts facts_;
  std::string problem_;
  c10::Device device_ = at::kCPU;
};

// An idle rank takes the same steps as the others, so that their backward passes and recomputations meet.
at::Tensor as_band(const at::Tensor& dealt, Range rings, const Layout& layout) {
  return layout.idle ? dealt.reshape({0, dealt.size(1), rings.size(), dealt.size(3)}) : dealt;
}

at::Tensor input_band(const at::Tensor& block, const SplitCall& call) {
  const Layout& layout = call.split->layout;
  const at::Tensor with_halo = regroup(block, call.mesh.polar, layout.halo);
  return as_band(regroup(with_halo, call.mesh.azimuth, layout.deal_input), layout.window.in, layout);
}

at::Tensor output_band(const at::Tensor& block, const SplitCall& call) {
  const Layout& layout = call.split->layout;
  return as_band(regroup(block, call.mesh.azimuth, layout.deal_output.reversed()), layout.window.out, layout);
}

at::Tensor output_block(const at::Tensor& band, int64_t batch, const SplitCall& call) {
  const Layout& layout = call.split->layout;
  return regroup(layout.idle ? band.reshape({batch, band.size(1), 0, band.size(3)}) : band, call.mesh.azimuth,
                 layout.deal_output);
}

}  // namespace

at::Tensor split_conv(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                      const SplitConvSettings& settings, const SplitCall& call) {
  CallNotes notes(call, input);
  notes.note_block("input", input, call.split->layout.in);
  notes.note_parameter("weight", weight);
  notes.note_parameter("bias", bias);
  notes.note("groups", settings.groups);
  notes.compare();

  // Cast first, so that the narrower type travels.
  const bool casts = autocasts(input);
  const at::Tensor field = casts ? autocast(input) : input;
  const at::Tensor filter = casts ? autocast(weight) : weight;
  const OptionalTensor offset = casts ? autocast(bias) : bias;
  if (!call.split->overlapped.empty()) return overlapped_conv(field, filter, offset, settings, call);
  const at::Tensor band = conv_operator(input_band(field, call), filter, offset, call.split->spec,
                                        settings.table, settings.groups, settings.algorithm);
  return output_block(band, input.size(0), call);
}

// Inputs travel, and the halo is projected again on each rank that needs it: one field instead of two.
at::Tensor split_attention(const Qkv& fields, const AttentionParameters& parameters, int64_t heads,
                           double scale, const SplitCall& call) {
  const auto& [query, key, value] = fields;
  CallNotes notes(call, query);
  notes.note_block("value (by default the query)", value, call.split->layout.in);
  notes.note_block("key (by default the query)", key, call.split->layout.in);
  notes.note_block("query", query, call.split->layout.out);
  notes.note("the value", value.is_same(key) ? "the key" : "not the key");
  notes.note("num_heads", heads);
  notes.note("scale", scale);
  for (size_t i = 0; i < 4; ++i) {
    const std::string name = std::array{"q", "k", "v", "proj"}[i];
    notes.note_parameter(name + "_weights", parameters.weights[i]);
    notes.note_parameter(name + "_bias", parameters.biases[i]);
  }
  notes.note_parameter("q_norm_weights", parameters.query_gain);
  notes.note_parameter("the learned scale", parameters.learned_scale);
  notes.compare();
  if (present(parameters.learned_scale)) {
    const at::Tensor& learned = *parameters.learned_scale;
    TORCH_CHECK(learned.dim() == 0 || learned.numel() == learned.size(-1), "scale has shape ",
                learned.sizes(), "; a split layer takes one number, or one per channel");
  }

  const at::Tensor queries = output_band(query, call);
  const at::Tensor keys = input_band(key, call);
  const at::Tensor values = value.is_same(key) ? keys : input_band(value, call);
  const at::Tensor band =
      attention_layer({queries, keys, values}, parameters,
                      {shared_neighborhood(call.split->spec), heads, scale, 0, std::nullopt});
  return output_block(band, query.size(0), call);
}

at::Tensor split_resample(const at::Tensor& input, const SplitCall& call) {
  CallNotes notes(call, input);
  notes.note_block("input", input, call.split->layout.in);
  notes.compare();
  return output_block(resample_layer(input_band(input, call), call.split->spec), input.size(0), call);
}

void sum_gradients_over(at::TensorList parameters, const Mesh& mesh) {
  if (parameters.empty()) return;
  const at::NoGradGuard no_grad;
  Facts facts;
  std::map<std::pair<at::ScalarType, c10::DeviceType>, std::vector<at::Tensor>> buckets;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& grad = parameters[i].grad();
    if (!grad.defined()) continue;
    TORCH_CHECK(grad.layout() == at::kStrided, "the gradient of parameter ", i, " has layout ", grad.layout(),
                "; expected a dense one");
    facts[concat("the gradient of parameter ", i)] = concat(grad.scalar_type(), grad.sizes());
    const at::Tensor real = grad.is_complex() ? at::view_as_real(grad) : grad;
    buckets[{sum_type(real.scalar_type()), real.device().type()}].push_back(real);
  }
  if (parameters[0].is_cpu()) check_agreement(facts, "", mesh, at::kCPU);

  for (const auto& [kind, grads] : buckets) {
    std::vector<at::Tensor> flat;
    for (const at::Tensor& grad : grads) flat.push_back(grad.flatten().to(kind.first));
    std::vector<at::Tensor> sums{at::cat(flat)};
    for (const Group& group : {mesh.polar, mesh.azimuth}) {
      if (group.size() > 1) wait_for(group.backend(kind.second)->allreduce(sums));
    }
    int64_t offset = 0;
    for (const at::Tensor& grad : grads) {
      grad.copy_(sums[0].narrow(0, offset, grad.numel()).view(grad.sizes()));
      offset += grad.numel();
    }
  }
}

}  // namespace discosphere::detail
