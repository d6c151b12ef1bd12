// Attention on the sphere, over a disk around each query or over all points, as modules and functions.
//
// Queries lie on the output grid, keys and values on the input grid. All have the shape
// (batch, channels, the grid's shape), with each head in a contiguous block of the channels. Outputs are in
// channels-last memory by default.
//
// A `mask` is boolean, true for the valid keys, and broadcasts to (batch, 1, the input grid's shape). Hidden
// keys and values are never read, and a query that is left with none gets 0 before the last projection.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/basis/grid.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/support/fixed_options.h>

#include <torch/arg.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/pimpl.h>

#include <memory>
#include <optional>

namespace discosphere {

struct AttentionOptions {
  AttentionOptions(int64_t in_channels, Grid in_grid, Grid out_grid)
      : in_channels_(in_channels), in_grid_(std::move(in_grid)), out_grid_(std::move(out_grid)) {}

  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(Grid, in_grid);
  TORCH_ARG(Grid, out_grid);
  TORCH_ARG(int64_t, num_heads) = 1;
  // The widths of queries and keys, and of values and the output. Both default to in_channels.
  TORCH_ARG(std::optional<int64_t>, k_channels);
  TORCH_ARG(std::optional<int64_t>, out_channels);
  // Multiplies the scores. By default one over the square root of a head's key width.
  TORCH_ARG(std::optional<double>, scale);
  // Makes the scale a parameter, which starts from the value above.
  TORCH_ARG(bool, learn_scale) = false;
  TORCH_ARG(bool, qk_norm) = false;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(Convention, convention) = kDefaultConvention;
  // Neighbourhood attention only: the disk's radius in radians, by default the coarser grid's ring spacing,
  // or if either is flat the node_spacing of the one with fewer points.
  TORCH_ARG(std::optional<double>, cutoff);
  // Global attention only: the probability of dropping each weight, in training.
  TORCH_ARG(double, dropout) = 0;
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the query's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

using NeighborhoodAttentionOptions = AttentionOptions;

// For the functional forms, which take queries, keys and values that are already projected.
struct AttentionFuncOptions {
  AttentionFuncOptions(Grid in_grid, Grid out_grid)
      : in_grid_(std::move(in_grid)), out_grid_(std::move(out_grid)) {}

  TORCH_ARG(Grid, in_grid);
  TORCH_ARG(Grid, out_grid);
  TORCH_ARG(int64_t, num_heads) = 1;
  TORCH_ARG(std::optional<double>, scale);
  TORCH_ARG(std::optional<double>, cutoff);
  // Always acts: pass 0 outside training.
  TORCH_ARG(double, dropout) = 0;
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the query's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

at::Tensor neighborhood_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                  const AttentionFuncOptions& options);
at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionFuncOptions& options);

at::Tensor masked_neighborhood_attention(const at::Tensor& query, const at::Tensor& key,
                                         const at::Tensor& value, const at::Tensor& mask,
                                         const AttentionFuncOptions& options);
at::Tensor masked_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const at::Tensor& mask, const AttentionFuncOptions& options);

namespace detail {

struct AttentionParameters;
struct AttentionSettings;
struct AttentionPlan;

// What the two modules share.
class AttentionCore : public SavedLayer {
 public:
  void reset_parameters() { initialize_parameters(); }

  AttentionOptions options;
  at::Tensor q_weights, k_weights, v_weights, proj_weights;
  // Each is undefined unless its option is on.
  at::Tensor q_bias, k_bias, v_bias, proj_bias;
  at::Tensor q_norm_weights, k_norm_weights;
  at::Tensor scale;

 protected:
  AttentionCore(AttentionOptions options, bool local) : options(std::move(options)), local_(local) {}
  void build(torch::nn::Module& module);
  at::Tensor attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                    const at::Tensor& mask, bool training) const;
  AttentionParameters parameter_set() const;
  AttentionSettings settings(bool training) const;
  void print_options(std::ostream& stream) const;
  void print_gpu_plan(std::ostream& stream) const;
  double resolved_cutoff() const;
  void switch_to(const std::shared_ptr<const Plan>& plan) override;

 private:
  LayerDescription description() const override;
  std::map<std::string, at::Tensor*> parameter_members() override;
  double initial_scale() const;

  FixedOptions<AttentionOptions> fixed_;
  bool local_;
  std::shared_ptr<const AttentionPlan> plan_;
};

}  // namespace detail

class NeighborhoodAttentionImpl : public detail::SavedModule<NeighborhoodAttentionImpl>,
                                  public detail::AttentionCore {
 public:
  explicit NeighborhoodAttentionImpl(AttentionOptions options);
  // A missing key or value is the query. If the key is missing, the mask hides the query too.
  at::Tensor forward(const at::Tensor& query, const at::Tensor& key = {}, const at::Tensor& value = {},
                     const at::Tensor& mask = {}) {
    return attend(query, key, value, mask, is_training());
  }
  // The cutoff in use, also where the options leave it to the default.
  double cutoff() const { return resolved_cutoff(); }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())}, {2, torch::nn::AnyValue(at::Tensor())},
                           {3, torch::nn::AnyValue(at::Tensor())})
};
TORCH_MODULE(NeighborhoodAttention);

class AttentionImpl : public detail::SavedModule<AttentionImpl>, public detail::AttentionCore {
 public:
  explicit AttentionImpl(AttentionOptions options);
  // A missing key or value is the query. If the key is missing, the mask hides the query too.
  at::Tensor forward(const at::Tensor& query, const at::Tensor& key = {}, const at::Tensor& value = {},
                     const at::Tensor& mask = {}) {
    return attend(query, key, value, mask, is_training());
  }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())}, {2, torch::nn::AnyValue(at::Tensor())},
                           {3, torch::nn::AnyValue(at::Tensor())})
};
TORCH_MODULE(Attention);

}  // namespace discosphere
