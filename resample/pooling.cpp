#include <discosphere/resample/pooling.h>

#include <discosphere/basis/spec.h>
#include <discosphere/support/cache.h>
#include <discosphere/support/integer.h>

#include <numbers>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "pool";
constexpr int64_t kMaxWindow = int64_t{1} << 31;
constexpr size_t kLat = 1;
constexpr size_t kLon = 2;

using Numbers = std::vector<int64_t>;

// Padding wraps around in longitude, and is left out of both sums along the other axes.
AxisMap window_means(const Window& window, size_t axis, const std::vector<double>& weights) {
  const int64_t extent = std::ssize(weights);
  if (window.size > extent) refuse_window(window, axis, std::to_string(extent));
  AxisMap map(extent);
  std::vector<AxisMap::Term> terms;
  for (int64_t target = 0; target < window.count(extent); ++target) {
    terms.clear();
    double sum = 0;
    const int64_t first = target * window.stride - window.padding;
    for (int64_t i = first; i < first + window.size; ++i) {
      if (axis != kLon && (i < 0 || i >= extent)) continue;
      terms.push_back({wrap(i, extent), weights[wrap(i, extent)]});
      sum += terms.back().weight;
    }
    for (AxisMap::Term& term : terms) term.weight /= sum;
    map.add_target(terms);
  }
  return map;
}

std::vector<double> ring_weights(const PoolGrid& grid, int64_t nlat, int64_t nlon) {
  if (const auto* name = std::get_if<std::string>(&grid)) return Grid::named(*name, nlat, 1).weights();
  const auto* given = std::get_if<Grid>(&grid);
  if (given == nullptr) return std::vector<double>(nlat, 1);
  require(given->nlat() == nlat && given->nlon() == nlon, "input has ", nlat, " rings of ", nlon,
          " points; expected the size of the pooling's grid, ", *given);
  return given->weights();
}

Numbers per_axis(const char* name, const Numbers& numbers, int64_t dimensions) {
  require(numbers.size() == 1 || std::ssize(numbers) == dimensions, name, " has ", numbers.size(),
          " numbers; expected one, or one for each of the ", dimensions, " axes");
  return numbers.size() == 1 ? Numbers(dimensions, numbers[0]) : numbers;
}

Pooling pooling_from(const Json& fields) {
  const int64_t dimensions = std::ssize(fields.at("kernel_size"));
  require(dimensions >= 1 && dimensions <= 3, "spec pools ", dimensions, " axes; expected 1, 2 or 3");
  Pooling pooling{dimensions, {}, std::nullopt};
  for (int64_t i = 0; i < dimensions; ++i) {
    const Window window{fields.at("kernel_size").at(i), fields.at("stride").at(i),
                        fields.at("padding").at(i)};
    require(window.size >= 1 && window.size < kMaxWindow, "kernel_size holds ", window.size,
            "; expected from 1 to the field's size");
    require(window.stride >= 1 && window.stride < kMaxWindow, "stride holds ", window.stride,
            "; expected 1 or more, or leave it out for the kernel's size");
    require(window.padding >= 0 && window.padding < window.size, "padding holds ", window.padding,
            "; expected from 0 to ", window.size - 1, ", less than the kernel's size");
    pooling.windows[3 - dimensions + i] = window;
  }
  const Json& grid = fields.at("grid");
  if (grid.is_string()) pooling.grid = Grid::named(grid.get<std::string>(), 2, 1).name();  // checks the name
  if (grid.is_object()) pooling.grid = grid_from_json(grid);
  return pooling;
}

}  // namespace

void refuse_window(const Window& window, size_t axis, const std::string& extent) {
  refuse("kernel_size is ", window.size, " along the ", kAxisNames[axis], ", and the field has only ", extent,
         "; use a window no larger than the field");
}

SeparableMap Pooling::map(const std::array<int64_t, 3>& extents) const {
  return {window_means(windows[0], 0, std::vector<double>(extents[0], 1)),
          window_means(windows[kLat], kLat, ring_weights(grid, extents[kLat], extents[kLon])),
          window_means(windows[kLon], kLon, std::vector<double>(extents[kLon], 1)), AxisMap()};
}

Grid Pooling::pooled_grid(const Grid& input) const {
  const std::vector<double> weights = ring_weights(grid, input.nlat(), input.nlon());
  require(std::holds_alternative<std::nullopt_t>(grid) || weights == input.weights(), "the grid ", input,
          " has other weights than this pooling uses; give the same grid as its `grid` option");
  const Window& along = windows[kLon];
  if (along.size > input.nlon()) refuse_window(along, kLon, std::to_string(input.nlon()));
  const int64_t nlon = along.count(input.nlon());
  require(nlon == 1 || nlon * along.stride == input.nlon(), "the ", nlon, " windows at stride ", along.stride,
          " are not evenly spaced around ", input.nlon(),
          " longitudes, so they form no grid; use a stride that divides nlon, with a kernel_size from 2 * "
          "padding + 1 "
          "to 2 * padding + stride");

  const AxisMap means = window_means(windows[kLat], kLat, weights);
  std::vector<double> colatitudes(means.targets());
  std::vector<double> areas(means.targets());
  for (int64_t ring = 0; ring < means.targets(); ++ring) {
    for (const auto [source, weight] : means.terms(ring)) {
      colatitudes[ring] += weight * input.colatitudes()[source];
      areas[ring] += input.weights()[source];
    }
  }
  constexpr double kTurn = 2 * std::numbers::pi;
  const double centre = static_cast<double>(along.size - 1 - 2 * along.padding) / 2;
  const double first = input.first_longitude() + centre * kTurn / static_cast<double>(input.nlon());
  return Grid::from_rings(colatitudes, areas, nlon, std::fmod(first, kTurn));
}

std::string pooling_spec(int64_t dimensions, const Numbers& kernel_size, const Numbers& stride,
                         const Numbers& padding, const PoolGrid& grid) {
  Json weights;
  if (const auto* name = std::get_if<std::string>(&grid); name != nullptr && dimensions > 1) weights = *name;
  if (const auto* given = std::get_if<Grid>(&grid); given != nullptr && dimensions > 1)
    weights = grid_to_json(*given);
  const Numbers sizes = per_axis("kernel_size", kernel_size, dimensions);
  std::string spec =
      write_spec(kKind, {{"kernel_size", sizes},
                         {"stride", stride.empty() ? sizes : per_axis("stride", stride, dimensions)},
                         {"padding", per_axis("padding", padding, dimensions)},
                         {"grid", weights}});
  shared_pooling(spec);  // checks the numbers
  return spec;
}

std::shared_ptr<const Pooling> shared_pooling(std::string_view spec) {
  static Cache<Pooling> cache;
  return cache.get(spec,
                   [&] { return std::make_shared<const Pooling>(read_spec(kKind, spec, pooling_from)); });
}

}  // namespace discosphere::detail
