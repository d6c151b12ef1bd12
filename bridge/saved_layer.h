// How the C++ modules take part in checkpoints.
#pragma once

#include <discosphere/bridge/layer_description.h>

#include <torch/nn/cloneable.h>

namespace discosphere::detail {

class SavedLayer {
 public:
  virtual ~SavedLayer() = default;

  virtual LayerDescription description() const = 0;
  // From now on the layer computes with this spec and, for a convolution, this table.
  virtual void switch_to(const std::string& /*spec*/, const std::shared_ptr<const Stencil>& /*stencil*/) {}
  // The parameter that a migration rescales, if there is one.
  virtual at::Tensor rescaled_parameter() const { return {}; }
};

void save_layer(const SavedLayer& layer, const torch::nn::Module& module,
                torch::serialize::OutputArchive& archive);
void load_layer(SavedLayer& layer, torch::nn::Module& module, torch::serialize::InputArchive& archive);

// Makes torch::save and torch::load keep and check a layer's record. `Derived` is also a SavedLayer.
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
