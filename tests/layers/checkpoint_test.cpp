#include "../support/layer_args.h"
#include "support.h"

#include <torch/nn/modules/container/sequential.h>
#include <torch/serialize.h>

#include <sys/resource.h>

#include <csignal>
#include <fstream>

namespace {

using namespace support;
namespace fs = std::filesystem;
using torch::nn::Sequential;

const fs::path kFrozen = fs::path(TESTS_FOLDER) / "frozen";

void bumps(double u, double phi, std::span<double> values) {
  std::ranges::copy(std::array{1 - u * u, u * std::cos(phi), u * std::sin(phi) + 0.3}, values.begin());
}

Json frozen_layers() { return Json::parse(std::ifstream(kFrozen / "network.json")); }

template <size_t D>
ds::AvgPoolOptions<D> pool_options(const Json& args) {
  return ds::AvgPoolOptions<D>(args["kernel_size"].get<int64_t>())
      .stride(1)
      .padding(args["padding"].get<int64_t>());
}

Sequential network(const Json& layers, ds::Algorithm algorithm = ds::Algorithm::Auto) {
  Sequential model;
  for (const Json& entry : layers) {
    const std::string layer = entry["layer"];
    const Json& args = entry["args"];
    if (layer.starts_with("Discrete")) {
      ds::DiscoConvOptions options = conv_options(args).algorithm(algorithm);
      if (entry.contains("custom")) options.basis(ds::FilterBasis::custom(3, bumps));
      if (layer == "DiscreteContinuousConvS2") model->push_back(ds::DiscoConv(options));
      if (layer == "DiscreteContinuousConvTransposeS2") model->push_back(ds::DiscoConvTranspose(options));
    }
    if (layer == "NeighborhoodAttentionS2")
      model->push_back(ds::NeighborhoodAttention(attention_options(args)));
    if (layer == "AttentionS2") model->push_back(ds::Attention(attention_options(args)));
    if (layer == "ResampleS2") model->push_back(ds::Resample(grid_of(args, "in"), grid_of(args, "out")));
    if (layer == "AvgPool1dS2") model->push_back(ds::AvgPool1d(pool_options<1>(args)));
    if (layer == "AvgPool2dS2") model->push_back(ds::AvgPool2d(pool_options<2>(args)));
    if (layer == "AvgPool3dS2") model->push_back(ds::AvgPool3d(pool_options<3>(args)));
  }
  return model;
}

// Whether each layer gives its frozen output. A layer that keeps the shape adds its result to its input.
testing::AssertionResult gives_frozen_outputs(const Sequential& model) {
  const auto frozen = read_tensors(kFrozen / "activations.safetensors");
  const Json layers = frozen_layers();
  Tensor x = frozen.at("input");
  auto layer = model.ptr()->begin();
  for (size_t i = 0; i < layers.size(); ++i, ++layer) {
    const Tensor y =
        layers[i]["layer"] == "AvgPool3dS2" ? layer->forward(x.unsqueeze(1)).squeeze(1) : layer->forward(x);
    if (auto result = near(y, frozen.at(std::to_string(i)), 2e-5); !result)
      return result << " in layer " << i;
    x = y.sizes() == x.sizes() ? x + y : y;
  }
  return testing::AssertionSuccess();
}

// As in tests/python/frozen.py.
Sequential layers_on_new_grids() {
  const auto axis = [](double first, double step, int count) {
    std::vector<double> values(count);
    for (int n = 0; n < count; ++n) values[n] = first + step * n;
    return values;
  };
  const Grid south_first = Grid::from_latlon(axis(-90, 30, 7), axis(-180, 30, 12));
  const Grid band = Grid::from_latlon({30, 10, -10}, axis(0, 45, 8));
  const Grid box = Grid::from_latlon(axis(60, -15, 7), axis(-40, 20, 7));
  const Grid nested = Grid::healpix(4, ds::HealpixOrder::Nested);
  const Grid octahedral = Grid::octahedral(3);
  const Grid reduced = Grid::reduced_gaussian({5, 9, 12, 12, 9, 5});
  std::vector<double> longitudes = axis(0, 2.4, 40);
  for (double& longitude : longitudes) longitude = std::fmod(longitude, 6.25);
  const Grid spiral = Grid::from_points(axis(0.039, 0.078, 40), longitudes, axis(0.2, 0.005, 40));

  using Basis = ds::FilterBasis;
  const auto conv = [](const Grid& in, const Grid& out, const Basis& basis) {
    return ds::DiscoConvOptions(2, 2, in, out).basis(basis);
  };
  return Sequential(
      ds::DiscoConv(conv(south_first, nested, Basis::morlet(2, 2)).cutoff(0.7)),
      ds::DiscoConv(conv(band, south_first, Basis::morlet(2, 2)).cutoff(0.9)),
      ds::DiscoConv(conv(Grid::healpix(3, ds::HealpixOrder::Xy), reduced, Basis::piecewise_linear(3, 4))),
      ds::DiscoConv(conv(box, spiral, Basis::custom(3, bumps)).cutoff(0.6)),
      ds::DiscoConvTranspose(conv(Grid::healpix(3), octahedral, Basis::zernike(3))
                                 .normalization(ds::Normalization::Modal)
                                 .cutoff(0.8)),
      ds::NeighborhoodAttention(ds::AttentionOptions(2, spiral, spiral).cutoff(0.9)),
      ds::NeighborhoodAttention(ds::AttentionOptions(2, octahedral, octahedral)),
      ds::Attention(ds::AttentionOptions(2, reduced, reduced)), ds::Resample(octahedral, spiral),
      ds::AvgPool2d(ds::AvgPool2dOptions(2).grid(nested)));
}

std::string bytes_in(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

class Checkpoint : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  const fs::path folder = fs::temp_directory_path() / ("discosphere-test-" + std::to_string(getpid()));
  const fs::path path = folder / "model.safetensors";
};

TEST_F(Checkpoint, TheNetworkFrozenFromPythonGivesItsOutputsOnEveryPath) {
  for (const auto algorithm : {ds::Algorithm::Auto, ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
    Sequential model = network(frozen_layers(), algorithm);
    EXPECT_FALSE(gives_frozen_outputs(model));
    ds::load(*model, kFrozen / "network.safetensors");
    on_every_instruction_set([&] { EXPECT_TRUE(gives_frozen_outputs(model)); });
    EXPECT_TRUE(gives_frozen_outputs(
        Sequential(std::dynamic_pointer_cast<torch::nn::SequentialImpl>(model->clone()))));
  }
}

TEST_F(Checkpoint, LayersOnNewGridsFrozenFromPythonGiveTheirOutputs) {
  const Sequential loaded = layers_on_new_grids();
  ds::load(*loaded.ptr(), kFrozen / "new-grids.safetensors");
  torch::save(loaded, path.string());
  Sequential archived = layers_on_new_grids();
  torch::load(archived, path.string());

  const auto frozen = read_tensors(kFrozen / "new-grids-activations.safetensors");
  int number = 0;
  for (torch::nn::AnyModule& layer : *archived) {
    const std::string name = std::to_string(number++);
    EXPECT_TRUE(near(layer.forward(frozen.at("input." + name)), frozen.at("output." + name), 2e-5)) << name;
  }
}

// The Python tests load the file that this leaves in the build folder.
TEST_F(Checkpoint, SavedFilesAndArchivesLoadAgain) {
  Sequential model = network(frozen_layers());
  ds::load(*model, kFrozen / "network.safetensors");
  ds::save(*model, fs::path(BUILD_FOLDER) / "saved-from-cpp.safetensors");
  Sequential loaded = network(frozen_layers());
  ds::load(*loaded, fs::path(BUILD_FOLDER) / "saved-from-cpp.safetensors");
  EXPECT_TRUE(gives_frozen_outputs(loaded));

  torch::save(model, path.string());
  Sequential archived = network(frozen_layers());
  torch::load(archived, path.string());
  EXPECT_TRUE(gives_frozen_outputs(archived));
}

TEST_F(Checkpoint, AChangedOptionIsNamedAndTheModelIsLeftAlone) {
  Json layers = frozen_layers();
  torch::save(network(layers), path.string());
  layers[2]["args"]["basis_norm_mode"] = "nodal";
  Sequential model = network(layers);
  const Tensor before = model->parameters()[0].clone();
  EXPECT_REFUSED(ds::load(*model, kFrozen / "network.safetensors"), "layer \"2\"",
                 "basis_norm_mode is \"mean\" in the file and \"nodal\" in the model");
  EXPECT_TRUE(before.equal(model->parameters()[0]));
  EXPECT_REFUSED(torch::load(model, path.string()), "DiscoConv",
                 "basis_norm_mode is \"mean\" in the file and \"nodal\" in the model");
}

TEST_F(Checkpoint, FilesFromElsewhereNeedTheirConventionAndPicklesTheCommand) {
  const Grid grid = Grid::equiangular(6, 8);
  const ds::DiscoConvOptions options = ds::DiscoConvOptions(1, 1, grid, grid).bias(false);
  const std::string header =
      R"({"module.weight": {"dtype": "F16", "shape": [1, 1, 5], "data_offsets": [0, 10]}})";
  std::ofstream(path) << char(header.size()) << std::string(7, '\0') << header << std::string(10, '\x3c');
  ds::DiscoConv current(options);
  EXPECT_REFUSED(ds::load(*current, path), "which release",
                 "basis_norm_mode is \"mean\" in torch-harmonics-0.9.0");
  EXPECT_REFUSED(ds::load(*current, path, ds::Convention::TorchHarmonics_0_8_0),
                 "Build it with that convention");
  ds::DiscoConv old(ds::DiscoConvOptions(options).convention(ds::Convention::TorchHarmonics_0_8_0));
  ds::load(*old, path, ds::Convention::TorchHarmonics_0_8_0);
  EXPECT_TRUE(old->weight.eq(1 + 0x3c / 1024.0).all().item<bool>());

  torch::save(current, path.string());
  EXPECT_REFUSED(ds::load(*current, path), "pickle", "python -m discosphere to-safetensors");
  EXPECT_REFUSED(ds::load(*current, folder), "no such file");
}

// With the buffers "a", "b" and so on.
torch::nn::Module holding(const std::vector<Tensor>& buffers) {
  torch::nn::Module model;
  for (size_t i = 0; i < buffers.size(); ++i) model.register_buffer({static_cast<char>('a' + i)}, buffers[i]);
  return model;
}

TEST_F(Checkpoint, ValuesThatTheModelCannotHoldAreRefused) {
  ds::save(holding({at::tensor({1e300}, at::kDouble), at::tensor({2.0}, at::kDouble)}), path);
  const Tensor wide = at::zeros({1}, at::kDouble);
  auto narrow = holding({at::zeros({1}), wide});
  EXPECT_REFUSED(ds::load(narrow, path), "\"a\" holds 1e+300", "too large for float32");
  auto tied = holding({wide, wide});
  EXPECT_REFUSED(ds::load(tied, path), "\"a\" and \"b\" are tied");
  EXPECT_EQ(wide.item<double>(), 0);
}

TEST_F(Checkpoint, AnArchiveLoadsOnlyIntoItsOwnType) {
  const auto check = [&](auto saved, auto model, at::ScalarType wide, const char* types) {
    saved->to(wide);
    torch::save(saved, path.string());
    const Tensor before = model->weight.clone();
    EXPECT_REFUSED(torch::load(model, path.string()), "parameter \"weight\"", types);
    EXPECT_TRUE(model->weight.equal(before));
    model->to(wide);
    torch::load(model, path.string());
    EXPECT_TRUE(model->weight.equal(saved->weight));
  };
  const Grid grid = Grid::equiangular(6, 8);
  const ds::DiscoConvOptions local(2, 2, grid, grid);
  check(ds::DiscoConv(local), ds::DiscoConv(local), at::kDouble,
        "float64 in the archive and float32 in the model");
  const ds::SpectralConvOptions global(2, 2, grid, grid);
  check(ds::SpectralConv(global), ds::SpectralConv(global), at::kComplexDouble,
        "complex128 in the archive and complex64 in the model");
}

TEST_F(Checkpoint, EveryFloat8TypeLoads) {
  for (const auto type : {at::kFloat8_e4m3fn, at::kFloat8_e4m3fnuz, at::kFloat8_e5m2, at::kFloat8_e5m2fnuz,
                          at::kFloat8_e8m0fnu}) {
    ds::save(holding({at::full({1}, 4.0).to(type)}), path);
    auto model = holding({at::zeros({1})});
    ds::load(model, path);
    EXPECT_EQ(model.buffers()[0].item<float>(), 4);
  }
}

TEST_F(Checkpoint, ALoadThatFailsHalfwayIsRolledBack) {
  ds::save(holding({at::ones({2}), at::ones({2}), at::ones({2})}), path);
  auto model = holding({at::zeros({2}), at::zeros({1}).expand({2}), at::zeros({2})});
  EXPECT_REFUSED(ds::load(model, path), "single memory location");
  EXPECT_FALSE(at::cat(model.buffers()).any().item<bool>());
}

TEST_F(Checkpoint, SavingFollowsLinksAndRespectsReadOnlyFiles) {
  auto model = holding({at::ones({2})});
  fs::create_symlink(path.filename(), folder / "latest");
  ds::save(model, folder / "latest");
  EXPECT_TRUE(fs::is_symlink(folder / "latest") && fs::is_regular_file(path));
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_REFUSED(ds::save(model, folder / "latest"), "read-only", "Permission denied");
}

TEST_F(Checkpoint, ABadPathIsExplained) {
  auto model = holding({at::ones({2})});
  ds::save(model, path);
  EXPECT_REFUSED(ds::save(model, path.string() + '\0' + ".new"), "NUL");
  EXPECT_REFUSED(ds::load(model, path.string() + '\0' + ".new"), "NUL");
  EXPECT_REFUSED(ds::save(model, folder / std::string(300, 'x')), "cannot write", "too long");
  EXPECT_REFUSED(ds::load(model, folder / std::string(300, 'x')), "cannot load", "too long");
}

TEST_F(Checkpoint, AFullDiskOrACrashLeavesTheOldFileWhole) {
  Sequential model = network(frozen_layers());
  std::ofstream(path) << "the old file";
  const auto save_with_little_room = [&](sighandler_t on_overflow) {
    const rlimit little{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &little);
    std::ignore = std::signal(SIGXFSZ, on_overflow);
    _exit(refuses([&] { ds::save(*model, path); }, {"cannot write", "unchanged"}) ? 0 : 1);
  };
  EXPECT_EXIT(save_with_little_room(SIG_IGN), testing::ExitedWithCode(0), "");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  EXPECT_EXIT(save_with_little_room([](int) { std::ignore = std::raise(SIGKILL); }),
              testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(bytes_in(path), "the old file");
}

TEST_F(Checkpoint, MigrationKeepsTheOutputsOrTheOldConvention) {
  const Grid grid = Grid::legendre_gauss(8, 12);
  const auto old = ds::Convention::TorchHarmonics_0_8_0;
  const auto options =
      ds::DiscoConvOptions(4, 4, grid, grid).basis(ds::FilterBasis::zernike(3)).convention(old);
  const ds::DiscoConv rescaled(ds::DiscoConvOptions(options).normalization(ds::Normalization::Support));
  const ds::DiscoConv stuck(ds::DiscoConvOptions(options).normalization(ds::Normalization::None));
  const ds::NeighborhoodAttention attention(ds::AttentionOptions(4, grid, grid).num_heads(2).convention(old));
  attention.ptr()->q_bias.detach().normal_();
  Sequential model(rescaled, attention, stuck, ds::DiscoConv(options));
  model->to(at::kDouble);
  const Tensor x = random_field(1, 4, grid);
  const Tensor output = model->forward(x);
  const Tensor weight = rescaled->weight.clone();

  const std::vector<std::string> left = ds::migrate(*model, ds::kDefaultConvention);
  ASSERT_EQ(left.size(), 1U);
  EXPECT_TRUE(left[0].starts_with("layer \"2\" keeps convention \"torch-harmonics-0.8.0\"")) << left[0];
  EXPECT_EQ(stuck->options.convention(), old);
  EXPECT_EQ(rescaled->options.convention(), ds::kDefaultConvention);
  EXPECT_EQ(attention->options.convention(), ds::kDefaultConvention);
  EXPECT_FALSE(near(rescaled->weight, weight, 0.01));
  EXPECT_TRUE(near(model->forward(x), output, 1e-6));
  EXPECT_TRUE(near(model->clone()->as<Sequential>()->forward(x), output, 1e-6));
}

}  // namespace
