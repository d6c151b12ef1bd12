// What only the simulator can observe about the operators.
#include "simulated_fixture.h"
#include "steps.h"

#include <discosphere/attention/torch/blocks.h>

#include <ATen/record_function.h>

namespace {

using namespace support;

TEST_F(Simulated, TheGpuOperatorsHaveReplacedTheCpus) {
  for (const char* name : kGpuOperators) {
    const std::string table = c10::Dispatcher::singleton()
                                  .findSchemaOrThrow(c10::str("discosphere::", name).c_str(), "")
                                  .dumpComputedTable();
    const size_t start = table.find("CPU: ");
    const std::string line = table.substr(start, table.find('\n', start) - start);
    EXPECT_NE(line.find("/cuda/"), std::string::npos) << line;
  }
}

TEST_F(Simulated, EveryBarrierOfEveryKernelIsMissedWhenDropped) {
  std::set<simulator::Site> all;
  for (const Step& step : training_steps()) {
    simulator::settings().dropped_barrier = {};
    simulator::record() = {};
    const Tensors expected = step.run();
    const std::set<simulator::Site> sites = simulator::record().barriers;
    for (const simulator::Site& site : sites) {
      if (!all.insert(site).second) continue;
      simulator::settings().dropped_barrier = site;
      EXPECT_FALSE(agree(step.run(), expected)) << site.first << ':' << site.second;
    }
  }
  EXPECT_EQ(all.size(), 7U);
}

TEST_F(Simulated, EachModeTakesItsOwnAtomicsAndAllAgree) {
  const auto run = [](const Step& step, std::string_view mode, int architecture) {
    choose_sums(mode);
    simulator::settings().architecture = architecture;
    simulator::record() = {};
    return step.run();
  };
  const simulator::Record& record = simulator::record();
  for (const Step& step : training_steps()) {
    SCOPED_TRACE(step.name);
    const Tensors gathered = run(step, "gather", 90);
    EXPECT_EQ(record.scalar_atomics + record.vector_atomics, 0);

    EXPECT_TRUE(agree(run(step, "vector", 90), gathered));
    const int64_t vectors = record.vector_atomics;
    EXPECT_EQ(vectors > 0, step.upsamples_gradient);
    EXPECT_EQ(record.scalar_atomics, 0);

    for (const auto& [mode, architecture] : {std::pair{"scalar", 90}, {"vector", 80}}) {
      EXPECT_TRUE(agree(run(step, mode, architecture), gathered));
      EXPECT_EQ(record.vector_atomics, 0);
      EXPECT_EQ(record.scalar_atomics, 4 * vectors);
    }
  }
}

TEST_F(Simulated, OnlyAtomicsDependOnTheOrderOfThreads) {
  for (const Step& step : training_steps()) {
    for (const std::string_view mode : {"gather", "vector"}) {
      choose_sums(mode);
      // Two runs may happen to get orders that round alike.
      const Tensors first = step.run();
      bool same = true;
      for (int run = 0; run < 3 && same; ++run) same = std::ranges::equal(first, step.run(), &Tensor::equal);
      EXPECT_EQ(same, mode == "gather" || !step.upsamples_gradient) << step.name << ", " << mode;
    }
  }
}

TEST_F(Simulated, OnlyTheFirstCallOnEachDeviceUploadsAndItCannotBeCaptured) {
  int device = 100;
  for (const Step& step : training_steps()) {
    SCOPED_TRACE(step.name);
    for (int repeat = 0; repeat < 2; ++repeat) {
      simulator::settings().device = ++device;
      simulator::settings().capturing_graph = true;
      EXPECT_REFUSED(step.run(), "graph capture", "run it once beforehand");
      simulator::settings().capturing_graph = false;
      simulator::record() = {};
      const Tensors first = step.run();
      EXPECT_GT(simulator::record().waits_for_stream, 0);

      simulator::settings().capturing_graph = true;
      simulator::record() = {};
      EXPECT_TRUE(agree(step.run(), first));
      EXPECT_EQ(simulator::record().waits_for_stream, 0);
    }
  }
}

TEST_F(Simulated, AttentionFitsTheSharedMemoryOfTheDevice) {
  const Grid grid = Grid::legendre_gauss(2, 40);
  const Tensor field = random_field(1, 256, grid, at::kFloat);
  const auto attend = [&](int device, int64_t kibibytes) {
    simulator::settings().device = device;
    simulator::settings().max_shared_bytes = kibibytes << 10;
    return ds::neighborhood_attention(field, field, field, ds::AttentionFuncOptions(grid, grid).cutoff(0.3));
  };
  const Tensor small = attend(7, 48);
  EXPECT_EQ(simulator::record().opt_ins, 0);
  EXPECT_TRUE(near(attend(8, 64), small, tolerance_of(at::kFloat)));
  EXPECT_EQ(simulator::record().opt_ins, 1);
}

// The operands of every matrix product during `work`, and the name of its operator.
std::vector<std::pair<std::string, Tensors>> products_of(const std::function<void()>& work) {
  static std::vector<std::pair<std::string, Tensors>> products;
  const auto watch = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    const std::string name = call.name();
    if (name != "multiply" && !name.ends_with("mm") && !name.ends_with("mm_")) return nullptr;
    Tensors& operands = products.emplace_back(name, Tensors()).second;
    for (const c10::IValue& input : call.inputs()) {
      if (input.isTensor()) operands.push_back(input.toTensor());
    }
    return nullptr;
  };
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(watch).needsInputs(true));
  work();
  at::removeCallback(handle);
  return std::exchange(products, {});
}

bool has_aligned_rows(const Tensor& operand) {
  const auto whole_packs = [&](int64_t count) { return count * operand.element_size() % 16 == 0; };
  return reinterpret_cast<uintptr_t>(operand.const_data_ptr()) % 16 == 0 &&
         std::ranges::all_of(operand.strides(), [&](int64_t step) { return step == 1 || whole_packs(step); });
}

// The kernels need no such test: they have only vector loads, and the simulator aborts on a misaligned one.
TEST_F(Simulated, ProductsGetAlignedRowsOfTheLayersTypeAtProductionWidths) {
  const Grid fine = Grid::equiangular(3, 4);
  const Grid coarse = Grid::equiangular(2, 2);
  for (const at::ScalarType type : {at::kFloat, at::kHalf, at::kBFloat16}) {
    for (const auto& [in, out, groups] : {std::tuple{677, 45, 1}, {101, 828, 1}, {780, 90, 2}}) {
      const Tensor input = placed(random_field(1, in, fine, type));
      const Tensor bias = torch::randn({out}, type);
      const auto products = products_of([&, in = in, out = out, groups = groups] {
        for (const auto algorithm : {ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
          const auto options = ds::DiscoConvOptions(in, out, fine, coarse)
                                   .basis(ds::FilterBasis::zernike(1))
                                   .cutoff(1)
                                   .groups(groups)
                                   .algorithm(algorithm);
          with_gradients([&](const Tensors& t) { return ds::disco_conv(t[0], t[1], bias, options); },
                         {input, torch::randn({out, in / groups, 1}, type)}, random_field(1, out, coarse));
        }
        with_gradients(
            [&](const Tensors& t) { return ds::detail::project_operator(t[0], t[1], bias, {out})[0]; },
            {input, torch::randn({out, in}, type)}, random_field(1, out, fine));
      });
      EXPECT_GE(products.size(), 9U);
      for (const auto& [name, operands] : products) {
        SCOPED_TRACE(c10::str(name, ", ", in, " -> ", out, ", ", type));
        EXPECT_EQ(operands[1].scalar_type(), type);
        EXPECT_TRUE(std::ranges::all_of(operands, has_aligned_rows));
      }
    }
  }
}

TEST_F(Simulated, GlobalAttentionTakesOneFusedKernelEachWayExceptInFloat64) {
  const Grid grid = Grid::equiangular(4, 6);
  const auto launches = [&](at::ScalarType type, double dropout, int architecture) {
    simulator::settings().architecture = architecture;
    simulator::record() = {};
    const auto options = ds::AttentionFuncOptions(grid, grid).num_heads(2).dropout(dropout);
    const Tensor field = random_field(3, 10, grid, type);
    with_gradients([&](const Tensors& t) { return ds::attention(t[0], t[1], t[2], options); },
                   {field, field, field}, field);
    return std::pair(simulator::record().flash_attentions, simulator::record().efficient_attentions);
  };
  for (const double dropout : {0.0, 0.1}) {
    EXPECT_EQ(launches(at::kBFloat16, dropout, 90), std::pair(2, 0));
    EXPECT_EQ(launches(at::kBFloat16, dropout, 75), std::pair(0, 2));
    EXPECT_EQ(launches(at::kHalf, dropout, 80), dropout > 0 ? std::pair(0, 2) : std::pair(1, 1));
    EXPECT_EQ(launches(at::kFloat, dropout, 90), std::pair(0, 2));
    EXPECT_EQ(launches(at::kDouble, dropout, 90), std::pair(0, 0));
  }
  choose_sums("gather");
  EXPECT_EQ(launches(at::kBFloat16, 0, 90), std::pair(1, 0));
  EXPECT_EQ(launches(at::kBFloat16, 0.1, 90), std::pair(2, 0));
}

// Second derivatives use the CPU's dropout, so the two must drop the same weights.
TEST_F(Simulated, TheDropoutKernelDropsWhatTheCpuDoes) {
  const Grid grid = Grid::legendre_gauss(20, 30);
  const Tensor field = random_field(2, 4, grid);
  const ds::detail::AttentionSettings settings{
      ds::detail::attention_plan({grid, grid, std::nullopt, ds::kDefaultConvention}), 1, 0.5, 0.4,
      torch::scalar_tensor(17, at::kLong)};
  const auto [actual, log_sum] = ds::detail::attention_operator(
      std::nullopt, field, field, field, settings.plan->json, 1, 0.5, 0.4, settings.seed);
  EXPECT_GT(simulator::record().launches, 1);
  EXPECT_TRUE(near(actual, std::get<0>(attend_in_blocks({field, field, field}, settings)), 1e-13));
}

}  // namespace
