// Our own matrix products beside LibTorch's, which is their reason to exist.
#include "fields.h"
#include "gemm.h"
#include "timing.h"

#include <discosphere/attention/torch/project.h>

#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>

namespace bench {
namespace {

// One thread's tile of points, in cache.
void add_gemm(int64_t depth, int64_t columns) {
  add(c10::str("gemm-", depth, 'x', columns), [=](benchmark::State& state) {
    constexpr int64_t kRows = 96;
    constexpr int64_t kRepeats = 500;
    const at::Tensor left = torch::randn({kRows, depth});
    const at::Tensor right = torch::randn({depth, columns});
    const at::Tensor ours = torch::empty({kRows, columns});
    at::Tensor theirs = torch::empty_like(ours);
    const int threads = at::get_num_threads();
    at::set_num_threads(1);
    Stopwatch watch;
    watch.run(state, [&] {
      watch.time("ours", [&] {
        repeat_our_product(left.const_data_ptr<float>(), right.const_data_ptr<float>(),
                           ours.mutable_data_ptr<float>(), kRows, depth, columns, kRepeats);
      });
      watch.time("mm", [&] {
        for (int64_t i = 0; i < kRepeats; ++i) at::mm_out(theirs, left, right);
      });
    });
    at::set_num_threads(threads);
    if (!ours.allclose(theirs, 0, 1e-3)) state.SkipWithError("the products differ");
    state.counters["mm/ours"] = watch.median("mm") / watch.median("ours");
  });
}

// A step of `count` projections of one field.
void add_projection(int64_t channels, int64_t count) {
  add(c10::str("project-", channels, 'x', count), [=](benchmark::State& state) {
    const at::Tensor input = field(1, channels, discosphere::Grid::equiangular(180, 360)).requires_grad_();
    const at::Tensor weight = torch::randn({count * channels, channels}).requires_grad_();
    const at::Tensor bias = torch::randn({count * channels}).requires_grad_();
    const std::vector<at::Tensor> grads(count, torch::randn_like(input));
    const auto linear = [&] {
      std::vector<at::Tensor> outputs;
      for (int64_t i = 0; i < count; ++i) {
        const auto part = [&](const at::Tensor& all) { return all.narrow(0, i * channels, channels); };
        outputs.push_back(
            at::linear(input.permute({0, 2, 3, 1}), part(weight), part(bias)).permute({0, 3, 1, 2}));
      }
      return outputs;
    };
    const std::vector<c10::SymInt> widths(count, channels);
    const auto ours = [&] { return discosphere::detail::project_operator(input, weight, bias, widths); };
    Stopwatch watch;
    watch.run(state, [&] {
      watch.time("ours", [&] { torch::autograd::grad(ours(), {input, weight, bias}, grads); });
      watch.time("linear", [&] { torch::autograd::grad(linear(), {input, weight, bias}, grads); });
    });
    state.counters["linear/ours"] = watch.median("linear") / watch.median("ours");
  });
}

}  // namespace

void add_products() {
  for (const int64_t channels : {16, 64, 256}) add_gemm(9 * channels, channels);
  for (const int64_t channels : {64, 128, 512}) {
    for (const int64_t count : {1, 3}) add_projection(channels, count);
  }
}

}  // namespace bench
