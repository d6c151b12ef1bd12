// Compares the GPU's convolution passes with the oracle, under schedules that it forces.
#pragma once

#include "../layers/dense.h"
#include "../support/conv_plans.h"
#include "fields.h"

#include <discosphere/disco/cuda/passes.h>

#include <random>

namespace support {

using ds::detail::Schedule;
using ds::detail::Side;

// Direct, spectral mixing on either side, and the two sharing the rings at random.
inline std::vector<Schedule> schedules(const oracle::Filter& filter, std::mt19937& random) {
  std::vector<Schedule> all;
  for (const auto& [share, mixing_side] : {std::pair{0.0, Side::Output},
                                           {1.0, Side::Output},
                                           {1.0, Side::Input},
                                           {0.5, Side::Output},
                                           {0.5, Side::Input}}) {
    Schedule& schedule = all.emplace_back();
    schedule.mixing_side = mixing_side;
    schedule.forward = random_split(filter.out, share, random);
    schedule.adjoint = random_split(filter.in, share, random);
  }
  return all;
}

// With the kernels that the test has chosen. A tiny card makes bands, chunks and windows of a ring or two,
// and gives a block many turns.
inline void execute(gpu::TensorPass pass, bool tiny_card) {
  gpu::Call call(pass.source);
  const gpu::MixerShape shape = pass.shape_from(Side::Output, 1);
  const gpu::GpuPlan& plan = gpu::plan_convolution(
      call.gpu(), pass.layer.plan, {shape.groups, shape.filtered_channels, shape.mixed_channels},
      ds::Algorithm::Direct, ds::detail::element_of(pass.source));
  pass.kernels = pass.adjoint ? plan.backward : plan.forward;
  // That plan may mix on the other side.
  pass.kernels.fuses_modes = call.gpu().choices.fused_modes == true;
  if (tiny_card) {
    call.gpu().l2_bytes = call.gpu().work_bytes = 64;
    call.gpu().multiprocessors = 1;
  }
  gpu::execute(call, pass);
}

// `inputs` are the field, the weight and the bias; `expected` is as with_gradients returns it.
inline void check_layer(const ds::detail::ConvLayer& layer, const Tensors& inputs, const Tensor& grad,
                        const Tensors& expected, std::mt19937& random) {
  const auto toss = [&] { return std::bernoulli_distribution()(random); };
  const auto poisoned = [&](const Tensor& like) { return placed(torch::full_like(like, NAN), toss()); };
  const double tolerance = tolerance_of(grad.scalar_type());

  gpu::TensorPass forward(layer, false, placed(inputs[0], toss()));
  forward.target = poisoned(grad);
  forward.weight = inputs[1].to(gpu_device());
  forward.bias = inputs[2].to(gpu_device());
  execute(forward, toss());
  EXPECT_TRUE(near(forward.target.cpu(), expected[0], tolerance)) << "output";

  const bool first_for_input = toss();
  for (const auto& [for_input, for_weight] : {std::pair{true, true}, {first_for_input, !first_for_input}}) {
    gpu::TensorPass backward(layer, true, placed(grad, toss()));
    if (for_input) {
      backward.target = poisoned(inputs[0]);
      backward.weight = forward.weight;
    }
    if (for_weight) {
      backward.layer_input = placed(inputs[0], toss());
      backward.gradient = ds::detail::as_sums(torch::zeros_like(forward.weight));
    }
    execute(backward, toss());
    if (for_input) {
      EXPECT_TRUE(near(backward.target.cpu(), expected[1], tolerance)) << "input's gradient";
    }
    if (for_weight) {
      EXPECT_TRUE(near(backward.gradient.cpu(), expected[2], tolerance)) << "weight's gradient";
    }
  }
}

// `types` are the first so many of kTypes, and `used` are positions among the schedules.
inline void check(const oracle::Filter& filter, const std::vector<Channels>& widths, size_t types = 2,
                  double fill = 0, ds::detail::Range used = {0, 5}) {
  const auto plan = plan_of(filter);
  const Tensor psi = dense_table(filter);
  std::mt19937 random(torch::randint(1 << 30, {}).item<int>());
  for (const Channels& channels : widths) {
    for (const at::ScalarType type : std::span(kTypes).first(types)) {
      if (type == at::kDouble && gpu::current_choices().fused_kernels) continue;  // none of those takes it
      SCOPED_TRACE(c10::str(filter.in, " -> ", filter.out, ", channels ", channels.in, " -> ", channels.out,
                            " in ", channels.groups, ", K = ", plan->stencil().basis_size, ", ", type));
      const Tensors inputs{
          random_field(2, channels.in, filter.in, type),
          torch::randn({channels.out, channels.in / channels.groups, plan->stencil().basis_size}, type),
          torch::randn({channels.out}, type)};
      const Tensor grad = random_field(2, channels.out, filter.out, type);
      if (fill != 0) {  // in different samples, so that the two never meet
        inputs[0][0][1].slice(0, 1, 3).slice(1, 3, 5).fill_(fill);
        grad[1][0][-2][-1].fill_(-fill);
      }
      const Tensors expected =
          with_gradients(dense_convolution(psi, channels.groups, filter.out), in_float64(inputs), grad);
      const std::vector<Schedule> all = schedules(filter, random);
      for (const Schedule& schedule : std::span(all).subspan(used.begin, used.size())) {
        SCOPED_TRACE(describe(schedule));
        check_layer({*plan, channels.groups, schedule}, inputs, grad, expected, random);
      }
    }
  }
}

}  // namespace support
