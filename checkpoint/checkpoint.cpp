#include <discosphere/checkpoint/checkpoint.h>

#include <discosphere/bridge/saved_layer.h>
#include <discosphere/checkpoint/atomic_file.h>
#include <discosphere/checkpoint/load_checks.h>
#include <discosphere/checkpoint/migration.h>
#include <discosphere/checkpoint/model_file.h>
#include <discosphere/checkpoint/values.h>
#include <discosphere/support/names.h>

#include <functional>
#include <set>

namespace discosphere {
namespace detail {
namespace {

constexpr std::array<Named<at::ScalarType>, 19> kTypes{{{"BOOL", at::kBool},
                                                        {"U8", at::kByte},
                                                        {"I8", at::kChar},
                                                        {"F8_E4M3", at::kFloat8_e4m3fn},
                                                        {"F8_E5M2", at::kFloat8_e5m2},
                                                        {"F8_E4M3FNUZ", at::kFloat8_e4m3fnuz},
                                                        {"F8_E5M2FNUZ", at::kFloat8_e5m2fnuz},
                                                        {"F8_E8M0", at::kFloat8_e8m0fnu},
                                                        {"U16", at::kUInt16},
                                                        {"I16", at::kShort},
                                                        {"F16", at::kHalf},
                                                        {"BF16", at::kBFloat16},
                                                        {"U32", at::kUInt32},
                                                        {"I32", at::kInt},
                                                        {"F32", at::kFloat},
                                                        {"U64", at::kUInt64},
                                                        {"I64", at::kLong},
                                                        {"F64", at::kDouble},
                                                        {"C64", at::kComplexFloat}}};

// A model's tensors and spherical layers, under the names that Python would give them.
template <class Layer>
struct Parts {
  std::map<std::string, at::Tensor> tensors;
  std::set<std::string> learned;
  std::map<std::string, Layer*> layers;

  template <class Module>
  explicit Parts(Module& model) {
    for (const auto& named : {model.named_parameters(), model.named_buffers()}) {
      for (const auto& item : named) {
        if (!item.value().defined()) continue;
        require(!item.value().is_meta(), "tensor \"", item.key(),
                "\" is on the meta device; give the model memory first");
        tensors[item.key()] = item.value();
      }
    }
    for (const auto& item : model.named_parameters()) learned.insert(item.key());
    if (auto* layer = dynamic_cast<Layer*>(&model)) layers[""] = layer;
    for (const auto& item : model.named_modules("", /*include_self=*/false)) {
      if (auto* layer = dynamic_cast<Layer*>(item.value().get())) layers[item.key()] = layer;
    }
  }

  LayerDescriptions descriptions() const {
    LayerDescriptions all;
    for (const auto& [name, layer] : layers) all[name] = layer->description();
    return all;
  }
};

// Takes every step, or else undoes those that it began.
class Transaction {
 public:
  void run(const std::function<void()>& step, std::function<void()> undo) {
    undos_.push_back(std::move(undo));
    try {
      step();
    } catch (...) {
      for (; !undos_.empty(); undos_.pop_back()) {
        try {
          undos_.back()();
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it fails as its step did
        }
      }
      throw;
    }
  }

 private:
  std::vector<std::function<void()>> undos_;
};

void load_parts(const Parts<SavedLayer>& parts, const ModelFile& file, std::optional<Convention> convention) {
  Shapes shapes;
  for (const auto& [name, tensor] : parts.tensors) shapes[name] = tensor.sizes().vec();
  const LayerDescriptions layers = parts.descriptions();
  const LoadSteps steps = prepare_load(file.contents(), shapes, layers, convention);
  std::vector<Assignment> assignments;
  for (const auto& [name, source] : steps.sources) {
    const TensorEntry& entry = file.entry(source);
    const at::Tensor saved = at::empty(entry.shape, value_named(kTypes, "tensor type", entry.type));
    file.read(source, saved.mutable_data_ptr());
    assignments.push_back({name, saved, parts.tensors.at(name), parts.learned.contains(name)});
  }
  check_values(assignments);

  const at::NoGradGuard no_grad;
  Transaction transaction;
  for (Assignment& tensor : assignments) {
    const at::Tensor before =
        tensor.live.to(at::kCPU, tensor.live.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    transaction.run([&] { tensor.live.copy_(tensor.saved); },
                    [live = tensor.live, before] { live.copy_(before); });
    tensor.saved.reset();  // makes room for the next backup
  }
  for (const auto& entry : steps.plans) {
    SavedLayer* layer = parts.layers.at(entry.first);
    transaction.run([&] { layer->switch_to(entry.second); },
                    [layer, before = layers.at(entry.first).plan] { layer->switch_to(before); });
  }
}

}  // namespace

}  // namespace detail

void save(const torch::nn::Module& model, const std::filesystem::path& path) {
  detail::Parts<const detail::SavedLayer> parts(model);
  detail::TensorForms forms;
  for (auto& [name, tensor] : parts.tensors) {
    const auto* type =
        std::ranges::find(detail::kTypes, tensor.scalar_type(), &detail::Named<at::ScalarType>::value);
    detail::require(type != detail::kTypes.end() && tensor.layout() == at::kStrided, "tensor \"", name,
                    "\" is ", tensor.toString(),
                    ", which safetensors cannot hold; make it dense, and of another type");
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
    forms[name] = {std::string(type->name), tensor.sizes().vec()};
  }
  const auto bytes_of = [&](const std::string& name) {
    const at::Tensor& tensor = parts.tensors.at(name);
    return std::string_view(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  };
  write_model(path, forms, bytes_of, parts.descriptions());
}

void load(torch::nn::Module& model, const std::filesystem::path& path, std::optional<Convention> convention) {
  detail::check_path(path);
  try {
    load_parts(detail::Parts<detail::SavedLayer>(model), detail::ModelFile(path), convention);
  } catch (const std::invalid_argument& error) {
    detail::refuse("cannot load ", path, ": ", error.what());
  }
}

std::vector<std::string> migrate(torch::nn::Module& model, std::optional<Convention> convention,
                                 std::optional<ZeroSupport> zero_support) {
  const detail::Parts<detail::SavedLayer> parts(model);
  const at::NoGradGuard no_grad;
  std::vector<std::string> obstacles;
  std::set<const detail::SavedLayer*> seen;
  for (const auto& [name, layer] : parts.layers) {
    if (!seen.insert(layer).second) continue;
    const at::Tensor parameter = layer->rescaled_parameter();
    // A layer that stands under several names brings its parameters along each time.
    const auto uses = std::ranges::count_if(parts.tensors, [&](const auto& entry) {
      return parameter.defined() && entry.second.is_alias_of(parameter);
    });
    const auto names =
        std::ranges::count(parts.layers, layer, [](const auto& entry) { return entry.second; });
    const detail::Migration migration =
        prepare_migration(name, layer->description(), convention, zero_support, uses <= names);
    if (!migration.obstacle.empty()) obstacles.push_back(migration.obstacle);
    if (!migration.plan) continue;
    if (parameter.defined()) parameter.copy_(parameter.cpu() * at::tensor(migration.factors, at::kDouble));
    layer->switch_to(migration.plan);
  }
  return obstacles;
}

}  // namespace discosphere
