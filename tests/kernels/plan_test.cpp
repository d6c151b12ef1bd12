// Specs, plans and the registry.
#include "support.h"

#include <discosphere/attention/plan.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>
#include <discosphere/support/clear_cache.h>

namespace {

using namespace support;
namespace detail = ds::detail;

const Grid kFine = Grid::equiangular(7, 12);
const Grid kRings = Grid::from_rings({0.4, 1.1, 1.9, 2.7}, {1, 3, 2, 1}, 9, 0.1);

template <class Spec>
void expect_to_read_back(const Spec& spec) {
  const Spec read = Spec::from_json(spec.to_json());
  EXPECT_TRUE(read == spec) << spec.to_json();
  EXPECT_EQ(read.to_json(), spec.to_json());
}

TEST(Spec, OfEveryKindReadsBackAsItself) {
  const detail::ConvSpec conv{options_of({kFine, kRings, "zernike", {3}, 0.7, "mean"})};
  expect_to_read_back(conv);
  expect_to_read_back(conv.within(detail::RingWindow{{1, 5}, {0, 2}}));
  expect_to_read_back(detail::ConvSpec::of_stored_table(conv.options, std::array{1.0, 2.0}, true));
  expect_to_read_back(detail::AttentionSpec{kFine, kRings, 0.9, ds::kDefaultConvention});
  expect_to_read_back(
      detail::AttentionSpec{kRings, kFine, std::nullopt, ds::Convention::TorchHarmonics_0_8_0});
  expect_to_read_back(detail::InterpolationSpec{kFine, kRings, ds::ResampleMode::BilinearSpherical});
  for (const ds::PoolGrid& grid : {ds::PoolGrid("lobatto"), ds::PoolGrid(kRings), ds::PoolGrid(std::nullopt)})
    expect_to_read_back(detail::PoolSpec::of(3, {2, 3, 4}, {1}, {0, 1, 2}, grid));
}

TEST(Plan, IsSharedByEqualSpecsAlone) {
  const auto options = options_of({kFine, kFine, "morlet", {2, 2}, 0.6});
  const auto first = ConvPlan::of(options);
  EXPECT_EQ(ConvPlan::of(options), first);
  EXPECT_EQ(ConvPlan::of(first->json), first);
  EXPECT_EQ(ConvPlan::of(first->json + ' '), first);
  EXPECT_REFUSED(detail::attention_plan(first->json), "kind \"disco\"");

  std::vector others(9, options);
  others[0].in_grid = Grid::equiangular_trapezoidal(7, 12);
  others[1].out_grid = Grid::from_rings(kFine.colatitudes(), kFine.weights(), 12);  // differs only in name
  others[2].basis = ds::FilterBasis::harmonic(2, 2);
  others[3].basis = ds::FilterBasis::morlet(4, 1);
  others[4].cutoff = std::nextafter(options.cutoff, 1);
  others[5].normalization = ds::Normalization::Geometric;
  others[6].zero_support = ds::ZeroSupport::Include;
  others[7].convention = ds::Convention::TorchHarmonics_0_9_2;
  others[8].transposed = true;
  for (const auto& other : others) EXPECT_NE(ConvPlan::of(other)->json, first->json);
}

TEST(Plan, BuildsItsTableOnFirstUseAndNotToGiveAFingerprint) {
  const ConvPlan plan({options_of({kFine, kFine, "morlet", {3, 3}, 0.9})});
  const auto fingerprint = plan.fingerprint();
  EXPECT_EQ(plan.bytes(), plan.json.size());
  const size_t table_bytes = plan.stencil().bytes();
  EXPECT_EQ(plan.bytes(), plan.json.size() + table_bytes);

  const ConvPlan built(plan.spec);
  built.stencil();
  EXPECT_EQ(built.fingerprint(), fingerprint);
}

TEST(Plan, CountsItsPairs) {
  const std::vector<double> measure = oracle::attention_measure(kFine, kRings, 0.9);
  const auto pairs = std::ranges::count_if(measure, [](double weight) { return weight > 0; });
  EXPECT_EQ(detail::attention_plan({kFine, kRings, 0.9, ds::kDefaultConvention})->pair_count(), pairs);
  EXPECT_EQ(plan_of({kFine, kRings, "zernike", {2}, 0.9})->pair_count(), pairs);
}

TEST(Plan, RebuildsAUserTableOnlyFromItsOwnValues) {
  auto options = options_of({kFine, kFine});
  int64_t samples = 0;
  options.basis = ds::FilterBasis::custom(1, [&](double u, double, std::span<double> values) {
    ++samples;
    values[0] = 2 - u;
  });
  const std::string json = ConvPlan::of(options)->json;
  const std::vector<double> values = ConvPlan::of(options)->stencil().values;
  EXPECT_EQ(samples, std::ssize(values));

  ds::clear_cache();  // as another process would meet it
  EXPECT_REFUSED(ConvPlan::of(json)->stencil(), "table has 0 values");
  std::vector<double> changed = values;
  changed[3] = -changed[3];
  EXPECT_REFUSED(ConvPlan::of(json, changed), "own table");
  EXPECT_EQ(ConvPlan::of(json, values)->stencil().values, values);
}

TEST(Registry, ClearingFreesWhatNobodyHolds) {
  const auto held = plan_of({kFine, kFine, "zernike", {2}, 0.51});
  const std::weak_ptr<const detail::Plan> dropped = detail::interpolation_plan({kFine, kRings, {}});
  EXPECT_FALSE(dropped.expired());
  ds::clear_cache();
  EXPECT_TRUE(dropped.expired());
  EXPECT_EQ(ConvPlan::of(held->json), held);
}

TEST(Registry, AllKindsShareOneBudgetAndTheOldestGoFirst) {
  constexpr size_t kBudget = size_t{1} << 30;
  const auto pool = [](int64_t size) {
    return detail::pool_plan(detail::PoolSpec::of(1, {size}, {}, {0}, ""));
  };
  const std::weak_ptr<const detail::Plan> oldest = detail::interpolation_plan({kFine, kRings, {}});
  const std::weak_ptr<const detail::Plan> newer = pool(2);
  for (const auto& plan : {oldest, newer}) std::shared_ptr(plan)->count_bytes(kBudget / 3);
  const std::weak_ptr<const detail::Plan> latest_of_its_kind =
      detail::interpolation_plan({kRings, kFine, {}});
  std::shared_ptr(latest_of_its_kind)->count_bytes(2 * kBudget);
  pool(3)->count_bytes(kBudget / 2);
  EXPECT_FALSE(oldest.expired());
  pool(4);
  EXPECT_TRUE(oldest.expired());
  EXPECT_FALSE(newer.expired());

  for (int64_t size = 4; size < 1000; ++size) pool(size);
  EXPECT_TRUE(newer.expired());
  EXPECT_FALSE(latest_of_its_kind.expired());
}

}  // namespace
