#include <discosphere/distributed/split.h>

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/checkpoint/plans.h>
#include <discosphere/disco/plan.h>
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
  return Grid::from_rings(some(grid.colatitudes()), some(grid.weights()), grid.nlon(),
                          grid.first_longitude());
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

}  // namespace

Split::Split(std::shared_ptr<const Plan> of_layer, const MeshPlace& at)
    : whole(std::move(of_layer)), place(at), options(options_of_spec(whole->json)) {
  if (const auto* conv = dynamic_cast<const ConvPlan*>(whole.get())) {
    split_convolution(conv->spec, *this);
    return;
  }
  if (const auto* attention = dynamic_cast<const AttentionPlan*>(whole.get())) {
    require(attention->footprint.has_value(),
            "spec describes global attention, which cannot be split; expected a cutoff");
    layout = footprint_layout(*attention->footprint, place);
    own = attention_plan(on_window(attention->spec, layout.window));
  } else {
    const auto plan = interpolation_plan(whole->json);  // refuses any other kind
    const auto reach = [&](Range rings) { return plan->source_rings(rings); };
    layout = lay_out(size_of(plan->spec.in_grid), size_of(plan->spec.out_grid), reach, place);
    own = interpolation_plan(on_window(plan->spec, layout.window));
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
  return concat("output rings ", shown(layout.out.rings), " and longitudes ", shown(layout.out.longitudes),
                " of a ", layout.halo.before.size(), 'x', layout.deal_input.before.size(), " mesh",
                split.overlapped.empty() ? "" : ", computed while the halo travels");
}

}  // namespace discosphere::detail
