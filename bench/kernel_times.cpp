// Times each convolution kernel alone, and prints a line of JSON for each timing, with the cost model's
// counts of work. bench/fit_cpu_costs.py runs this.
//
// Usage: kernel_times FLOATS_IN_A_VECTOR < workloads.json
#include "../tests/support/layer_args.h"
#include "fields.h"

#include <discosphere/bridge/tensors.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/cpu/execute.h>

#include <bit>
#include <chrono>
#include <iostream>

namespace {

using namespace discosphere::detail;
using support::Json;

using Counts = std::array<double, sizeof(WorkTimes) / sizeof(double)>;

constexpr int kLaps = 5;
// A kernel that is estimated to be so many times slower than the best is never chosen, and is not timed.
constexpr double kHopeless = 4;

struct Candidate {
  const char* name;
  bool is_spectral;
  DirectKernel kernel = DirectKernel::Tiled;
  Side mixing_side = Side::Output;
};

constexpr std::array kCandidates{Candidate{"tiled", false}, Candidate{"folded", false, DirectKernel::Folded},
                                 Candidate{"spectral, mix last", true},
                                 Candidate{"spectral, mix first", true, DirectKernel::Tiled, Side::Input}};

// One pass of a layer, over the rings near the poles or over the others, as schedules divide them.
struct Task {
  const ConvPlan& plan;
  Mixing mixing;
  bool adjoint;
  bool polar;

  RingList rings() const {
    const int64_t count = (adjoint ? plan.spec.in() : plan.spec.out()).nlat;
    RingList rings;
    for (int64_t ring = 0; ring < count; ++ring) {
      if ((8 * std::min(ring, count - 1 - ring) < count) == polar) rings.push_back(ring);
    }
    return rings;
  }

  double estimate(const Candidate& candidate, const WorkTimes& times) const {
    const CostModel model(plan, mixing, adjoint, /*keep_signs=*/false, {vector_shape(), times});
    const RingList all = rings();
    double sum = 0;
    for (const int64_t ring : all) {
      if (!candidate.is_spectral) {
        sum += model.direct(candidate.kernel, ring);
        continue;
      }
      sum += model.spectral(candidate.mixing_side, ring);
      for (const int64_t next : {ring - 1, ring + 1}) {
        if (next >= 0 && next < model.rings() && !std::ranges::binary_search(all, next))
          sum += model.band_edge(candidate.mixing_side, ring);
      }
    }
    return sum;
  }

  // An estimate is linear in the times.
  Counts counts(const Candidate& candidate) const {
    Counts counts{};
    for (size_t kind = 0; kind < counts.size(); ++kind) {
      Counts only{};
      only[kind] = 1;
      counts[kind] = estimate(candidate, std::bit_cast<WorkTimes>(only));
    }
    return counts;
  }

  Schedule schedule(const Candidate& candidate) const {
    const RingSplit split = candidate.is_spectral ? RingSplit{{}, rings()} : RingSplit{rings(), {}};
    return {candidate.kernel, candidate.mixing_side, split, split};
  }
};

// The candidates take turns, and each one's least time counts.
void time_task(const Task& task, const std::function<void(const Schedule&)>& run, Json record) {
  const auto estimate = [&](const Candidate& candidate) {
    return task.estimate(candidate, processors_costs().times);
  };
  const double best = estimate(std::ranges::min(kCandidates, {}, estimate));
  std::map<const Candidate*, double> least;
  for (const Candidate& candidate : kCandidates) {
    if (estimate(candidate) < kHopeless * best) least[&candidate] = std::numeric_limits<double>::infinity();
  }
  for (int lap = 0; lap < kLaps; ++lap) {
    for (auto& [candidate, seconds] : least) {
      const Schedule schedule = task.schedule(*candidate);
      const auto start = std::chrono::steady_clock::now();
      run(schedule);
      seconds =
          std::min(seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  for (const auto& [candidate, seconds] : least) {
    record.update({{"kernel", candidate->name}, {"seconds", seconds}, {"counts", task.counts(*candidate)}});
    std::cout << record << '\n' << std::flush;
  }
}

void time_workload(const Json& workload) {
  const discosphere::DiscoConvOptions options = support::conv_options(workload["args"]);
  const auto plan = ConvPlan::of(
      resolve_stencil_options(options.in_grid(), options.out_grid(), options.basis(), options.cutoff(),
                              discosphere::Normalization::Mean, options.zero_support(), options.convention(),
                              workload["layer"] == "DiscreteContinuousConvTransposeS2"));
  const Mixing mixing = checked_mixing(options.in_channels(), options.out_channels(), options.groups());
  const at::Tensor input = bench::field(1, options.in_channels(), options.in_grid());
  const at::Tensor grad = bench::field(1, options.out_channels(), options.out_grid());
  const at::Tensor weight = torch::randn({options.out_channels(), mixing.sources, options.basis().size()});
  const at::Tensor output = grad.clone();
  const at::Tensor grad_input = input.clone();
  const at::Tensor grad_weight = weight.clone();
  const auto forward = [&](const Schedule& schedule) {
    conv_forward({*plan, mixing.groups, &schedule}, field_of(input), weight.const_data_ptr(), nullptr,
                 mutable_field_of(output), flushing_executor());
  };
  const auto backward = [&](const Schedule& schedule) {
    conv_backward({*plan, mixing.groups, &schedule}, field_of(grad),
                  {weight.const_data_ptr(), mutable_field_of(grad_input), field_of(input),
                   grad_weight.mutable_data_ptr()},
                  flushing_executor());
  };
  for (const bool polar : {true, false}) {
    Json record{{"name", workload["name"]},
                {"rings", polar ? "polar" : "other"},
                {"threads", flushing_executor().workers},
                {"pass", "forward"}};
    time_task({*plan, mixing, /*adjoint=*/false, polar}, forward, record);
    record["pass"] = "backward";
    time_task({*plan, mixing, /*adjoint=*/true, polar}, backward, record);
  }
}

bool use_vectors_of(const std::string& floats) {
  return std::ranges::any_of(instruction_sets(), [&](const InstructionSet& set) {
    force_instruction_set(set.id);
    return std::to_string(vector_shape().floats) == floats;
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string floats = argc == 2 ? argv[1] : "";
  require(use_vectors_of(floats), "this processor has no vectors of \"", floats,
          "\" floats; expected 16 for AVX-512 or 8 for AVX2");
  for (const Json& workload : Json::parse(std::cin)) time_workload(workload);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
