// What the C++ modules share: parameters from their description, and their part in saved models.
#pragma once

#include <discosphere/bridge/layer_description.h>

#include <torch/nn/cloneable.h>

namespace discosphere::detail {

class SavedLayer {
 public:
  virtual ~SavedLayer() = default;

  virtual LayerDescription description() const = 0;
  // From now on the layer computes with this plan, which is of its own kind.
  virtual void switch_to(const std::shared_ptr<const Plan>& /*plan*/) {}
  // Undefined if there is none.
  at::Tensor rescaled_parameter();

 protected:
  // Where the layer keeps each parameter of its description.
  virtual std::map<std::string, at::Tensor*> parameter_members() { return {}; }
  void add_parameters(torch::nn::Module& module);
  void initialize_parameters();
};

void save_layer(const SavedLayer& layer, const torch::nn::Module& module,
                torch::serialize::OutputArchive& archive);
void load_layer(SavedLayer& layer, torch::nn::Module& module, torch::serialize::InputArchive& archive);

// Makes torch::save and torch::load keep and check a layer's record, and its parameters' types. `Derived` is
// also a SavedLayer.
template <class Derived>
class SavedModule : public torch::nn::Cloneable<Derived> {
 public:
  void save(torch::serialize::OutputArchive& archive) const override {
    save_layer(static_cast<const Derived&>(*this), *this, archive);
  }
  void load(torch::serialize::InputArchive& archive) override {
    load_layer(static_cast<Derived&>(*this), *this, archive);
  }

 private:
  friend Derived;
  SavedModule() = default;
};

}  // namespace discosphere::detail
