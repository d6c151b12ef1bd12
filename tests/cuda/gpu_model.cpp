// `make gpu-model`: for each convolution and neighbourhood attention, the plan and estimated time on an H100,
// and the memory traffic that the simulator counts on a smaller copy.
#include "library_calls.h"
#include "simulator.h"

#include "../../bench/gpu_candidates.h"

#include <discosphere/attention/cuda/planner.h>
#include <discosphere/bridge/cuda/call.h>
#include <discosphere/disco/cuda/planner.h>

#include <ATen/record_function.h>
#include <c10/util/Logging.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdio>
#include <regex>

namespace {

namespace ds = discosphere;
namespace gpu = ds::detail::gpu;
using at::Tensor;
using gpu_bench::points;
using gpu_bench::Run;
using support::Json;

constexpr const char* kLegend =
    R"(One training step of one sample on an H100, without bias or projections, with the fused kernels off and on.

Times are the cost model's ESTIMATES at full size. The floor is that of bench/gpu_steps.h, at the model's rates.

The counts are the simulator's, on a copy with r times fewer rings and longitudes and r times the cutoff. It is
made to follow the full-size plan, on a card with 1/r² of the L2, work memory and multiprocessors. The weights do
not shrink, so L2 gets room for them too. They, the poles and part-filled tiles count for more than at full size.
  launches   ours + LibTorch's
  global     MB that our kernels move to or from device memory, with a cold L2 at each launch
  library    MB of the operands of LibTorch's calls
  least      MB to move each field and the weights once forward, and them and their gradients once backward
  moved      (global + library) / least
  requested  MB of sectors that our kernels' warps ask for
  uncoal.    share of their global accesses that touch over twice the sectors they need
  conflicts  extra wavefronts per access to shared memory
)";

// A step that takes a card this long takes the simulator a few seconds.
constexpr double kSimulatedMilliseconds = 0.02;

// Before the operators register, or LibTorch would warn that the simulator's replace the CPU's.
[[gnu::constructor(101)]] void log_only_errors() { FLAGS_caffe2_log_level = c10::GLOG_ERROR; }

// What the estimates and the smaller copy need to know of a layer's plan.
struct FullSize {
  gpu::Choices forward;  // force the plan's passes
  gpu::Choices backward;
  double input_numbers = 0;
  double output_numbers = 0;
  double weights = 0;
  double mixing_products = 0;
  double plain_products = 0;
};

bool is_attention(const Json& entry) { return entry["layer"] == "NeighborhoodAttentionS2"; }
ds::detail::Element element_of(const Run& run) { return ds::detail::element_of(torch::empty({0}, run.type)); }

double share(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

void force_gather_unless(bool scatters, gpu::Choices& choices) {
  choices.sums = scatters ? gpu::GradientSums::VectorAtomics : gpu::GradientSums::Gather;
}

FullSize plan_convolution(const Run& run, const gpu::Gpu& card) {
  const ds::DiscoConvOptions options = support::conv_options(run.entry["args"]);
  const ds::detail::Mixing mixing =
      ds::detail::checked_mixing(options.in_channels(), options.out_channels(), options.groups());
  const auto table = gpu_bench::conv_plan_of(run.entry);
  const gpu::GpuPlan& plan =
      gpu::plan_convolution(card, *table, mixing, ds::Algorithm::Auto, element_of(run));
  const auto forcing = [&](const gpu::PassKernels& kernels, const ds::detail::RingSplit& rings) {
    gpu::Choices choices = card.choices;
    choices.direct_form = kernels.direct;
    choices.own_fft = kernels.own_fft;
    choices.fused_modes = kernels.fuses_modes;
    choices.mixes_on_input = plan.schedule.mixing_side == ds::detail::Side::Input;
    choices.spectral_share =
        share(std::ssize(rings.spectral), std::ssize(rings.spectral) + std::ssize(rings.direct));
    force_gather_unless(plan.backward.scatters, choices);
    return choices;
  };
  const auto weights = static_cast<double>(options.out_channels() * mixing.sources * options.basis().size());
  return {.forward = forcing(plan.forward, plan.schedule.forward),
          .backward = forcing(plan.backward, plan.schedule.adjoint),
          .input_numbers = points(options.in_grid()) * static_cast<double>(options.in_channels()),
          .output_numbers = points(options.out_grid()) * static_cast<double>(options.out_channels()),
          .weights = weights,
          .mixing_products = std::min(points(options.in_grid()), points(options.out_grid())) * weights};
}

FullSize plan_attention(const Run& run, const gpu::Gpu& card) {
  const ds::AttentionOptions options = support::attention_options(run.entry["args"]);
  const auto table = ds::detail::attention_plan(ds::detail::AttentionSpec::local(
      options.in_grid(), options.out_grid(), options.cutoff(), ds::kDefaultConvention));
  const int64_t width = options.in_channels() / options.num_heads();
  const gpu::AttentionKernels kernels =
      gpu::plan_attention(card, *table, {options.num_heads(), width, width}, element_of(run));
  const auto forcing = [&](bool tiled) {
    gpu::Choices choices = card.choices;
    choices.tiled_attention = tiled;
    force_gather_unless(kernels.scatters, choices);
    return choices;
  };
  const auto channels = static_cast<double>(options.in_channels());
  return {.forward = forcing(kernels.tiled_forward),
          .backward = forcing(kernels.tiled_backward),
          .input_numbers = (points(options.out_grid()) + 2 * points(options.in_grid())) * channels,
          .output_numbers = points(options.out_grid()) * channels,
          .plain_products = 2 * static_cast<double>(table->pair_count()) * channels};
}

double floor_milliseconds(const Run& run, const FullSize& layer, const gpu::Costs& costs) {
  const auto pass = [&](double times) {
    const gpu::Work memory{.memory_byte = (layer.output_numbers + times * layer.input_numbers) *
                                          static_cast<double>(at::elementSize(run.type))};
    gpu::Work arithmetic{.library_float_product = times * layer.plain_products};
    (run.type != at::kFloat  ? arithmetic.library_half_product
     : run.setting == "TF32" ? arithmetic.library_tf32_product
                             : arithmetic.library_float_product) += times * layer.mixing_products;
    return std::max(costs.milliseconds(memory), costs.milliseconds(arithmetic));
  };
  return pass(1) + pass(2);
}

// An H100 SXM, or its share for a copy that is `ratio` times smaller each way.
void simulate_card(int64_t ratio, double weight_bytes = 0) {
  constexpr int64_t kL2Bytes = int64_t{50} << 20;
  constexpr int64_t kMultiprocessors = 132;
  simulator::Settings& settings = simulator::settings();
  settings.l2_bytes = std::min(kL2Bytes / (ratio * ratio) + static_cast<int64_t>(weight_bytes), kL2Bytes);
  settings.work_bytes = gpu::Gpu().work_bytes / (ratio * ratio);
  settings.multiprocessors = static_cast<int>(ds::detail::ceil_div(kMultiprocessors, ratio * ratio));
  settings.counts_traffic = true;
}

// The least that makes the step short enough, and keeps the rings' lengths even and in proportion.
int64_t choose_ratio(const Json& args, double milliseconds) {
  constexpr int64_t kFewestRings = 16;
  const auto [nlat, nlon] = std::min(args["in_shape"], args["out_shape"]).get<std::array<int64_t, 2>>();
  int64_t chosen = 1;
  for (int64_t ratio = 2; ratio <= nlat / kFewestRings; ++ratio) {
    if (milliseconds <= kSimulatedMilliseconds * static_cast<double>(chosen * chosen)) break;
    if (nlon % (2 * ratio) == 0) chosen = ratio;
  }
  return chosen;
}

Run smaller_copy(Run run, int64_t ratio) {
  Json& args = run.entry["args"];
  for (const char* const shape : {"in_shape", "out_shape"}) {
    for (Json& size : args[shape]) size = ds::detail::ceil_div(size.get<int64_t>(), ratio);
  }
  args["theta_cutoff"] = args["theta_cutoff"].get<double>() * static_cast<double>(ratio);
  return run;
}

struct Counts {
  simulator::Record ours;
  std::map<std::string, support::LibraryCalls> library;
  int64_t least_bytes = 0;
};

// Choices holds one form for both passes, so each operator gets its own as it starts.
Counts count_step(const Run& run, const FullSize& full_size) {
  static FullSize followed;
  followed = full_size;
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback([](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
        const std::string_view name = call.name();
        if (name.starts_with("discosphere::"))
          gpu::set_choices(name.ends_with("_backward") ? followed.backward : followed.forward);
        return nullptr;
      }));
  const gpu_bench::BareLayer layer = gpu_bench::bare_layer(run, c10::kCPU);
  std::vector<Tensor> arguments = layer.random_arguments();
  Counts counts;
  for (Tensor& argument : arguments) counts.least_bytes += 3 * argument.requires_grad_().nbytes();
  simulator::record() = {};
  counts.library = support::library_calls_of([&] {
    const Tensor output = layer.forward(arguments);
    Tensor grad;
    {
      const at::DisableRecordFunctionGuard not_part_of_the_step;
      grad = torch::randn_like(output);
    }
    torch::autograd::grad({output}, arguments, {grad});
    counts.least_bytes += 2 * output.nbytes();
  });
  counts.ours = simulator::record();
  at::removeCallback(handle);
  return counts;
}

double megabytes(int64_t bytes) { return 1e-6 * static_cast<double>(bytes); }

void print_row(const std::string& name, const simulator::Traffic& ours, const support::LibraryCalls& library,
               int64_t least_bytes) {
  std::printf("    %-22s %4ld + %-4ld %8.2f %8.2f %8.2f %6.2f %10.1f %6.1f%% %9.3f\n", name.c_str(),
              ours.launches, library.calls, megabytes(ours.global_bytes), megabytes(library.operand_bytes),
              megabytes(least_bytes), share(ours.global_bytes + library.operand_bytes, least_bytes),
              megabytes(ours.requested_bytes), 100 * share(ours.uncoalesced_accesses, ours.global_accesses),
              share(ours.bank_conflicts, ours.shared_accesses));
}

void print_counts(const Counts& counts, int64_t ratio, bool each_kernel) {
  std::printf("    %-22s %11s %8s %8s %8s %6s %10s %7s %9s\n", "", "launches ", "global", "library", "least",
              "moved", "requested", "uncoal.", "conflicts");
  support::LibraryCalls library;
  for (const auto& [name, calls] : counts.library) {
    library.calls += calls.calls;
    library.operand_bytes += calls.operand_bytes;
  }
  print_row(c10::str("counted at r = ", ratio), counts.ours.traffic, library, counts.least_bytes);
  if (!each_kernel) return;
  for (const auto& [name, traffic] : counts.ours.kernel_traffic)
    print_row("  " + name, traffic, {}, counts.least_bytes);
  for (const auto& [name, calls] : counts.library) print_row("  " + name, {}, calls, counts.least_bytes);
}

void model(const Run& run, bool each_kernel) {
  at::globalContext().setAllowTF32CuBLAS(run.setting == "TF32");
  const gpu_bench::BareLayer layer = gpu_bench::bare_layer(run, c10::kCPU);
  int64_t ratio = 0;
  for (const bool fused_kernels : {false, true}) {
    simulate_card(1);
    gpu::Choices choices;
    choices.fused_kernels = fused_kernels;
    gpu::set_choices(choices);
    const gpu::Gpu card = gpu::gpu_with_settings(c10::kCPU);
    const gpu::Costs& costs = gpu::costs_of(card.major_version);
    const FullSize full_size = (is_attention(run.entry) ? plan_attention : plan_convolution)(run, card);
    const gpu_bench::Planned planned = layer.plan(card);
    gpu::Work step = planned.forward;
    step += planned.backward;
    const double floor = floor_milliseconds(run, full_size, costs);
    if (!fused_kernels) {
      ratio = choose_ratio(run.entry["args"], costs.milliseconds(step));
      std::printf("\n%s, %s: estimated floor %.3f ms\n", run.name().c_str(),
                  run.setting == "TF32" ? "TF32" : run.type_name().c_str(), floor);
    }
    std::printf("  %-3s estimated %.3f ms, %.1f times the floor, in %.0f launches\n    %s\n",
                fused_kernels ? "on" : "off", costs.milliseconds(step), costs.milliseconds(step) / floor,
                step.launch, planned.description.c_str());
    simulate_card(ratio, full_size.weights * static_cast<double>(at::elementSize(run.type)));
    print_counts(count_step(smaller_copy(run, ratio), full_size), ratio, each_kernel);
  }
}

void run(std::vector<std::string> arguments) {
  const bool each_kernel = std::erase(arguments, "--kernels") > 0;
  const bool tensor_cores = std::erase(arguments, "--tensor-cores") > 0;
  TORCH_CHECK(arguments.empty() || (arguments.size() == 1 && !arguments[0].starts_with("--")),
              "usage: gpu_model [--kernels] [--tensor-cores] [REGEX]");
  const std::string pattern = arguments.empty() ? "" : arguments[0];
  std::vector<Json> workloads = gpu_bench::read_json(BENCH_FOLDER "/workloads.json");
  const Json more = gpu_bench::read_json(BENCH_FOLDER "/gpu_workloads.json")["workloads"];
  workloads.insert(workloads.end(), more.begin(), more.end());
  std::erase_if(workloads, [wanted = std::regex(pattern)](const Json& entry) {
    return gpu_bench::candidates_for(entry).empty() ||
           !std::regex_search(entry["name"].get<std::string>(), wanted);
  });
  TORCH_CHECK(!workloads.empty(), "no convolution or neighbourhood attention matches ", pattern,
              "; see bench/workloads.json and bench/gpu_workloads.json for the names");

  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  std::fputs(kLegend, stdout);
  for (const Json& entry : workloads) {
    model(gpu_bench::default_run(entry), each_kernel);
    if (!tensor_cores) continue;
    for (const Run& other : gpu_bench::tensor_core_runs(entry)) model(other, each_kernel);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return gpu_bench::run_or_print_error(stderr, [&] { run({argv + 1, argv + argc}); }) ? 0 : 1;
}
