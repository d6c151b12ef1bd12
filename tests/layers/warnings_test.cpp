// Options that are accepted with a warning, which comes once.
#include "support.h"

#include <discosphere/distributed/distributed.h>

#include <torch/nn/modules/container/sequential.h>

namespace {

using namespace support;

std::vector<std::string> warnings_of(const std::function<void()>& action) {
  struct Collector : c10::WarningHandler {
    void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }
    std::vector<std::string> messages;
  } collector;
  const c10::WarningUtils::WarningHandlerGuard guard(&collector);
  action();
  return collector.messages;
}

// The action gives one warning, which holds the fragment; or none, for an empty fragment.
testing::AssertionResult warns_once(const std::function<void()>& action, const std::string& fragment) {
  const std::vector<std::string> messages = warnings_of(action);
  if (fragment.empty() ? messages.empty()
                       : messages.size() == 1 && messages[0].find(fragment) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the warnings are " << testing::PrintToString(messages);
}

#define EXPECT_WARNS(statement, fragment) EXPECT_TRUE(warns_once([&] { statement; }, fragment))

TEST(Warnings, ComeWhenAModuleIsBuiltAndNotWhenItIsCloned) {
  const Grid grid = Grid::equiangular(4, 6);
  const auto conv = [&] { return ds::DiscoConvOptions(1, 1, grid, grid); };
  EXPECT_WARNS(ds::DiscoConv(conv())->clone(), "");
  EXPECT_WARNS(ds::DiscoConv(conv().cutoff(30))->clone(), "radians");
  EXPECT_WARNS(ds::NeighborhoodAttention(ds::AttentionOptions(1, grid, grid).cutoff(30))->clone(), "radians");
  EXPECT_WARNS(ds::DiscoConvTranspose(conv().out_grid(Grid::legendre_gauss(4, 6)).cutoff(0.01))->clone(),
               "every disk is empty");
  EXPECT_WARNS(ds::DiscoConv(conv().normalization(ds::Normalization::Support))->clone(), "convert");
  EXPECT_WARNS(ds::DiscoConv(conv()
                                 .basis(ds::FilterBasis::zernike(2))
                                 .normalization(ds::Normalization::Modal)
                                 .convention(ds::Convention::TorchHarmonics_0_9_0)),
               "1e-9");
  EXPECT_WARNS(Grid::from_rings({1.0, 1.1, 1.2}, {}, 4), "pass weights");
  EXPECT_WARNS(Grid::from_rings({1.0, 1.1, 1.2}, {1, 1, 1}, 4), "");
}

TEST(Warnings, ComeExactlyWhereAnAnisotropicFunctionMeetsAnAntipode) {
  const auto warns = [](const Grid& in, const Grid& out, int64_t orders, double cutoff) {
    const auto build = [&] {
      const ds::DiscoConv conv(
          ds::DiscoConvOptions(1, 1, in, out).basis(ds::FilterBasis::zernike(orders)).cutoff(cutoff));
    };
    return std::ranges::any_of(warnings_of(build), [](const std::string& message) {
      return message.find("antipode") != std::string::npos;
    });
  };
  const Grid poles = Grid::equiangular(3, 1);
  const Grid odd = Grid::legendre_gauss(4, 5);
  EXPECT_TRUE(warns(poles, Grid::lobatto(7, 2), 2, 3.3));
  EXPECT_TRUE(warns(poles, poles, 2, 3.139));
  EXPECT_FALSE(warns(poles, poles, 2, 3.138));
  EXPECT_FALSE(warns(poles, poles, 1, 3.3));
  EXPECT_FALSE(warns(odd, odd, 2, 3.3));
  EXPECT_TRUE(warns(odd, Grid::legendre_gauss(4, 2), 2, 3.3));
  EXPECT_TRUE(warns(odd, Grid::from_rings(odd.colatitudes(), {}, 5, std::acos(-1) / 5), 2, 3.3));
  EXPECT_FALSE(warns(Grid::legendre_gauss(4, 6), Grid::legendre_gauss(6, 6), 2, 3.3));
}

TEST(Warnings, FunctionsWarnOnceForEachTable) {
  const Grid grid = Grid::equiangular(4, 6);
  const Tensor x = torch::ones({1, 1, 4, 6});
  for (const double degrees : {31.0, 32.0}) {
    const auto conv = ds::DiscoConvOptions(1, 1, grid, grid).cutoff(degrees);
    const auto attention = ds::AttentionFuncOptions(grid, grid).cutoff(degrees);
    for (const char* expected : {"radians", ""}) {
      EXPECT_WARNS(ds::disco_conv(x, torch::ones({1, 1, 5}), {}, conv), expected);
      EXPECT_WARNS(ds::neighborhood_attention(x, x, x, attention), expected);
    }
  }
}

TEST(Warnings, TheNextCallNoticesAChangeToAFixedOption) {
  const Grid grid = Grid::equiangular(4, 6);
  const Tensor x = torch::ones({1, 1, 4, 6});
  const auto expect_noticed = [&](auto layer, const auto& change, const char* name) {
    layer->options.memory_format(at::MemoryFormat::Contiguous);
    EXPECT_WARNS(layer(x), "");
    change(layer->options);
    EXPECT_WARNS(layer(x), name);
    EXPECT_WARNS(layer(x), "");
  };
  const ds::distributed::Mesh alone{nullptr, nullptr};
  const auto cutoff = [](auto& options) { options.cutoff(1.5); };
  const auto mode = [](auto& options) { options.mode(ds::ResampleMode::BilinearSpherical); };
  const ds::DiscoConvOptions conv(1, 1, grid, grid);
  const ds::AttentionOptions attention(1, grid, grid);
  expect_noticed(ds::DiscoConv(conv), cutoff, "cutoff is fixed");
  expect_noticed(
      ds::DiscoConvTranspose(conv), [](auto& options) { options.basis(ds::FilterBasis::zernike(2)); },
      "basis");
  expect_noticed(ds::NeighborhoodAttention(attention), cutoff, "cutoff");
  expect_noticed(
      ds::Attention(attention), [](auto& options) { options.in_grid(Grid::lobatto(4, 6)); }, "in_grid");
  expect_noticed(ds::Resample(grid, grid), mode, "mode");
  expect_noticed(ds::AvgPool2d(2), [](auto& options) { options.stride(1); }, "stride");
  expect_noticed(ds::AvgPool2d(2), [](auto& options) { options.grid("lobatto"); }, "grid");
  expect_noticed(ds::distributed::DiscoConv(conv, alone), cutoff, "cutoff");
  expect_noticed(ds::distributed::NeighborhoodAttention(attention, alone), cutoff, "cutoff");
  expect_noticed(ds::distributed::Resample(ds::ResampleOptions(grid, grid), alone), mode, "mode");
}

TEST(Warnings, MigrationIsNoAssignment) {
  const Grid grid = Grid::equiangular(4, 6);
  const auto old = ds::Convention::TorchHarmonics_0_9_2;
  torch::nn::Sequential model(ds::DiscoConv(ds::DiscoConvOptions(1, 1, grid, grid).convention(old)),
                              ds::NeighborhoodAttention(ds::AttentionOptions(1, grid, grid).convention(old)));
  EXPECT_TRUE(ds::migrate(*model, ds::kDefaultConvention).empty());
  EXPECT_WARNS(model->forward(torch::ones({1, 1, 4, 6})), "");
}

}  // namespace
