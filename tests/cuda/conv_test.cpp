// The GPU's convolution passes against the oracle, with every schedule forced in turn.
#include "../support/oracle.h"
#include "fields.h"

#include <discosphere/disco/cuda/passes.h>
#include <discosphere/disco/plan.h>

#include <random>

namespace {

using namespace support;
namespace gpu = ds::detail::gpu;
using ds::detail::Schedule;
using ds::detail::Side;

struct Channels {
  int64_t in;
  int64_t out;
  int64_t groups = 1;
};

auto plan_of(const oracle::Filter& filter) {
  return ds::detail::ConvPlan::of(ds::detail::StencilOptions{
      filter.in, filter.out, ds::FilterBasis::named(filter.basis, filter.shape), filter.cutoff,
      ds::normalization_named(filter.normalization), ds::zero_support_named(filter.zero_support),
      ds::kDefaultConvention, filter.transposed});
}

Function dense(const oracle::Filter& filter, int64_t groups, const Tensor& psi) {
  return [=](const Tensors& t) {
    const Tensor z = torch::einsum("kqi,bci->bckq", {psi, t[0].flatten(2)}).unflatten(1, {groups, -1});
    const Tensor y = torch::einsum("gock,bgckq->bgoq", {t[1].unflatten(0, {groups, -1}), z}).flatten(1, 2);
    return (y + t[2].unsqueeze(1)).unflatten(2, {filter.out.nlat(), filter.out.nlon()});
  };
}

// Direct, spectral mixing on either side, and the two sharing the rings at random.
std::vector<Schedule> schedules(const oracle::Filter& filter, std::mt19937& random) {
  const auto split = [&](const Grid& grid, double spectral_share) {
    ds::detail::RingSplit rings;
    for (int64_t ring = 0; ring < grid.nlat(); ++ring) {
      (std::bernoulli_distribution(spectral_share)(random) ? rings.spectral : rings.direct).push_back(ring);
    }
    return rings;
  };
  std::vector<Schedule> all;
  for (const auto& [share, mixing_side] : {std::pair{0.0, Side::Output},
                                           {1.0, Side::Output},
                                           {1.0, Side::Input},
                                           {0.5, Side::Output},
                                           {0.5, Side::Input}}) {
    Schedule& schedule = all.emplace_back();
    schedule.mixing_side = mixing_side;
    schedule.forward = split(filter.out, share);
    schedule.adjoint = split(filter.in, share);
  }
  return all;
}

// Tiny memories make bands, chunks and windows of a ring or two.
void execute(const gpu::TensorPass& pass, bool tiny_memories) {
  gpu::Call call(pass.source);
  if (tiny_memories) call.gpu().l2_bytes = call.gpu().work_bytes = 64;
  gpu::execute(call, pass);
}

// `inputs` are the field, the weight and the bias; `expected` is as with_gradients returns it.
void check_layer(const ds::detail::ConvLayer& layer, const Tensors& inputs, const Tensor& grad,
                 const Tensors& expected, std::mt19937& random) {
  const auto toss = [&] { return std::bernoulli_distribution()(random); };
  const auto poisoned = [&](const Tensor& like) { return placed(torch::full_like(like, NAN), toss()); };
  const double tolerance = tolerance_of(grad.scalar_type());

  gpu::TensorPass forward(layer, false, placed(inputs[0], toss()));
  forward.target = poisoned(grad);
  forward.weight = inputs[1].to(gpu_device());
  forward.bias = inputs[2].to(gpu_device());
  execute(forward, toss());
  EXPECT_TRUE(near(forward.target.cpu(), expected[0], tolerance)) << "output";

  const bool first_for_input = toss();
  for (const auto& [for_input, for_weight] : {std::pair{true, true}, {first_for_input, !first_for_input}}) {
    gpu::TensorPass backward(layer, true, placed(grad, toss()));
    if (for_input) {
      backward.target = poisoned(inputs[0]);
      backward.weight = forward.weight;
    }
    if (for_weight) {
      backward.layer_input = placed(inputs[0], toss());
      backward.gradient = ds::detail::as_sums(torch::zeros_like(forward.weight));
    }
    execute(backward, toss());
    EXPECT_TRUE(!for_input || near(backward.target.cpu(), expected[1], tolerance)) << "input's gradient";
    EXPECT_TRUE(!for_weight || near(backward.gradient.cpu(), expected[2], tolerance)) << "weight's gradient";
  }
}

Tensor dense_table(const oracle::Filter& filter) {
  return torch::tensor(oracle::psi(filter), at::kDouble)
      .view({-1, filter.out.nlat() * filter.out.nlon(), filter.in.nlat() * filter.in.nlon()});
}

void check(const oracle::Filter& filter, const std::vector<Channels>& widths, size_t types = 2,
           double fill = 0) {
  const auto plan = plan_of(filter);
  const Tensor psi = dense_table(filter);
  std::mt19937 random(torch::randint(1 << 30, {}).item<int>());
  for (const Channels& channels : widths) {
    for (const at::ScalarType type : std::span(kTypes).first(types)) {
      SCOPED_TRACE(c10::str(filter.in, " -> ", filter.out, ", channels ", channels.in, " -> ", channels.out,
                            " in ", channels.groups, ", K = ", plan->stencil().basis_size, ", ", type));
      const Tensors inputs{
          random_field(2, channels.in, filter.in, type),
          torch::randn({channels.out, channels.in / channels.groups, plan->stencil().basis_size}, type),
          torch::randn({channels.out}, type)};
      const Tensor grad = random_field(2, channels.out, filter.out, type);
      if (fill != 0) {  // in different samples, so that the two never meet
        inputs[0][0][1].slice(0, 1, 3).slice(1, 3, 5).fill_(fill);
        grad[1][0][-2][-1].fill_(-fill);
      }
      const Tensors expected = with_gradients(dense(filter, channels.groups, psi), in_float64(inputs), grad);
      for (const Schedule& schedule : schedules(filter, random)) {
        SCOPED_TRACE(describe(schedule));
        check_layer({*plan, channels.groups, schedule}, inputs, grad, expected, random);
      }
    }
  }
}

TEST(GpuConv, ChannelCountsAroundPacksAndWarps) {
  std::vector<Channels> widths;
  for (const int64_t count : {1, 3, 4, 8, 9, 33, 128, 131, 264}) widths.push_back({count, count % 7 + 1});
  widths.push_back({5, 133});
  check({Grid::equiangular(4, 6), Grid::equiangular(3, 6), "morlet", {3, 3}, 1.3}, widths);
}

TEST(GpuConv, AFillValueReachesItsDisksAlone) {
  const Grid fine = Grid::equiangular(7, 20);
  const Grid coarse = Grid::legendre_gauss(5, 15);
  check({fine, coarse, "zernike", {2}, 0.6}, {{6, 4, 2}, {5, 3}}, 3, 1e20);
  check({coarse, fine, "morlet", {3, 4}, 0.7}, {{2, 3}}, 1, 1e20);
}

TEST(GpuConv, NarrowAndWideGroupsInEveryType) {
  check({Grid::equiangular(6, 10), Grid::legendre_gauss(3, 5), "zernike", {3}, 0.9},
        {{19, 19, 19}, {5, 45, 5}, {40, 5, 5}, {16, 8}, {34, 42, 2}, {48, 72, 3}}, kTypes.size());
}

TEST(GpuConv, AnyLongitudeRatioInBothCentrings) {
  for (const auto& [in, out] : {std::pair{12, 4}, {4, 12}, {12, 9}, {7, 11}, {1, 5}, {6, 1}}) {
    for (const bool transposed : {false, true}) {
      check({Grid::equiangular(3, in),
             Grid::legendre_gauss(2, out),
             "zernike",
             {2},
             1.65,
             "mean",
             "legacy",
             transposed},
            {{4, 3}});
    }
  }
}

TEST(GpuConv, LongRunsAreSplitIntoSlices) {
  check({Grid::equiangular(3, 270), Grid::equiangular(3, 30), "zernike", {2}, 0.9}, {{20, 2}}, 1);
  check({Grid::equiangular(3, 70), Grid::equiangular(3, 35), "morlet", {3, 3}, 2.1}, {{8, 8}}, kTypes.size());
  check({Grid::equiangular(3, 67), Grid::legendre_gauss(2, 71), "zernike", {2}, 1.0}, {{3, 6, 3}});
}

TEST(GpuConv, EveryBasisSizeUpToSeveralChunks) {
  // Narrow hats miss a grid this small; dividing by their own mean would magnify rounding noise.
  for (const int64_t size : {1, 4, 5, 9, 10, 19}) {
    check({Grid::lobatto(4, 7), Grid::lobatto(3, 7), "piecewise linear", {2, size}, 1.4, "geometric"},
          {{3, 2}, {4, 6, 2}}, 1);
  }
}

TEST(GpuConv, ShiftedGridsAndRingsThatNoDiskReaches) {
  const Grid cells = Grid::from_rings({0.2, 0.5, 1.5, 2.9}, {}, 10, 0.31);
  check({cells, Grid::equiangular(9, 15), "morlet", {2, 2}, 0.35}, {{3, 4}, {4, 2, 2}});
  check({Grid::equiangular(9, 15), cells, "morlet", {2, 2}, 0.25}, {{3, 4}, {4, 2, 2}});
}

TEST(GpuConv, ManyRingsTakeSeveralWindows) {
  check({Grid::equiangular(23, 6), Grid::legendre_gauss(14, 4), "zernike", {2}, 0.3}, {{5, 3}, {3, 6, 3}},
        kTypes.size());
}

Schedule all_spectral(const Grid& grid, Side mixing_side) {
  const ds::detail::RingList rings = gpu::all_rings(ds::detail::size_of(grid));
  return {.mixing_side = mixing_side, .forward = {{}, rings}, .adjoint = {{}, rings}};
}

// Unscaled, the mean's mode would overflow, and the small fields' modes would lose most of their digits.
TEST(GpuConv, Float16SpectraOfLargeAndSmallFields) {
  const Grid grid = Grid::legendre_gauss(2, 360);
  const oracle::Filter filter{grid, grid, "zernike", {2}, 0.3};
  const auto plan = plan_of(filter);
  const Function reference = dense(filter, 1, dense_table(filter));
  std::mt19937 random(1);
  for (const auto& [mean, spread, weight, grad_spread] :
       {std::tuple{5e4, 2e3, 0.05, 1e-2}, {0.0, 2e-4, 30.0, 1e2}, {0.0, 1.0, 30.0, 2e-4}}) {
    SCOPED_TRACE(c10::str("mean ", mean, ", spread ", spread));
    const Tensors inputs{(mean + spread * random_field(1, 4, grid)).to(at::kHalf),
                         (weight * torch::randn({3, 4, 3})).to(at::kHalf), torch::zeros({3}, at::kHalf)};
    const Tensor grad = (grad_spread * random_field(1, 3, grid)).to(at::kHalf);
    const Tensors expected = with_gradients(reference, in_float64(inputs), grad);
    for (const Side mixing_side : {Side::Input, Side::Output}) {
      check_layer({*plan, 1, all_spectral(grid, mixing_side)}, inputs, grad, expected, random);
    }
  }
}

TEST(GpuConv, ABadValueDoesNotChangeAFloat16Scale) {
  const Grid grid = Grid::legendre_gauss(4, 400);
  const auto options = ds::DiscoConvOptions(3, 4, grid, grid).cutoff(0.5).algorithm(ds::Algorithm::Spectral);
  const Tensor weight = torch::randn({4, 3, options.basis().size()}, at::kHalf).to(gpu_device());
  const Tensor input = placed(random_field(1, 3, grid, at::kHalf) / 1000, /*aligned=*/false);
  const auto other_rings = [&] { return ds::disco_conv(input, weight, {}, options).slice(2, 1).cpu(); };
  const Tensor expected = other_rings();
  for (const double bad : {NAN, INFINITY}) {
    input[0][1][0][3].fill_(bad);
    EXPECT_TRUE(near(other_rings(), expected, 0));
  }
}

TEST(GpuMemory, TheSpectralFormStaysWithinItsWorkMemory) {
  const Grid grid = Grid::equiangular(181, 24);
  const auto plan = plan_of({grid, grid, "zernike", {2}, 0.02});
  for (const Channels channels : {Channels{60, 5, 5}, {20, 20}}) {
    for (const Side mixing_side : {Side::Input, Side::Output}) {
      const Schedule schedule = all_spectral(grid, mixing_side);
      gpu::TensorPass pass({*plan, channels.groups, schedule}, true,
                           placed(random_field(1, channels.out, grid, at::kHalf)));
      pass.layer_input = placed(random_field(1, channels.in, grid, at::kHalf));
      pass.target = torch::empty_like(pass.layer_input);
      pass.weight =
          torch::randn({channels.out, channels.in / channels.groups, 3}, at::kHalf).to(gpu_device());
      pass.gradient = torch::zeros_like(pass.weight, at::kFloat);
      gpu::Call call(pass.source);
      const auto peak = [&] { return peak_gpu_bytes_of([&] { gpu::execute(call, pass); }); };
      peak();  // makes the tables
      constexpr int64_t kLimit = 500'000;
      EXPECT_GT(peak(), 2 * kLimit);
      call.gpu().work_bytes = kLimit;
      EXPECT_LE(peak(), kLimit) << channels.in << " channels, " << describe(schedule);
    }
  }
}

TEST(GpuSchedule, KeepsTheCpusSpectralRingsOnlyWhereTheyAreMuchWorkOrAskedFor) {
  const Grid grid = Grid::equiangular(91, 360);
  const auto plan = plan_of({grid, grid, "morlet", {3, 3}, 0.2});
  const auto spectral_rings = [&](const auto& scheduler, int64_t groups, ds::Algorithm algorithm) {
    return std::invoke(scheduler, *plan, ds::detail::Mixing{groups, 1, 1}, algorithm).forward.spectral;
  };
  for (const int64_t groups : {4, 512}) {
    const auto on_cpu = spectral_rings(&ds::detail::ConvPlan::schedule, groups, ds::Algorithm::Auto);
    ASSERT_FALSE(on_cpu.empty());
    EXPECT_EQ(spectral_rings(gpu::choose_schedule, groups, ds::Algorithm::Auto),
              groups == 4 ? ds::detail::RingList() : on_cpu);
    EXPECT_EQ(spectral_rings(gpu::choose_schedule, groups, ds::Algorithm::Spectral).size(), 91U);
  }
}

// A depthwise layer on the last rings, where a few channels alone must give the same as among all.
void check_last_rings() {
  const Grid grid = Grid::equiangular(16385, 128);
  const auto plan = plan_of({grid, grid, "zernike", {1}, 1e-5});
  const auto last = [](const Tensor& field) { return field.slice(2, -2); };
  const Tensor weight = torch::randn({1032, 1, 1}, at::kBFloat16).to(gpu_device());
  const Tensor input = huge_field({1, 1032, 16385, 128});
  last(input).normal_();
  const Tensor few = torch::empty({1, 8, 16385, 128}, input.options(), at::MemoryFormat::ChannelsLast);
  last(few).copy_(last(input).slice(1, -8));

  Schedule schedule;
  schedule.forward.direct = {16383};
  schedule.forward.spectral = {16384};
  const auto convolve = [&](const Tensor& field) {
    gpu::TensorPass pass({*plan, field.size(1), schedule}, false, field);
    pass.target = torch::empty(field.sizes(), field.options(), at::MemoryFormat::ChannelsLast);
    last(pass.target).fill_(NAN);
    pass.weight = weight.slice(0, -field.size(1));
    execute(pass, false);
    return last(pass.target).slice(1, -8).cpu();
  };
  const Tensor actual = convolve(input);
  const Tensor expected = convolve(few);
  for (const int64_t ring : {0, 1}) {
    EXPECT_GT(expected.select(2, ring).abs().max().item<double>(), 0);
    EXPECT_TRUE(near(actual.select(2, ring), expected.select(2, ring), tolerance_of(at::kBFloat16)));
  }
}

TEST(GpuOffsets, ConvolutionPast2To31) { SKIP_IF_OUT_OF_MEMORY(check_last_rings()) }

}  // namespace
