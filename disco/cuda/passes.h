// The passes of disco/pass.h on a GPU, and the ways to carry one out.
#pragma once

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/disco/cuda/mixer.h>
#include <discosphere/disco/cuda/planner.h>

namespace discosphere::detail::gpu {

// Fields are dense and channels last. All but the gradient have one type.
struct TensorPass {
  TensorPass(const ConvLayer& of_layer, bool is_adjoint, at::Tensor from)
      : layer(of_layer), adjoint(is_adjoint), source(std::move(from)) {}

  ConvLayer layer;
  bool adjoint;
  at::Tensor source;
  PassKernels kernels;

  // Either half may be undefined. Weight and gradient have the layer's shape in both directions. The gradient
  // has the type of the sums, and is added to.
  at::Tensor target;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor layer_input;
  at::Tensor gradient;

  Side target_side() const { return side_of_target(adjoint); }
  const RingSplit& target_rings() const { return adjoint ? layer.schedule.adjoint : layer.schedule.forward; }
  const at::Tensor& parameters() const { return weight.defined() ? weight : gradient; }

  at::Tensor seen_from(Side mixing_side, const at::Tensor& tensor) const {
    return mixer_view(tensor, layer.groups, mixing_side);
  }

  WeightStrides strides_of(const at::Tensor& tensor) const {
    const at::Tensor grouped = seen_from(target_side(), tensor);
    return {grouped.stride(0), grouped.stride(1), grouped.stride(2), grouped.stride(3)};
  }

  MixerShape shape_from(Side mixing_side, int64_t functions) const {
    const int64_t outputs = parameters().size(0) / layer.groups;
    const int64_t inputs = parameters().size(1);
    return mixing_side == Side::Output ? MixerShape{layer.groups, outputs, inputs, functions}
                                       : MixerShape{layer.groups, inputs, outputs, functions};
  }
};

// The whole pass, by the layer's schedule and with its kernels.
void execute(const Call& call, const TensorPass& pass);

// The schedule's direct rings: gathers the source around each target point, then mixes.
void convolve_gathering(const Call& call, const TensorPass& pass);

// The same rings of an adjoint pass, mixing on the output grid: spreads the source there and scatters it with
// atomics. It zeroes the target's other rings.
void convolve_scattering(const Call& call, const TensorPass& pass);

// The same rings, by DirectForm::Fused and Folded.
void convolve_fused(const Call& call, const TensorPass& pass);
void convolve_folded(const Call& call, const TensorPass& pass);

// The schedule's spectral rings.
void convolve_spectrally(const Call& call, const TensorPass& pass);

// Completes those rings with the terms of the bad values that the FFTs have marked.
void add_bad_terms(const Call& call, const TensorPass& pass, const MarkedField& source,
                   const MarkedField& layer_input);

}  // namespace discosphere::detail::gpu
