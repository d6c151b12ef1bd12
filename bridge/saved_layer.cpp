#include <discosphere/bridge/saved_layer.h>

#include <discosphere/basis/plan.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/support/require.h>

namespace discosphere::detail {
namespace {

constexpr const char* kRecordKey = "discosphere_record";
constexpr const char* kTableKey = "discosphere_table";

// On one device, LibTorch points a parameter at the saved memory and keeps the parameter's type, so the bytes
// of another type would be misread. From another device the parameter takes the saved type too.
void check_parameter_types(const torch::nn::Module& module, torch::serialize::InputArchive& archive) {
  for (const auto& parameter : module.named_parameters(/*recurse=*/false)) {
    const at::Tensor& live = parameter.value();
    at::Tensor saved;
    if (!archive.try_read(parameter.key(), saved) || saved.device() != live.device()) continue;
    require(saved.scalar_type() == live.scalar_type(), "parameter \"", parameter.key(), "\" of ",
            module.name(), " has the type ", c10::getDtypeNames(saved.scalar_type()).first,
            " in the archive and ", c10::getDtypeNames(live.scalar_type()).first,
            " in the model, and torch::load does not cast. Give the model the saved type first, or use "
            "discosphere::save and discosphere::load");
  }
}

}  // namespace

at::Tensor SavedLayer::rescaled_parameter() {
  const std::string name = description().rescaled;
  return name.empty() ? at::Tensor() : *parameter_members().at(name);
}

void SavedLayer::add_parameters(torch::nn::Module& module) {
  const auto members = parameter_members();
  for (const auto& member : members) member.second->reset();
  for (const ParameterSpec& parameter : description().parameters) {
    if (parameter.present)
      *members.at(parameter.name) = module.register_parameter(parameter.name, torch::empty(parameter.shape));
  }
  initialize_parameters();
}

void SavedLayer::initialize_parameters() {
  const auto members = parameter_members();
  const std::vector<ParameterSpec> parameters = description().parameters;
  const at::NoGradGuard no_grad;
  const NoFork no_fork;  // LibTorch locks its generator to draw
  for (const ParameterSpec& parameter : parameters) {
    const at::Tensor& tensor = *members.at(parameter.name);
    if (!tensor.defined() || parameter.values.empty()) continue;
    const double value = parameter.values.front();
    if (parameter.start == ParameterSpec::Start::Given) tensor.fill_(value);
    if (parameter.start == ParameterSpec::Start::Normal) tensor.normal_(0, value);
    if (parameter.start == ParameterSpec::Start::Uniform) tensor.uniform_(-value, value);
  }
}

void save_layer(const SavedLayer& layer, const torch::nn::Module& module,
                torch::serialize::OutputArchive& archive) {
  const LayerDescription description = layer.description();
  const std::span<const double> table = description.plan->stored_values();
  archive.write(kRecordKey, c10::IValue(record_of(description)));
  archive.write(kTableKey, at::tensor(at::ArrayRef<double>(table.data(), table.size()), at::kDouble),
                /*is_buffer=*/true);
  module.Module::save(archive);
}

void load_layer(SavedLayer& layer, torch::nn::Module& module, torch::serialize::InputArchive& archive) {
  c10::IValue record;
  at::Tensor table;
  require(archive.try_read(kRecordKey, record) && record.isString() &&
              archive.try_read(kTableKey, table, /*is_buffer=*/true),
          "the archive has no discosphere layer where the model has a ", module.name(),
          ". Build the model as it was saved");
  table = table.to(at::kCPU, at::kDouble).contiguous();
  const auto plan =
      check_against_record(module.name(), layer.description(), record.toStringRef(),
                           {table.const_data_ptr<double>(), static_cast<size_t>(table.numel())});
  check_parameter_types(module, archive);
  module.Module::load(archive);
  if (plan) layer.switch_to(plan);
}

}  // namespace discosphere::detail
