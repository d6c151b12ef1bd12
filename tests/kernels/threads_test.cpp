// Many threads share the registry and its plans. Built with ThreadSanitizer.
#include "support.h"

#include <discosphere/attention/plan.h>
#include <discosphere/disco/cpu/execute.h>
#include <discosphere/support/clear_cache.h>

#include <latch>

namespace {

using namespace support;
namespace detail = ds::detail;

std::vector<double> step_of(int64_t job) {
  const Grid in = Grid::legendre_gauss(8 + job % 3, 12);
  const Grid out = Grid::equiangular(5, 6);
  const double cutoff = 0.9 + static_cast<double>(job) / 256;
  const auto options =
      detail::resolve_stencil_options(in, out, ds::FilterBasis::morlet(2, 2), cutoff, ds::Normalization::Mean,
                                      ds::ZeroSupport::Legacy, ds::kDefaultConvention, /*transposed=*/false);
  const auto plan = ConvPlan::of(options);
  EXPECT_EQ(ConvPlan::of(plan->json), plan);
  const auto part = detail::plan_of_spec<ConvPlan>(plan->spec.within(detail::RingWindow{{0, 4}, {1, 3}}));
  EXPECT_EQ(part->stencil().forward.target().nlat, 2);
  EXPECT_EQ(detail::attention_plan({in, out, cutoff, ds::kDefaultConvention})->spec.cutoff, cutoff);
  if (job % 7 == 0) ds::clear_cache();

  const ds::Algorithm algorithm = job % 2 == 0 ? ds::Algorithm::Spectral : ds::Algorithm::Direct;
  const detail::CpuConv layer{*plan, 1, &plan->schedule({1, 3, 2}, algorithm)};
  const Buffer input(Element::Float32, 1, in, 3);
  const Buffer output(Element::Float32, 1, out, 2);
  const Buffer weight(Element::Float32, 24);
  const Buffer grad_input(Element::Float32, 1, in, 3);
  const Buffer grad_weight(Element::Float32, 24);
  std::mt19937 random(job);
  input.randomize(random);
  weight.randomize(random);
  grad_weight.zero();
  conv_forward(layer, input.view(), weight.data(), nullptr, output.field(), threads(2));
  conv_backward(layer, output.view(), {weight.data(), grad_input.field(), input.view(), grad_weight.data()},
                threads(2));
  std::vector<double> results = grad_input.values();
  for (const double value : grad_weight.values()) results.push_back(value);
  return results;
}

// Some plans are dropped while others are looked up.
TEST(ManyThreads, BuildAndRunTheSameLayersAtOnce) {
  constexpr int64_t kThreads = 6;
  constexpr int64_t kJobs = 80;
  detail::set_table_executor([] { return threads(2); });
  std::vector<std::vector<double>> found(kThreads * kJobs);
  std::latch start(kThreads);
  threads(kThreads).run(kThreads, [&](int64_t thread) {
    start.arrive_and_wait();
    for (int64_t job = 0; job < kJobs; ++job) found[job * kThreads + thread] = step_of(job);
  });
  for (int64_t job = 0; job < kJobs; ++job) {
    const std::vector<double> alone = step_of(job);
    for (int64_t thread = 0; thread < kThreads; ++thread)
      EXPECT_EQ(found[job * kThreads + thread], alone) << job;
  }
}

}  // namespace
