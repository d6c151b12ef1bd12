#include <discosphere/distributed/split.h>

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/checkpoint/plans.h>
#include <discosphere/disco/plan.h>
#include <discosphere/fields/fill_plan.h>
#include <discosphere/resample/interpolation.h>

namespace discosphere::detail {
namespace {

Layout footprint_layout(const Footprint& footprint, const MeshPlace& place) {
  return lay_out(
      footprint.source(), footprint.target(), [&](Range rings) { return footprint.source_rings(rings); },
      place);
}

// Attention and interpolation see only where rings lie and their relative weights, so a window is a grid.
Grid rings_of(const Grid& grid, Range rings) {
  const auto some = [&](const std::vector<double>& all) {
    return std::vector(all.begin() + rings.begin, all.begin() + rings.end);
  };
  return latlon_grid({some(grid.colatitudes()), some(grid.weights())}, grid.nlon(), grid.first_longitude());
}

void split_convolution(const ConvSpec& whole, Split& split) {
  require(!whole.window, "spec does not describe a whole layer; take it from one");
  const Footprint footprint = whole.footprint();
  split.layout = footprint_layout(footprint, split.place);
  const auto built = [&](RingWindow rings) {
    auto plan = plan_of_spec<ConvPlan>(whole.within(rings));
    split.count_bytes(plan->stencil().bytes());
    return plan;
  };
  for (const RingWindow& rings : overlapped_windows(split.layout, footprint, split.place))
    split.overlapped.push_back({rings, built(rings)});
  // With overlapped windows, only higher derivatives need this one's table.
  split.own = split.overlapped.empty() ? built(split.layout.window)
                                       : plan_of_spec<ConvPlan>(whole.within(split.layout.window));
}

// The same spec on the window's rings.
template <class Spec>
Spec on_window(Spec spec, RingWindow window) {
  spec.in_grid = rings_of(spec.in_grid, window.in);
  spec.out_grid = rings_of(spec.out_grid, window.out);
  return spec;
}

// Null if the layer runs none.
const ConvPlan* convolution_of(const Plan& plan) {
  const auto* const fill = dynamic_cast<const FillPlan*>(&plan);
  return fill != nullptr ? fill->disk_means.get() : dynamic_cast<const ConvPlan*>(&plan);
}

// A cell's edges follow from the weights of all rings north of it, which a window of rings does not have.
bool conserves(const Plan& plan) {
  const auto* const interpolation = dynamic_cast<const InterpolationPlan*>(&plan);
  return interpolation != nullptr && interpolation->conserves;
}

std::pair<Grid, Grid> grids_of(const Plan& plan) {
  if (const auto* conv = convolution_of(plan))
    return {conv->spec.options.in_grid, conv->spec.options.out_grid};
  if (const auto* attention = dynamic_cast<const AttentionPlan*>(&plan)) {
    require(attention->is_local(),
            "spec describes global attention, which cannot be split; expected a cutoff");
    return {attention->spec.in_grid, attention->spec.out_grid};
  }
  const auto interpolation = interpolation_plan(plan.json);  // refuses any other kind
  return {interpolation->spec.in_grid, interpolation->spec.out_grid};
}

// The same layer, from the points that this rank reads to those that it owns.
void split_flat_layer(Split& split) {
  const auto find_halo = [&](const SourcesOf& sources_of) {
    const PointHalo& halo = split.point_halo.emplace(split.in_grid, split.out_grid, sources_of, split.place);
    const MeshPlace& place = split.place;
    split.layout.in = block_of(split.in_grid, place, place.polar_rank, place.azimuth_rank);
    split.layout.out = block_of(split.out_grid, place, place.polar_rank, place.azimuth_rank);
    return std::pair(grid_part(split.in_grid, halo.read), grid_part(split.out_grid, halo.written));
  };
  const auto listed_in = [](const Neighborhood& neighbors) {
    return [&](int64_t target, std::vector<int32_t>& sources) { neighbors.list(target, sources); };
  };

  if (const auto* conv = convolution_of(*split.whole)) {
    ConvSpec spec = conv->spec;
    std::tie(spec.options.in_grid, spec.options.out_grid) =
        find_halo(listed_in(conv->flat_filter()->neighbors(/*adjoint=*/false)));
    const auto plan = plan_of_spec<ConvPlan>(spec);
    plan->flat_stencil();  // built now, and not in the first call
    split.own = plan;
  } else if (const auto* attention = dynamic_cast<const AttentionPlan*>(split.whole.get())) {
    const auto [in, out] = find_halo(listed_in(attention->neighbors()));
    split.own = attention_plan({in, out, attention->spec.cutoff, attention->spec.convention});
  } else {
    const auto plan = interpolation_plan(split.whole->json);
    const auto [in, out] = plan->with_map_of_points([&](const AxisMap& map) {
      return find_halo([&](int64_t target, std::vector<int32_t>& sources) {
        list_sources(map, plan->added_poles, target, sources);
      });
    });
    split.own = interpolation_plan({in, out, plan->spec.mode});
  }
  split.count_bytes(split.own->bytes());
}

}  // namespace

Split::Split(std::shared_ptr<const Plan> of_layer, const MeshPlace& at)
    : whole(std::move(of_layer)),
      place(at),
      in_grid(grids_of(*whole).first),
      out_grid(grids_of(*whole).second),
      options(options_of_spec(whole->json)) {
  if (is_flat(in_grid, out_grid) || conserves(*whole)) {
    split_flat_layer(*this);
    return;
  }
  if (const auto* conv = convolution_of(*whole)) {
    split_convolution(conv->spec, *this);
    return;
  }
  if (const auto* attention = dynamic_cast<const AttentionPlan*>(whole.get())) {
    layout = footprint_layout(*attention->footprint, place);
    own = attention_plan(on_window(attention->spec, layout.window));
  } else {
    const auto plan = interpolation_plan(whole->json);
    const auto reach = [&](Range rings) { return plan->source_rings(rings); };
    layout = lay_out(size_of(plan->spec.in_grid), size_of(plan->spec.out_grid), reach, place);
    // A window looks like a band, but may have to reach a pole.
    const auto window = plan_of_spec<InterpolationPlan>(on_window(plan->spec, layout.window));
    window->map(/*adjoint=*/false);
    own = window;
  }
  count_bytes(own->bytes());
}

std::shared_ptr<const Split> shared_split(std::string_view spec, const MeshPlace& place) {
  const auto matches = [&](const Split& split) { return split.place == place && split.whole->json == spec; };
  if (auto found = find_registered<Split>(matches)) return found;
  return find_or_build<Split>(matches, plan_of_any_kind(spec), place);
}

std::string describe(const Split& split) {
  const auto shown = [](Range range) { return concat(range.begin, '-', range.end - 1); };
  const Layout& layout = split.layout;
  if (split.point_halo) {
    return concat(layout.out.points(), " output points from ", split.point_halo->read.size(),
                  " input points, on a ", split.place.polar_size, 'x', split.place.azimuth_size, " mesh");
  }
  return concat("output rings ", shown(layout.out.rings), " and longitudes ", shown(layout.out.longitudes),
                " of a ", layout.halo.before.size(), 'x', layout.deal_input.before.size(), " mesh",
                split.overlapped.empty() ? "" : ", computed while the halo travels");
}

}  // namespace discosphere::detail
