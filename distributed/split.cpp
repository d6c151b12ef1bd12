#include <discosphere/distributed/split.h>

#include <discosphere/attention/neighborhood.h>
#include <discosphere/basis/spec.h>
#include <discosphere/basis/stencil_cache.h>
#include <discosphere/checkpoint/layer_record.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/support/cache.h>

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

template <class Table>
void keep(const std::shared_ptr<const Table>& table, Split& split) {
  split.tables.push_back(table);
  split.table_bytes += table->bytes();
}

void split_convolution(std::string_view spec, const MeshPlace& place, const Executor& executor,
                       Split& split) {
  const Footprint footprint = footprint_in(spec);
  split.layout = footprint_layout(footprint, place);
  split.spec = window_spec(spec, split.layout.window);
  for (const RingWindow& rings : overlapped_windows(split.layout, footprint, place)) {
    split.overlapped.push_back({rings, window_spec(spec, rings)});
    keep(shared_stencil(split.overlapped.back().spec, {}, executor), split);
  }
  if (split.overlapped.empty()) keep(shared_stencil(split.spec, {}, executor), split);
}

void split_neighborhood(std::string_view spec, const MeshPlace& place, Split& split) {
  const auto whole = shared_neighborhood(spec);
  require(whole->footprint.has_value(),
          "spec describes global attention, which cannot be split; expected a cutoff");
  split.layout = footprint_layout(*whole->footprint, place);
  const auto own = local_neighborhood(rings_of(whole->in_grid, split.layout.window.in),
                                      rings_of(whole->out_grid, split.layout.window.out), whole->cutoff,
                                      whole->convention);
  split.spec = own->spec;
  keep(own, split);
}

void split_interpolation(std::string_view spec, const MeshPlace& place, Split& split) {
  const auto whole = shared_interpolation(spec);
  const auto reach = [&](Range rings) { return whole->source_rings(rings); };
  split.layout = lay_out(size_of(whole->in_grid), size_of(whole->out_grid), reach, place);
  split.spec = interpolation_spec(rings_of(whole->in_grid, split.layout.window.in),
                                  rings_of(whole->out_grid, split.layout.window.out),
                                  whole->angles ? ResampleMode::BilinearSpherical : ResampleMode::Bilinear);
  keep(shared_interpolation(split.spec), split);
}

}  // namespace

std::shared_ptr<const Split> shared_split(std::string_view spec, const MeshPlace& place,
                                          const Executor& executor) {
  static Cache<Split> cache;
  const std::string key = concat(place.polar_size, ' ', place.polar_rank, ' ', place.azimuth_size, ' ',
                                 place.azimuth_rank, ' ', spec);
  return cache.get(key, [&] {
    const Json fields = Json::parse(spec, nullptr, /*allow_exceptions=*/false);
    require(fields.contains("kind") && !fields.contains("window"),
            "spec does not describe a whole layer; take it from one");
    auto split = std::make_shared<Split>();
    if (fields["kind"] == "disco") {
      split_convolution(spec, place, executor, *split);
    } else if (fields["kind"] == "attention") {
      split_neighborhood(spec, place, *split);
    } else {
      split_interpolation(spec, place, *split);
    }
    split->options = options_of_spec(spec);
    return std::shared_ptr<const Split>(split);
  });
}

std::string describe(const Split& split) {
  const auto shown = [](Range range) { return concat(range.begin, '-', range.end - 1); };
  const Layout& layout = split.layout;
  return concat("output rings ", shown(layout.out.rings), " and longitudes ", shown(layout.out.longitudes),
                " of a ", layout.halo.before.size(), 'x', layout.deal_input.before.size(), " mesh",
                split.overlapped.empty() ? "" : ", computed while the halo travels");
}

}  // namespace discosphere::detail
