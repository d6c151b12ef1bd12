#include "gpu_tune.h"

#include "gpu_candidates.h"

#include <discosphere/bridge/cuda/call.h>

#include <torch/csrc/autograd/autograd.h>

#include <cstdio>

namespace gpu_bench {
namespace {

// A candidate whose step is estimated slower than either is not run.
constexpr double kHopelessRatio = 20;
constexpr double kHopelessMilliseconds = 1000;

// There are hundreds of candidates, so each gets short laps.
constexpr int kLaps = 3;
constexpr double kLapMilliseconds = 5;

// A rehearsal plans for an H100.
gpu::Gpu card_to_plan_for(c10::Device device, bool tf32) {
  if (!device.is_cpu()) return gpu::gpu_with_settings(device);
  gpu::Gpu card;
  card.l2_bytes = 50 << 20;
  card.max_shared_bytes = 227 << 10;
  card.major_version = 9;
  card.multiprocessors = 132;
  card.allow_tf32 = tf32;
  return card;
}

// The largest error, relative to the largest value of its ring or of a typical ring. A norm over the whole
// field would let one wrong tile pass in 16 bits. A NaN counts as infinite.
double largest_error(const Tensor& found, const Tensor& expected) {
  const std::vector<int64_t> within =
      found.dim() == 4 ? std::vector<int64_t>{0, 1, 3} : std::vector<int64_t>{};
  const Tensor sizes = expected.abs().amax(within).to(at::kFloat);
  const Tensor errors = (found - expected).abs_().amax(within).to(at::kFloat);
  const auto error = (errors / sizes.maximum(sizes.mean())).max().item<double>();
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

double tolerance_of(const Run& run) {
  if (run.type == at::kBFloat16) return 6e-2;
  return run.type == at::kHalf || run.setting == "TF32" ? 8e-3 : 2e-4;
}

Json counts_of(const gpu::Work& work) {
  Json counts;
  for (const auto& [name, count] : gpu::kKindsOfWork) counts[std::string(name)] = work.*count;
  return counts;
}

// One workload in one setting, with the default kernels' results.
class Contest {
 public:
  Contest(const Run& run, c10::Device device)
      : run_(run), device_(device), candidates_(candidates_for(run.entry)), layer_(bare_layer(run, device)) {
    at::globalContext().setAllowTF32CuBLAS(run.setting == "TF32");
    card_ = card_to_plan_for(device, run.setting == "TF32");
    for (const Candidate& candidate : candidates_) {
      card_.choices = candidate.choices;
      plans_.push_back(layer_.plan(card_));
    }
    gpu::set_choices(candidates_[kDefaultKernels].choices);
    checked_ = random_step();
    timed_ = random_step();
    expected_ = results_of(checked_);
    std::printf("\n%s, %s%s\n%-42s %9s %9s %9s %9s %7s  %s\n", run.name().c_str(), run.type_name().c_str(),
                run.setting == "TF32" ? " with TF32" : "", "candidate; times in ms", "forward", "estimate",
                "backward", "estimate", "error", "plan");
  }

  const Run& run() const { return run_; }

  // Prints a line and writes the same figures, unless an earlier candidate has the same kernels. Throws if
  // the results are wrong, since such a kernel may have spoilt other memory too.
  void enter(size_t index, std::ostream& figures) const {
    const Planned& plan = plans_[index];
    const char* const name = candidates_[index].name.c_str();
    const size_t first = std::ranges::find(plans_, plan.description, &Planned::description) - plans_.begin();
    if (first < index) {
      if (index == kPlannersPick) std::printf("%-42s as the default kernels\n", name);
      return;
    }
    if (index > kPlannersPick && is_hopeless(plan)) {
      std::printf("%-42s %9s %9.3f %9s %9.3f %7s  %s\n", name, "skipped", estimate(plan.forward), "skipped",
                  estimate(plan.backward), "", plan.description.c_str());
      return;
    }
    gpu::set_choices(candidates_[index].choices);
    const double error = error_of(results_of(checked_));
    const auto [forward, backward] = times();
    const bool agrees = error <= tolerance_of(run_);
    std::printf("%-42s %9.3f %9.3f %9.3f %9.3f %7.0e  %s\n", name, forward, estimate(plan.forward), backward,
                estimate(plan.backward), error, plan.description.c_str());
    figures << Json{{"name", run_.name()},
                    {"setting", run_.setting},
                    {"candidate", name},
                    {"plan", plan.description},
                    {"agrees", agrees},
                    {"device", c10::DeviceTypeName(device_.type(), /*lower_case=*/true)},
                    {"costs", costs().architecture},
                    {"forward", {{"milliseconds", forward}, {"work", counts_of(plan.forward)}}},
                    {"backward", {{"milliseconds", backward}, {"work", counts_of(plan.backward)}}}}
            << '\n'
            << std::flush;
    TORCH_CHECK(agrees, "the results differ from the default kernels' by ", error, "; expected at most ",
                tolerance_of(run_));
  }

 private:
  struct Step {
    std::vector<Tensor> arguments;
    Tensor grad_output;
  };

  const gpu::Costs& costs() const { return gpu::costs_of(card_.major_version); }
  double estimate(const gpu::Work& work) const { return costs().milliseconds(work); }

  bool is_hopeless(const Planned& plan) const {
    const auto step = [&](const Planned& of) { return estimate(of.forward) + estimate(of.backward); };
    return step(plan) > std::min(kHopelessRatio * step(plans_[kPlannersPick]), kHopelessMilliseconds);
  }

  Step random_step() const {
    const std::vector<Tensor> arguments = layer_.random_arguments();
    const Tensor grad_output = torch::randn_like(layer_.forward(arguments));
    for (const Tensor& argument : arguments) argument.requires_grad_();
    return {arguments, grad_output};
  }

  // The gradients, and the output.
  std::vector<Tensor> results_of(const Step& step) const {
    const Tensor output = layer_.forward(step.arguments);
    std::vector<Tensor> results = torch::autograd::grad({output}, step.arguments, {step.grad_output});
    results.push_back(output.detach());
    return results;
  }

  // Spoils the results. The next candidate may get their memory, and must not pass by leaving it alone.
  double error_of(const std::vector<Tensor>& results) const {
    double error = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      error = std::max(error, largest_error(results[i], expected_[i]));
      results[i].fill_(std::numeric_limits<double>::quiet_NaN());
    }
    return error;
  }

  std::pair<double, double> times() const {
    const Tensor output = layer_.forward(timed_.arguments);
    const auto forward = [&] { layer_.forward(timed_.arguments); };
    const auto backward = [&] {
      torch::autograd::grad({output}, timed_.arguments, {timed_.grad_output}, /*retain_graph=*/true);
    };
    const double lap_milliseconds = device_.is_cpu() ? 0 : kLapMilliseconds;
    return {milliseconds(forward, kLaps, lap_milliseconds), milliseconds(backward, kLaps, lap_milliseconds)};
  }

  const Run& run_;
  c10::Device device_;
  std::vector<Candidate> candidates_;
  BareLayer layer_;
  gpu::Gpu card_;
  std::vector<Planned> plans_;  // of each candidate
  Step checked_;
  Step timed_;  // other values, so that timing leaves no right answers in freed memory
  std::vector<Tensor> expected_;
};

}  // namespace

bool time_candidates(const Job& job) {
  const std::vector<Run> runs = runs_in_each_precision(job.workloads);
  std::vector<std::pair<const Run*, size_t>> entries;  // with the candidate's number
  for (const Run& run : runs) {
    const size_t count = candidates_for(run.entry).size();
    for (size_t index = 0; index < count; ++index) entries.emplace_back(&run, index);
  }
  if (entries.empty()) std::printf("None of these workloads is a convolution or neighbourhood attention.\n");

  std::optional<Contest> contest;
  const auto work = [&](size_t i) {
    const auto [run, index] = entries[i];
    if (!contest || &contest->run() != run) contest.emplace(*run, job.device);
    contest->enter(index, job.figures);
  };
  return run_past_failures(job.device, entries.size(), work, [&](size_t i) {
    const auto [run, index] = entries[i];
    const std::vector<Candidate> candidates = candidates_for(run->entry);
    std::printf("FAILED: %s, %s, %s\n", run->name().c_str(), run->setting.c_str(),
                candidates[index].name.c_str());
    // Without the default kernels there is nothing to check the others against.
    return i + (index == kDefaultKernels ? candidates.size() : 1);
  });
}

}  // namespace gpu_bench
