// How production layers would run on 64 threads, by the cost model's counts and the kernels' own splits.
#include "support.h"

#include <discosphere/disco/cpu/execute.h>
#include <discosphere/support/scratch.h>

#include <iostream>
#include <numeric>

namespace {

using namespace support;
namespace detail = ds::detail;

constexpr int64_t kThreads = 64;

struct Layer {
  const char* name;
  oracle::Filter filter;
  detail::Mixing mixing;
  int64_t batch = 1;
};

std::vector<Layer> production_layers() {
  const Grid fine = Grid::equiangular(721, 1440);
  const Grid coarse = Grid::legendre_gauss(360, 720);
  const oracle::Filter processor{coarse, coarse, "morlet", {3, 3}, 0.035004};
  const oracle::Filter wide_decoder{fine, fine, "harmonic", {3, 3}, 0.02772};
  return {{"fcn3-processor", processor, {1, 677, 677}},
          {"fcn3-processor-slice", processor, {1, 101, 101}},
          {"fcn3-encoder", {fine, coarse, "morlet", {3, 3}, 0.008727}, {5, 1, 9}, 4},
          {"fcn3-decoder", {fine, fine, "morlet", {3, 3}, 0.008727}, {5, 9, 1}},
          {"wide-decoder", wide_decoder, {65, 12, 1}},
          {"wide-decoder-slice", wide_decoder, {2, 12, 1}},
          {"wide-encoder-6deg", {fine, coarse, "harmonic", {3, 3}, 0.10472}, {5, 1, 9}}};
}

// The system lends pages of zeros only where they are touched.
using Zeros = std::unique_ptr<std::byte, decltype([](std::byte* data) { std::free(data); })>;
Zeros zeros(int64_t floats) { return Zeros(static_cast<std::byte*>(std::calloc(floats, sizeof(float)))); }

void step(const Layer& layer, const detail::Executor& executor) {
  const ConvPlan plan({options_of(layer.filter)});
  const auto [groups, sources, targets] = layer.mixing;
  const Grid& in = layer.filter.in;
  const Grid& out = layer.filter.out;
  const Zeros x = zeros(layer.batch * in.npoints() * groups * sources);
  const Zeros y = zeros(layer.batch * out.npoints() * groups * targets);
  const Zeros w = zeros(groups * sources * targets * plan.spec.options.basis.size());
  const auto on = [&]<class Byte>(Byte* data, const Grid& grid, int64_t channels) {
    return detail::BasicField<Byte>{data, Element::Float32, layer.batch, grid.nlat(), grid.nlon(), channels};
  };
  const detail::CpuConv conv{plan, groups, &plan.schedule(layer.mixing, ds::Algorithm::Auto)};
  const detail::ConstField input = on(static_cast<const std::byte*>(x.get()), in, groups * sources);
  conv_forward(conv, input, w.get(), nullptr, on(y.get(), out, groups * targets), executor);
  conv_backward(conv, on(static_cast<const std::byte*>(y.get()), out, groups * targets),
                {w.get(), on(x.get(), in, groups * sources), input, w.get()}, executor);
}

// Work without an estimate, such as packing weights, is cut into equal parts. It runs, and is not counted.
detail::Executor estimating(decltype(detail::Executor::run_estimated) run) {
  return {.workers = kThreads, .run_estimated = std::move(run)};
}

TEST(ManyCores, WorkDividesWithinATenthOfEvenly) {
  on_every_instruction_set([] {
    for (const Layer& layer : production_layers()) {
      double even = 0;
      double longest = 0;
      // The first free thread takes the next task, and all wait for the last.
      step(layer, estimating([&](std::span<const double> costs, const detail::Executor::Task&) {
             std::array<double, kThreads> busy{};
             for (const double cost : costs) *std::ranges::min_element(busy) += cost;
             even += std::reduce(busy.begin(), busy.end()) / kThreads;
             longest += std::ranges::max(busy);
           }));
      std::cout << layer.name << ", vectors of " << detail::vector_shape().floats << ": " << longest / even
                << '\n';
      EXPECT_LE(longest / even, 1.1) << layer.name;
    }
  });
}

TEST(ManyCores, TheWidestLayersScratchStaysUnderAGibibyte) {
  size_t most = 0;
  std::vector<size_t> seen;
  step(production_layers().front(),
       estimating([&](std::span<const double> costs, const detail::Executor::Task& task) {
         most = std::max(most, detail::take_scratch_peak());
         const size_t shared = detail::take_scratch_peak();
         // The bands and slices of a pass are alike, so one task of each kind of call stands for all.
         const size_t kind = shared + costs.size();
         if (std::ranges::find(seen, kind) != seen.end()) return;
         seen.push_back(kind);
         task(0);
         most = std::max(most, shared + kThreads * (detail::take_scratch_peak() - shared));
       }));
  std::cout << "MiB: " << (most >> 20) << '\n';
  EXPECT_GT(most, 0U);
  EXPECT_LT(most, size_t{1} << 30);
}

}  // namespace
