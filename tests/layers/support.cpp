#include "support.h"

#include <discosphere/checkpoint/model_file.h>
#include <discosphere/support/require.h>

#include <c10/util/ScopeExit.h>
#include <malloc.h>

#include <fstream>

namespace support {
namespace {

Tensors leaves(const Tensors& tensors) {
  Tensors result;
  for (const Tensor& tensor : tensors) result.push_back(tensor.detach().requires_grad_());
  return result;
}

size_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  size_t kibibytes = 0;
  EXPECT_TRUE(status >> kibibytes) << field;
  return kibibytes << 10;
}

class SeedEachTest : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { at::manual_seed(1); }
};

}  // namespace

testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (!actual.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << c10::str("shape ", actual.sizes(), ", expected ", expected.sizes());
  }
  const Tensor a = actual.detach().to(at::kDouble).contiguous();
  const Tensor b = expected.detach().to(at::kDouble).contiguous();
  const auto count = static_cast<size_t>(a.numel());
  return near(std::span(a.const_data_ptr<double>(), count), std::span(b.const_data_ptr<double>(), count),
              tolerance);
}

Tensor random_field(int64_t batch, int64_t channels, const Grid& grid, at::ScalarType type) {
  return torch::randn({batch, channels, grid.npoints()}, type).unflatten(2, grid.shape());
}

Tensors in_float64(const Tensors& tensors) {
  Tensors wide;
  for (const Tensor& tensor : tensors) wide.push_back(tensor.to(at::kDouble));
  return wide;
}

Tensors with_gradients(const Function& function, const Tensors& inputs, const Tensor& grad) {
  const Tensors variables = leaves(inputs);
  const Tensor output = function(variables);
  Tensors results = torch::autograd::grad({output}, variables, {grad.to(output.scalar_type())});
  results.insert(results.begin(), output);
  return results;
}

void expect_spoiled_only_at(const Tensor& reached, const Tensor& actual, const Tensor& clean,
                            double tolerance) {
  EXPECT_TRUE(reached.any().item<bool>() && !reached[0].all().item<bool>());
  EXPECT_TRUE(actual.flatten(2).isfinite().all(1).equal(~reached));
  const Tensor hidden = reached.unsqueeze(1);
  EXPECT_TRUE(
      near(actual.flatten(2).masked_fill(hidden, 0), clean.flatten(2).masked_fill(hidden, 0), tolerance));
}

void expect_same_function(const Function& function, const Function& reference, const Tensors& inputs,
                          double tolerance) {
  const Tensor grad = torch::randn_like(function(inputs));
  const Tensors actual = with_gradients(function, inputs, grad);
  const Tensors expected = with_gradients(reference, in_float64(inputs), grad);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].scalar_type(), inputs[0].scalar_type());
    EXPECT_TRUE(near(actual[i], expected[i], tolerance))
        << (i == 0 ? "output" : c10::str("gradient of input ", i - 1));
  }
}

Tensor tangent_of(const Function& function, const Tensors& inputs, const Tensors& directions) {
  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const auto leave = c10::make_scope_exit([&] { torch::autograd::forward_ad::exit_dual_level(level); });
  Tensors duals;
  for (size_t i = 0; i < inputs.size(); ++i)
    duals.push_back(at::_make_dual(inputs[i], directions[i], static_cast<int64_t>(level)));
  return function(duals)._fw_grad(level).clone();
}

void expect_derivatives(const Function& function, const Tensors& inputs, int order) {
  // The sine makes even a linear layer's higher derivatives nonzero.
  const Tensor weights = torch::randn_like(function(leaves(inputs)));
  const auto gradients = [=](const Tensors& at) {
    return torch::autograd::grad({(function(at).sin() * weights).sum()}, at, {}, true, /*create_graph=*/true);
  };
  const Tensors analytic = gradients(leaves(inputs));
  Tensors directions;
  double slope = 0;
  double total_size = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    constexpr double kStep = 1e-6;
    const Tensor direction = directions.emplace_back(torch::randn_like(inputs[i]));
    const auto value_at = [&](double step) {
      Tensors moved = inputs;
      moved[i] = inputs[i] + step * direction;
      return (function(leaves(moved)).sin() * weights).sum().item<double>();
    };
    const auto size = (analytic[i] * direction).norm().item<double>();
    EXPECT_GT(size, 0);
    EXPECT_NEAR((analytic[i] * direction).sum().item<double>(),
                (value_at(kStep) - value_at(-kStep)) / (2 * kStep), 1e-6 * size)
        << "input " << i << ", with " << order - 1 << " orders to go";
    slope += (analytic[i] * direction).sum().item<double>();
    total_size += size;
  }
  const auto loss = [&](const Tensors& at) { return (function(at).sin() * weights).sum(); };
  EXPECT_NEAR(tangent_of(loss, leaves(inputs), directions).item<double>(), slope, 1e-9 * total_size)
      << "in forward mode, with " << order - 1 << " orders to go";
  if (order == 1) return;
  const auto joined = [=](const Tensors& at) {
    Tensors parts;
    for (const Tensor& gradient : gradients(at)) parts.push_back(gradient.flatten());
    return 0.1 * torch::cat(parts);
  };
  expect_derivatives(joined, inputs, order - 1);
}

std::map<std::string, Tensor> read_tensors(const std::string& path) {
  const ds::detail::ModelFile file(path);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, shape] : file.contents().shapes) {
    ds::detail::require(file.entry(name).type == "F32", name, " is not float32");
    file.read(name, (tensors[name] = torch::empty(shape)).data_ptr());
  }
  return tensors;
}

size_t peak_memory_of(const std::function<void()>& work) {
  malloc_trim(0);
  EXPECT_TRUE(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);  // resets the high-water mark
  const size_t before = status_bytes("VmRSS:");
  work();
  return std::max(status_bytes("VmHWM:"), before) - before;
}

}  // namespace support

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new support::SeedEachTest);
  return RUN_ALL_TESTS();
}
