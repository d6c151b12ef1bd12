#include "data.h"

#include "npy.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/cuda.h>
#include <torch/types.h>

#include <charconv>
#include <iostream>
#include <numbers>

namespace {

using discosphere::Grid;

constexpr const char* kUsage =
    R"(usage: demo [--input FILE.npy] [--grid NAME] [--south-first] [--output FILE.png] [--steps N] [--device NAME]

Trains a small network to restore a coarsened global field.
  --input        floats of shape (..., lat, lon), 2 to 4 dimensions; by default, synthetic planetary waves
  --grid         equiangular (default), legendre-gauss, lobatto, equiangular-trapezoidal or equidistant
  --south-first  the file's first row is the southernmost
  --output       the picture; demo.png by default
  --steps        training steps; by default as many as take well under a minute
  --device       cpu (default), cuda, or cuda:N
)";

// A fall from equator to poles, plus waves of random zonal number, phase, tilt and latitude.
at::Tensor planetary_waves(const Grid& grid, int64_t count) {
  constexpr int64_t kWaves = 24;
  constexpr double kTurn = 2 * std::numbers::pi;
  const at::Tensor theta = torch::tensor(grid.colatitudes(), at::kDouble).unsqueeze(1);
  const at::Tensor lambda =
      torch::arange(grid.nlon(), at::kDouble) * (kTurn / static_cast<double>(grid.nlon()));
  const auto draw = [&](double low, double high) {
    return torch::rand({count, 1, 1, 1}, at::kDouble) * (high - low) + low;
  };
  at::Tensor fields = theta.sin().square();
  for (int64_t wave = 0; wave < kWaves; ++wave) {
    const at::Tensor number = draw(1, 13).floor();
    const at::Tensor envelope =
        (-((theta - draw(0.5, 2.6)) / draw(0.15, 0.4)).square()).exp() * theta.sin().square();
    fields = fields +
             0.5 * envelope / number.sqrt() * (number * lambda + draw(-8, 8) * theta + draw(0, kTurn)).cos();
  }
  return fields;
}

at::Tensor users_fields(const Arguments& arguments) {
  const at::Tensor array = read_npy(arguments.input);
  const auto require = [&](bool condition, const std::string& problem) {
    if (!condition) throw std::runtime_error(arguments.input + " " + problem);
  };
  require(array.dim() >= 2 && array.dim() <= 4 && array.size(-2) >= 8 && array.size(-1) >= 8,
          c10::str("has shape ", array.sizes(),
                   "; expected 2 to 4 dimensions that end in (lat, lon), each 8 or more"));
  require(array.isfinite().all().item<bool>(), "holds NaN or infinity; fill the gaps first");
  require(array.max().item<double>() > array.min().item<double>(),
          "is constant; there is nothing to restore");
  const at::Tensor fields = array.reshape({-1, 1, array.size(-2), array.size(-1)});
  return arguments.south_first ? fields.flip(2) : fields;
}

c10::Device usable_device(const std::string& name) {
  if (name == "cpu") return c10::kCPU;
  const auto refuse = [&](const std::string& problem) {
    return std::runtime_error("--device is \"" + name + "\"" + problem);
  };
  if (name != "cuda" && !name.starts_with("cuda:")) throw refuse("; expected cpu, cuda, or cuda:N");
  if (!c10::Dispatcher::singleton()
           .findSchemaOrThrow("discosphere::disco_conv", "")
           .hasKernelForDispatchKey(c10::DispatchKey::CUDA)) {
    throw refuse(", but this build has no CUDA kernels; see docs/gpu.md, or use --device cpu");
  }
  const int count = static_cast<uint8_t>(torch::cuda::device_count());
  if (count == 0) throw refuse(", but this machine has no GPU, or no driver for one; use --device cpu");
  for (int index = 0; index < count; ++index) {
    if (name == "cuda" || name == c10::str("cuda:", index))
      return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
  }
  throw refuse(c10::str("; this machine's GPUs are cuda:0 to cuda:", count - 1));
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    const auto value = [&]() -> std::string {
      if (++i == argc) throw std::runtime_error(flag + " needs a value\n" + kUsage);
      return argv[i];
    };
    if (flag == "--input") {
      arguments.input = value();
    } else if (flag == "--grid") {
      arguments.grid = value();
    } else if (flag == "--output") {
      arguments.output = value();
    } else if (flag == "--device") {
      arguments.device = usable_device(value());
    } else if (flag == "--south-first") {
      arguments.south_first = true;
    } else if (flag == "--steps") {
      const std::string text = value();
      int64_t steps = 0;
      if (std::from_chars(text.data(), text.data() + text.size(), steps).ptr != text.data() + text.size() ||
          steps < 1) {
        throw std::runtime_error("--steps is \"" + text + "\"; expected a whole number, 1 or more");
      }
      arguments.steps = steps;
    } else if (flag == "--help" || flag == "-h") {
      std::cout << kUsage;
      return std::nullopt;
    } else {
      throw std::runtime_error("unknown argument " + flag + "\n" + kUsage);
    }
  }
  return arguments;
}

Fields load_fields(const Arguments& arguments) {
  const at::Tensor raw = arguments.input.empty() ? planetary_waves(Grid::named(arguments.grid, 72, 144), 100)
                                                 : users_fields(arguments);
  const Grid grid = Grid::named(arguments.grid, raw.size(2), raw.size(3));
  const auto mean = raw.mean().item<double>();
  const auto unit = raw.std().item<double>();
  const auto standardized = [&](const at::Tensor& fields) {
    return ((fields - fields.mean()) / fields.std()).to(arguments.device, at::kFloat);
  };
  const at::Tensor fields = standardized(raw);
  if (fields.size(0) == 1) {
    std::cout << "The file has one field. It is held out, and the network learns from synthetic waves.\n";
    return {grid, standardized(planetary_waves(grid, 16)), fields, mean, unit};
  }
  const int64_t training = fields.size(0) * 4 / 5;
  return {grid, fields.slice(0, 0, training), fields.slice(0, training), mean, unit};
}
