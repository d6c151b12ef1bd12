#include "../support/oracle.h"
#include "support.h"
#include "thread_mesh.h"

#include <discosphere/distributed/distributed.h>

namespace {

using namespace support;
namespace dd = ds::distributed;

// 4x5 leaves ranks without a band on the coarse grid; 2x1 and 3x1 overlap the halo's travel on the tall one.
constexpr std::array<std::pair<int, int>, 6> kMeshes{{{1, 1}, {2, 1}, {3, 1}, {7, 1}, {1, 3}, {4, 5}}};

Grid fine_grid() { return Grid::equiangular(17, 18); }
Grid coarse_grid() { return Grid::legendre_gauss(9, 12); }

Tensor block_of(Tensor field, const dd::Mesh& mesh) {
  if (field.dim() == 3) {
    const int64_t rank = mesh.polar.rank() * mesh.azimuth.size() + mesh.azimuth.rank();
    return field.tensor_split(mesh.polar.size() * mesh.azimuth.size(), 2)[rank].detach().clone();
  }
  for (const auto& [axis, group] : {std::pair(2, mesh.polar), std::pair(3, mesh.azimuth)}) {
    field =
        field.split_with_sizes(dd::compute_split_shapes(field.size(axis), group.size()), axis)[group.rank()];
  }
  return field.detach().clone();
}

// The output and the inputs' gradients. The parameters get the gradient of ⟨output, grad⟩, plus that of a
// penalty on the first input's gradient if `second_order`.
template <class Layer>
Tensors train(Layer& layer, Tensors inputs, const Tensor& grad, bool second_order) {
  for (Tensor& input : inputs) input = input.detach().requires_grad_();
  Tensor output;
  if constexpr (requires { layer->forward(grad, grad, grad); }) {
    output = layer->forward(inputs[0], inputs[1], inputs[2]);
  } else {
    output = layer->forward(inputs[0]);
  }
  Tensor loss = (output.sin() * grad).sum();
  if (second_order)
    loss = loss + torch::autograd::grad({loss}, {inputs[0]}, {}, true, true)[0].square().sum();
  layer->zero_grad();
  loss.backward();
  Tensors results{output};
  for (const Tensor& input : inputs) results.push_back(input.grad());
  return results;
}

// In float64, with the serial layer's parameters.
template <class Split, class Serial, class Options>
Split split_copy(const Serial& serial, const Options& options, const dd::Mesh& mesh) {
  Split layer(options, mesh);
  layer->to(at::kDouble);
  for (const auto& item : layer->named_parameters())
    item.value().detach().copy_(serial->named_parameters()[item.key()].detach());
  return layer;
}

template <class Serial, class Split, class Options>
void expect_like_serial(const Options& options, const Tensors& inputs, int64_t out_channels) {
  Serial serial(options);
  serial->to(at::kDouble);
  for (const Tensor& parameter : serial->parameters()) parameter.detach().uniform_(-1, 1);
  const Tensor grad = random_field(inputs[0].size(0), out_channels, options.out_grid());
  for (const bool second_order : {false, true}) {
    const Tensors expected = train(serial, inputs, grad, second_order);
    for (const auto& [polar, azimuth] : kMeshes) {
      on_mesh(polar, azimuth, [&](const dd::Mesh& mesh) {
        auto layer = split_copy<Split>(serial, options, mesh);
        Tensors blocks;
        for (const Tensor& input : inputs) blocks.push_back(block_of(input, mesh));
        const Tensors found = train(layer, blocks, block_of(grad, mesh), second_order);
        dd::sum_gradients(layer->parameters(), mesh);
        for (size_t i = 0; i < found.size(); ++i)
          EXPECT_TRUE(near(found[i], block_of(expected[i], mesh), 1e-11)) << i << *layer;
        for (const auto& item : layer->named_parameters()) {
          if (item.key() == "k_bias" && !serial->named_parameters().contains("k_norm_weights"))
            continue;  // zero
          EXPECT_TRUE(near(item.value().grad(), serial->named_parameters()[item.key()].grad(), 1e-11))
              << item.key();
        }
      });
    }
  }
}

void expect_convolutions_like_serial(const ds::DiscoConvOptions& options) {
  const Tensor input = random_field(2, options.in_channels(), options.in_grid());
  expect_like_serial<ds::DiscoConv, dd::DiscoConv>(options, {input}, options.out_channels());
  expect_like_serial<ds::DiscoConvTranspose, dd::DiscoConvTranspose>(options, {input},
                                                                     options.out_channels());
}

ds::DiscoConvOptions tall_options() {
  return ds::DiscoConvOptions(3, 2, Grid::equiangular(61, 10), Grid::lobatto(50, 15))
      .cutoff(0.11)
      .basis(ds::FilterBasis::morlet(2, 2));
}

TEST(Split, ConvolutionsEqualTheSerialOnes) {
  for (const ds::Algorithm algorithm : {ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
    expect_convolutions_like_serial(
        tall_options().normalization(ds::Normalization::Mean).algorithm(algorithm));
    expect_convolutions_like_serial(ds::DiscoConvOptions(4, 6, fine_grid(), coarse_grid())
                                        .groups(2)
                                        .cutoff(1.2)
                                        .algorithm(algorithm)
                                        .normalization(ds::Normalization::Modal));
    // Most rings are in no disk.
    expect_convolutions_like_serial(
        ds::DiscoConvOptions(2, 2, Grid::equiangular(9, 12), fine_grid()).cutoff(0.01).algorithm(algorithm));
  }
}

TEST(Split, MaskedLayersEqualTheSerialOnes) {
  const Tensor mask = random_field(2, 1, coarse_grid()) > 0;
  const Tensor input = random_field(2, 2, coarse_grid()).masked_fill(~mask, NAN);
  const auto expect_equal = [&]<class Serial, class Split>(const auto& options, const auto& call) {
    Serial serial(options);
    serial->to(at::kDouble);
    const Tensor expected = call(serial, input, mask);
    for (const auto& [polar, azimuth] : kMeshes) {
      on_mesh(polar, azimuth, [&](const dd::Mesh& mesh) {
        auto layer = split_copy<Split>(serial, options, mesh);
        EXPECT_TRUE(
            near(call(layer, block_of(input, mesh), block_of(mask, mesh)), block_of(expected, mesh), 1e-11))
            << *layer;
      });
    }
  };
  const auto call = [](auto& layer, const Tensor& x, const Tensor& valid) { return layer(x, valid); };
  const auto attend = [](auto& layer, const Tensor& x, const Tensor& valid) {
    return layer(x, Tensor(), Tensor(), valid);
  };
  const Grid grid = coarse_grid();
  expect_equal.operator()<ds::DiscoConv, dd::DiscoConv>(ds::DiscoConvOptions(2, 3, grid, fine_grid()), call);
  expect_equal.operator()<ds::NeighborhoodAttention, dd::NeighborhoodAttention>(
      ds::AttentionOptions(2, grid, grid), attend);
  expect_equal.operator()<ds::Fill, dd::Fill>(ds::FillOptions(grid, 0.5), call);
  for (const auto mode : {ds::ResampleMode::Bilinear, ds::ResampleMode::Conservative})
    expect_equal.operator()<ds::Resample, dd::Resample>(ds::ResampleOptions(grid, fine_grid()).mode(mode),
                                                        call);
}

TEST(Split, FlatGridsEqualTheSerialLayers) {
  const Grid nested = Grid::healpix(4, ds::HealpixOrder::Nested);
  const Grid stations = oracle::scattered({47});
  const Grid south_first =
      Grid::from_latlon({-80, -60, -40, -20, 0, 20, 40, 60}, {-180, -120, -60, 0, 60, 120});
  for (const auto& [in, out] : {std::pair{nested, Grid::octahedral(2)},
                                {stations, coarse_grid()},
                                {oracle::scattered({8, 9}), stations},
                                {south_first, fine_grid()}}) {
    expect_convolutions_like_serial(
        ds::DiscoConvOptions(2, 3, in, out).cutoff(0.5).normalization(ds::Normalization::Mean));
    expect_like_serial<ds::NeighborhoodAttention, dd::NeighborhoodAttention>(
        ds::AttentionOptions(4, in, out).num_heads(2).cutoff(0.7),
        {random_field(2, 4, out), random_field(2, 4, in), random_field(2, 4, in)}, 4);
  }
  for (const Grid& in : {nested, Grid::legendre_gauss(8, 36), south_first}) {
    for (const Grid& out : {stations, fine_grid()}) {
      for (const auto mode : {ds::ResampleMode::Bilinear, ds::ResampleMode::BilinearSpherical})
        expect_like_serial<ds::Resample, dd::Resample>(ds::ResampleOptions(in, out).mode(mode),
                                                       {random_field(2, 3, in)}, 3);
    }
  }
}

TEST(Split, ACustomBasisIsCutFromItsWholeTable) {
  const auto basis = ds::FilterBasis::custom(2, [](double u, double phi, std::span<double> values) {
    values[0] = 1 - u;
    values[1] = u * std::sin(phi) + 0.2;
  });
  expect_convolutions_like_serial(
      tall_options().basis(basis).normalization(ds::Normalization::Mean).bias(false));
}

TEST(Split, AttentionEqualsTheSerialOneInAllDirections) {
  for (const auto& [in, out] :
       {std::pair(fine_grid(), fine_grid()), {fine_grid(), coarse_grid()}, {coarse_grid(), fine_grid()}}) {
    const Tensors inputs{random_field(2, 4, out), random_field(2, 4, in), random_field(2, 4, in)};
    const auto options = ds::AttentionOptions(4, in, out).cutoff(0.55);
    expect_like_serial<ds::NeighborhoodAttention, dd::NeighborhoodAttention>(options, inputs, 4);
    expect_like_serial<ds::NeighborhoodAttention, dd::NeighborhoodAttention>(
        ds::AttentionOptions(options).num_heads(2).qk_norm(true).learn_scale(true).out_channels(6), inputs,
        6);
  }
}

TEST(Split, ResamplingEqualsTheSerialOne) {
  for (const ds::ResampleMode mode : {ds::ResampleMode::Bilinear, ds::ResampleMode::BilinearSpherical}) {
    for (const auto& [in, out] : {std::pair(fine_grid(), coarse_grid()),
                                  {coarse_grid(), fine_grid()},
                                  {Grid::equiangular(9, 7), fine_grid()},
                                  {Grid::equidistant(7, 5), Grid::equiangular(40, 5)}}) {
      expect_like_serial<ds::Resample, dd::Resample>(ds::ResampleOptions(in, out).mode(mode),
                                                     {3 * random_field(2, 3, in)}, 3);
    }
  }
}

TEST(Split, OnlyTheHaloTravelsAndWorkOverlapsIt) {
  const Grid grid = Grid::equiangular(61, 10);  // a cutoff of 0.11 reaches two rings
  on_mesh(3, 1, [&](const dd::Mesh& mesh) {
    dd::DiscoConv layer(ds::DiscoConvOptions(3, 5, grid, grid).cutoff(0.11), mesh);
    EXPECT_NE(printed(*layer).find("while the halo travels"), std::string::npos);
    layer(block_of(torch::ones({2, 3, 61, 10}), mesh).requires_grad_()).sum().backward();
    const int64_t neighbours = mesh.polar.rank() == 1 ? 2 : 1;
    const int64_t halo = 2 * 3 * 2 * 10;
    EXPECT_EQ(dynamic_cast<ThreadBackend&>(*ds::detail::backend_of(mesh.polar, at::kCPU)).numbers_sent,
              2 * neighbours * halo);
  });
}

TEST(Split, ClonesAndCheckpointsCarryOver) {
  const auto options = tall_options().normalization(ds::Normalization::Mean);
  const Tensor input = random_field(1, 3, options.in_grid(), at::kFloat);
  const std::string path = testing::TempDir() + "split.safetensors";
  ds::DiscoConv serial(options);
  ds::save(*serial, path);
  const Tensor expected = serial(input);
  on_mesh(2, 2, [&](const dd::Mesh& mesh) {
    dd::DiscoConv layer(options, mesh);
    ds::load(*layer, path);
    EXPECT_TRUE(ds::migrate(*layer, ds::Convention::TorchHarmonics_0_9_2).empty());
    const auto copy = std::dynamic_pointer_cast<dd::DiscoConvImpl>(layer->clone());
    EXPECT_TRUE(near(copy->forward(block_of(input, mesh)), block_of(expected, mesh), 1e-5));
    dd::DiscoConv other(tall_options(), mesh);
    EXPECT_THROW(ds::load(*other, path), std::invalid_argument);
  });
  std::filesystem::remove(path);
}

TEST(Split, EveryRankNeedsAPoint) {
  EXPECT_EQ(dd::compute_split_shapes(11, 4), (std::vector<int64_t>{3, 3, 3, 2}));
  on_mesh(10, 1, [](const dd::Mesh& mesh) {
    EXPECT_THROW(dd::Resample(ds::ResampleOptions(fine_grid(), coarse_grid()), mesh), std::invalid_argument);
  });
}

}  // namespace
