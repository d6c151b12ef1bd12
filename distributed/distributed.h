// Layers whose sphere is split across processes. docs/distributed.md has the contract.
//
// Options describe the whole grids. Each rank passes and gets its own block, (batch, channels, its rings, its
// longitudes) or (batch, channels, its points), and all ranks call the same layers in the same order.
// Parameters are replicated. A mask broadcasts to the rank's block, and all ranks pass one or none.
#pragma once

#include <discosphere/attention/attention.h>
#include <discosphere/disco/conv.h>
#include <discosphere/distributed/mesh.h>
#include <discosphere/fields/fill.h>
#include <discosphere/resample/resample.h>

namespace discosphere {
namespace detail {

struct Split;
struct SplitCall;

// What the split modules share.
class MeshLayer {
 protected:
  explicit MeshLayer(distributed::Mesh mesh) : mesh_(std::move(mesh)) {}
  void hold_split(const Plan& whole);
  at::Tensor run(const std::function<at::Tensor(const SplitCall&)>& layer);
  void print_split(std::ostream& stream) const;

 private:
  distributed::Mesh mesh_;
  std::shared_ptr<const Split> split_;
  bool called_ = false;
};

class SplitConvCore : public DiscoConvCore, protected MeshLayer {
 protected:
  SplitConvCore(DiscoConvOptions options, bool transposed, distributed::Mesh mesh)
      : DiscoConvCore(std::move(options), transposed), MeshLayer(std::move(mesh)) {}
  void build_table() override;
  at::Tensor forward_block(const at::Tensor& input, const at::Tensor& mask);
};

}  // namespace detail

namespace distributed {

// How many rings or longitudes each rank gets: the first `size % parts` get one more.
std::vector<int64_t> compute_split_shapes(int64_t size, int64_t parts);

// Sums the gradients of replicated parameters over both groups, in place. Layers do not.
void sum_gradients(const std::vector<at::Tensor>& parameters, const Mesh& mesh);

class DiscoConvImpl : public detail::SavedModule<DiscoConvImpl>, public detail::SplitConvCore {
 public:
  DiscoConvImpl(DiscoConvOptions options, Mesh mesh);
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {}) {
    return forward_block(input, mask);
  }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})
};
TORCH_MODULE(DiscoConv);

class DiscoConvTransposeImpl : public detail::SavedModule<DiscoConvTransposeImpl>,
                               public detail::SplitConvCore {
 public:
  DiscoConvTransposeImpl(DiscoConvOptions options, Mesh mesh);
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {}) {
    return forward_block(input, mask);
  }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})
};
TORCH_MODULE(DiscoConvTranspose);

class NeighborhoodAttentionImpl : public detail::SavedModule<NeighborhoodAttentionImpl>,
                                  public detail::AttentionCore,
                                  private detail::MeshLayer {
 public:
  NeighborhoodAttentionImpl(AttentionOptions options, Mesh mesh);
  // A missing key or value is the query.
  at::Tensor forward(const at::Tensor& query, const at::Tensor& key = {}, const at::Tensor& value = {},
                     const at::Tensor& mask = {});
  double cutoff() const { return resolved_cutoff(); }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())}, {2, torch::nn::AnyValue(at::Tensor())},
                           {3, torch::nn::AnyValue(at::Tensor())})

 private:
  void hold_tables();
  void switch_to(const std::shared_ptr<const detail::Plan>& plan) override;
};
TORCH_MODULE(NeighborhoodAttention);

class ResampleImpl : public detail::SavedModule<ResampleImpl>,
                     public detail::SavedLayer,
                     private detail::MeshLayer {
 public:
  ResampleImpl(ResampleOptions options, Mesh mesh);
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {});
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  ResampleOptions options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})

 private:
  void hold_tables();
  detail::LayerDescription description() const override { return {plan_}; }

  detail::FixedOptions<ResampleOptions> fixed_;
  std::shared_ptr<const detail::Plan> plan_;
};
TORCH_MODULE(Resample);

class FillImpl : public detail::SavedModule<FillImpl>, public detail::SavedLayer, private detail::MeshLayer {
 public:
  FillImpl(FillOptions options, Mesh mesh);
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask);
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  FillOptions options;

 private:
  detail::LayerDescription description() const override { return {plan_}; }

  detail::FixedOptions<FillOptions> fixed_;
  std::shared_ptr<const detail::Plan> plan_;
};
TORCH_MODULE(Fill);

}  // namespace distributed
}  // namespace discosphere
