#include <discosphere/resample/pooling.h>

#include <discosphere/basis/healpix.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/support/integer.h>

#include <numbers>
#include <numeric>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "pool";
constexpr int64_t kMaxWindow = int64_t{1} << 31;
constexpr size_t kLevel = 0;
constexpr size_t kLat = 1;
constexpr size_t kLon = 2;

constexpr std::array kAxisNames{"levels", "rings", "longitudes"};

using Numbers = std::vector<int64_t>;

int64_t nside_of(const Grid& healpix) { return healpix.nlon() / 4; }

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

// Windows start in the north, whichever way a grid runs.
AxisMap ring_means(const PoolSpec& spec, std::vector<double> weights) {
  const auto* given = std::get_if<Grid>(&spec.grid);
  if (given == nullptr || !data_of(*given).south_first)
    return window_means(spec.windows[kLat], kLat, weights);
  std::ranges::reverse(weights);
  return window_means(spec.windows[kLat], kLat, weights).flipped();
}

void check_flat_grid(const PoolSpec& spec, const Grid& grid) {
  require(spec.healpix() != nullptr && spec.dimensions == 2, "grid is ", grid,
          "; of the flat grids only HEALPix can be pooled, and only by AvgPool2d. Resample, or use a "
          "convolution to a coarser grid");
  const Window& window = spec.windows[kLat];
  require(window == spec.windows[kLon] && window == Window{window.size, window.size, 0}, "kernel_size is (",
          window.size, ", ", spec.windows[kLon].size, "), with stride ", window.stride, " and padding ",
          window.padding, "; on HEALPix give one factor, and leave out the stride and the padding");
  require(nside_of(grid) % window.size == 0, "kernel_size is ", window.size, "; on ", grid,
          " expected a divisor of nside, ", nside_of(grid));
}

AxisMap parent_means(const Grid& healpix, int64_t factor, const Extents& extents) {
  require(extents == Extents{1, healpix.npoints(), 1}, "extents are (", extents[kLat], ", ", extents[kLon],
          "); expected (", healpix.npoints(), ", 1) on ", healpix);
  AxisMap parents(healpix.npoints() / (factor * factor));
  for (const int32_t parent : healpix_parents(nside_of(healpix), data_of(healpix).order, factor))
    parents.add_target({{parent, 1 / static_cast<double>(factor * factor)}});
  return parents.transposed();
}

Numbers per_axis(const char* name, const Numbers& numbers, int64_t dimensions) {
  require(numbers.size() == 1 || std::ssize(numbers) == dimensions, name, " has ", numbers.size(),
          " numbers; expected one, or one for each of the ", dimensions, " axes");
  return numbers.size() == 1 ? Numbers(dimensions, numbers[0]) : numbers;
}

}  // namespace

void refuse_window(const Window& window, size_t axis, const std::string& extent) {
  refuse("kernel_size is ", window.size, " along the ", kAxisNames[axis], ", and the field has only ", extent,
         "; use a window no larger than the field");
}

PoolSpec PoolSpec::of(int64_t dimensions, const Numbers& kernel_size, const Numbers& stride,
                      const Numbers& padding, const PoolGrid& grid) {
  require(dimensions >= 1 && dimensions <= 3, "spec pools ", dimensions, " axes; expected 1, 2 or 3");
  const Numbers sizes = per_axis("kernel_size", kernel_size, dimensions);
  const Numbers strides = stride.empty() ? sizes : per_axis("stride", stride, dimensions);
  const Numbers paddings = per_axis("padding", padding, dimensions);
  PoolSpec spec{dimensions, {}, dimensions > 1 ? grid : PoolGrid(std::nullopt)};
  for (int64_t i = 0; i < dimensions; ++i) {
    const Window& window = spec.windows[3 - dimensions + i] = {sizes[i], strides[i], paddings[i]};
    require(window.size >= 1 && window.size < kMaxWindow, "kernel_size holds ", window.size,
            "; expected from 1 to the field's size");
    require(window.stride >= 1 && window.stride < kMaxWindow, "stride holds ", window.stride,
            "; expected 1 or more, or leave it out for the kernel's size");
    require(window.padding >= 0 && window.padding < window.size, "padding holds ", window.padding,
            "; expected from 0 to ", window.size - 1, ", less than the kernel's size");
  }
  // Checks the name, and resolves an alias.
  if (auto* name = std::get_if<std::string>(&spec.grid)) *name = Grid::named(*name, 2, 1).name();
  if (const auto* given = std::get_if<Grid>(&spec.grid); given != nullptr && !given->is_regular())
    check_flat_grid(spec, *given);
  return spec;
}

const Grid* PoolSpec::healpix() const {
  const auto* given = std::get_if<Grid>(&grid);
  return given != nullptr && data_of(*given).kind == GridKind::Healpix ? given : nullptr;
}

Window PoolSpec::window_along(size_t axis) const {
  if (healpix() == nullptr) return windows[axis];
  const int64_t children = axis == kLat ? windows[kLat].size * windows[kLon].size : 1;
  return {children, children, 0};
}

PoolSpec PoolSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) {
    PoolGrid grid = std::nullopt;
    if (fields.at("grid").is_string()) grid = fields["grid"].get<std::string>();
    if (fields["grid"].is_object()) grid = grid_from_json(fields["grid"]);
    const Numbers sizes = fields.at("kernel_size");
    return of(std::ssize(sizes), sizes, fields.at("stride"), fields.at("padding"), grid);
  });
}

std::string PoolSpec::to_json() const {
  Json fields = {{"grid", nullptr}};
  if (const auto* name = std::get_if<std::string>(&grid)) fields["grid"] = *name;
  if (const auto* given = std::get_if<Grid>(&grid)) fields["grid"] = grid_to_json(*given);
  for (const Window& window : std::span(windows).last(dimensions)) {
    fields["kernel_size"].push_back(window.size);
    fields["stride"].push_back(window.stride);
    fields["padding"].push_back(window.padding);
  }
  return write_spec(kKind, fields);
}

bool same_pool_grid(const PoolGrid& first, const PoolGrid& second) {
  if (first.index() != second.index()) return false;
  if (const auto* name = std::get_if<std::string>(&first)) return *name == std::get<std::string>(second);
  return !std::holds_alternative<Grid>(first) || same_in_spec(std::get<Grid>(first), std::get<Grid>(second));
}

bool PoolSpec::operator==(const PoolSpec& other) const {
  return dimensions == other.dimensions && windows == other.windows && same_pool_grid(grid, other.grid);
}

const SeparableMap& PoolPlan::map(const Extents& extents, bool adjoint) const {
  return maps_.get({extents, adjoint}, [&] {
    const SeparableMap means =
        spec.healpix() != nullptr
            ? SeparableMap::of_points(parent_means(*spec.healpix(), spec.windows[kLat].size, extents))
            : SeparableMap{
                  window_means(spec.windows[kLevel], kLevel, std::vector<double>(extents[kLevel], 1)),
                  ring_means(spec, ring_weights(spec.grid, extents[kLat], extents[kLon])),
                  window_means(spec.windows[kLon], kLon, std::vector<double>(extents[kLon], 1)), AxisMap()};
    count_bytes(means.bytes());
    return adjoint ? means.transposed() : means;
  });
}

Grid PoolPlan::pooled_grid(const Grid& input) const {
  const auto& [dimensions, windows, grid] = spec;
  if (spec.healpix() != nullptr || !input.is_regular()) {
    require(spec.healpix() != nullptr && input == *spec.healpix(), "the grid ", input,
            " is not the one that this pooling uses; give the same HEALPix grid as its `grid` option");
    return Grid::healpix(nside_of(input) / windows[kLat].size, data_of(input).order);
  }
  const std::vector<double> weights = ring_weights(grid, input.nlat(), input.nlon());
  require(std::holds_alternative<std::nullopt_t>(grid) || weights == input.weights(), "the grid ", input,
          " has other weights than this pooling uses; give the same grid as its `grid` option");
  const Window& along = windows[kLon];
  if (along.size > input.nlon()) refuse_window(along, kLon, std::to_string(input.nlon()));
  const int64_t nlon = along.count(input.nlon());
  require(nlon == 1 || nlon * along.stride == input.nlon(), "the ", nlon, " windows at stride ", along.stride,
          " are not evenly spaced around ", input.nlon(),
          " longitudes, so they form no grid; use a stride that divides nlon, with a kernel_size from "
          "2 * padding + 1 to 2 * padding + stride");

  const AxisMap means = ring_means(spec, weights);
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
  if (input.name() != "latlon" && !data_of(input).south_first)
    return Grid::from_rings(colatitudes, areas, nlon, std::fmod(first, kTurn));

  // A band keeps its share of the sphere.
  const double scale =
      std::reduce(input.weights().begin(), input.weights().end()) / std::reduce(areas.begin(), areas.end());
  for (double& area : areas) area *= scale;
  return latlon_grid({colatitudes, areas}, nlon, std::fmod(first, kTurn));
}

std::shared_ptr<const PoolPlan> pool_plan(const PoolSpec& spec) { return plan_of_spec<PoolPlan>(spec); }
std::shared_ptr<const PoolPlan> pool_plan(std::string_view json) { return plan_of_json<PoolPlan>(json); }

}  // namespace discosphere::detail
