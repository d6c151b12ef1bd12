#include <discosphere/disco/cuda/planner.h>

#include <discosphere/disco/cuda/pass_work.h>
#include <discosphere/disco/cuda/tables.h>
#include <discosphere/disco/ring_split.h>

#include <limits>

namespace discosphere::detail::gpu {
namespace {

struct PassPlan {
  PassKernels kernels;
  RingSplit rings;
  Work work;
  double milliseconds = std::numeric_limits<double>::infinity();
};

// The spectral rings are this share of all, half from each end.
RingSplit split_from_ends(int64_t rings, double share) {
  RingSplit split;
  for (int64_t ring = 0; ring < rings; ++ring) {
    const auto from_end = static_cast<double>(2 * std::min(ring, rings - 1 - ring));
    (from_end < share * static_cast<double>(rings) ? split.spectral : split.direct).push_back(ring);
  }
  return split;
}

class Planner {
 public:
  Planner(const Gpu& gpu, const ConvPlan& plan, const Mixing& mixing, Element element)
      : gpu_(gpu), plan_(plan), mixing_(mixing), element_(element), costs_(costs_of(gpu.major_version)) {}

  GpuPlan best(Algorithm algorithm) const {
    GpuPlan best;
    double least = std::numeric_limits<double>::infinity();
    for (const Side side : {Side::Output, Side::Input}) {
      if (gpu_.choices.mixes_on_input == (side != Side::Input)) continue;
      const PassPlan forward = best_pass(/*adjoint=*/false, side, algorithm);
      const PassPlan backward = best_pass(/*adjoint=*/true, side, algorithm);
      if (forward.milliseconds + backward.milliseconds >= least) continue;
      least = forward.milliseconds + backward.milliseconds;
      best = {{.mixing_side = side, .forward = forward.rings, .adjoint = backward.rings},
              forward.kernels,
              backward.kernels,
              forward.work,
              backward.work};
    }
    return best;
  }

 private:
  PassPlan best_pass(bool adjoint, Side side, Algorithm algorithm) const {
    const PassWork work(gpu_, plan_, mixing_, element_, adjoint);
    PassPlan best;
    for (const PassKernels& kernels : candidates(work, adjoint, side)) {
      for (RingSplit& rings : splits(work, kernels, side, algorithm)) {
        const Work total = work.total(kernels, side, rings);
        const double milliseconds = costs_.milliseconds(total);
        if (milliseconds < best.milliseconds) best = {kernels, std::move(rings), total, milliseconds};
      }
    }
    return best;
  }

  std::vector<PassKernels> candidates(const PassWork& work, bool adjoint, Side side) const {
    const Footprint& forward = plan_.stencil().forward;
    const std::optional<bool> scatters =
        adjoint ? forced_scatter(gpu_, forward.source(), forward.target()) : false;
    std::vector<DirectForm> forms{DirectForm::Separate, DirectForm::Fused, DirectForm::Folded};
    const std::optional<DirectForm>& forced = gpu_.choices.direct_form;
    if (forced && work.has_form(*forced)) {
      forms = {*forced};
    } else if (scatters == true) {
      forms = {DirectForm::Separate};
    }

    std::vector<PassKernels> all;
    const std::optional<bool> fuses = work.can_fuse_modes(side) ? gpu_.choices.fused_modes : false;
    const auto add = [&](DirectForm form, bool with_atomics) {
      for (const bool fused : {false, true}) {
        if (fuses != !fused) all.push_back({form, with_atomics, takes_own_fft(), fused});
      }
    };
    for (const DirectForm form : forms) {
      if (!work.has_form(form)) continue;
      const bool separate = form == DirectForm::Separate;
      if (!separate || scatters != true) add(form, /*with_atomics=*/false);
      if (separate && scatters != false) add(form, /*with_atomics=*/true);
    }
    return all;
  }

  bool takes_own_fft() const {
    const Footprint& forward = plan_.stencil().forward;
    for (const int64_t nlon : {forward.source().nlon, forward.target().nlon}) {
      if (!RingFft::has_length(nlon) || RingFft::shared_bytes(nlon) > gpu_.max_shared_bytes) return false;
    }
    return gpu_.choices.fused_kernels && element_ != Element::Float64 &&
           gpu_.choices.own_fft.value_or(costs_.picoseconds.own_fft_value <
                                         costs_.picoseconds.library_fft_value);
  }

  // The cheapest split ring by ring knows nothing of a path's fixed launches, so it competes with the pure
  // ones.
  std::vector<RingSplit> splits(const PassWork& work, const PassKernels& kernels, Side side,
                                Algorithm algorithm) const {
    std::optional<double> share = gpu_.choices.spectral_share;
    if (algorithm != Algorithm::Auto) share = algorithm == Algorithm::Spectral ? 1 : 0;
    if (share) return {split_from_ends(work.rings(), *share)};
    const auto ring_costs = [&](int64_t ring) {
      return RingCosts{costs_.milliseconds(work.direct(kernels, ring)),
                       costs_.milliseconds(work.spectral(kernels, side, ring)),
                       costs_.milliseconds(work.change_of_path(kernels, side, ring))};
    };
    double total = 0;
    return {split_from_ends(work.rings(), 0), split_from_ends(work.rings(), 1),
            split_rings(work.rings(), ring_costs, total)};
  }

  const Gpu& gpu_;
  const ConvPlan& plan_;
  Mixing mixing_;
  Element element_;
  const Costs& costs_;
};

std::string describe_pass(const RingSplit& rings, Side mixing_side, const PassKernels& kernels) {
  constexpr std::array kNames{"stencil, then mix", "stencil and mix fused", "weights folded into the filter"};
  return describe(rings, mixing_side,
                  kernels.scatters ? "mix, then scatter with atomics"
                                   : kNames[static_cast<size_t>(kernels.direct)]) +
         (kernels.own_fft && !rings.spectral.empty() ? ", with the fused FFT" : "") +
         (kernels.fuses_modes && !rings.spectral.empty() ? ", with spectral stencil and mix fused" : "");
}

}  // namespace

const GpuPlan& plan_convolution(const Gpu& gpu, const ConvPlan& plan, const Mixing& mixing,
                                Algorithm algorithm, Element element) {
  Gpu card = gpu;
  card.stream = nullptr;
  return tables_of(plan).plans.get({card, mixing, algorithm, element}, [&] {
    const Planner planner(gpu, plan, mixing, element);
    const GpuPlan best = planner.best(algorithm);
    return spectra_fit(plan, best.schedule, algorithm) ? best : planner.best(Algorithm::Direct);
  });
}

std::string describe(const GpuPlan& plan) {
  const Schedule& schedule = plan.schedule;
  // Going backward the grids change places.
  const Side backward_side = other_side(schedule.mixing_side);
  return concat(describe_pass(schedule.forward, schedule.mixing_side, plan.forward),
                "; backward: ", describe_pass(schedule.adjoint, backward_side, plan.backward));
}

}  // namespace discosphere::detail::gpu
