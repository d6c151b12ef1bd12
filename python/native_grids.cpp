// Grids for discosphere._native. Those that may warn return the warning that C++ would give, or an empty
// string.
#include "binding.h"

#include <discosphere/basis/band_areas.h>
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/latlon.h>
#include <discosphere/basis/spec_json.h>

namespace discosphere::detail {
namespace {

std::pair<Grid, std::string> grid_from_rings(std::vector<double> colatitudes,
                                             const std::vector<double>& weights, int64_t nlon,
                                             double first_longitude) {
  check_colatitudes(colatitudes);
  const BandAreas bands = weights.empty() ? band_areas(colatitudes) : BandAreas{weights, ""};
  return {Grid::from_rings(std::move(colatitudes), bands.areas, nlon, first_longitude), bands.warning};
}

Grid grid_from_points(Memory colatitudes, Memory longitudes, Memory areas, const Numbers& shape) {
  const auto copied = [](Memory memory) {
    const std::span<const double> numbers = doubles_at(memory);
    return std::vector(numbers.begin(), numbers.end());
  };
  return Grid::from_points(copied(colatitudes), copied(longitudes), copied(areas), shape);
}

Grid saved_grid(std::string_view json, std::string_view points) {
  Grid grid = grid_from_json(Json::parse(json));
  if (!points.empty()) supply_points(grid, from_bytes(points));
  return grid;
}

py::bytearray listed_points(const Grid& grid) {
  {
    const py::gil_scoped_release without_gil;
    grid_points(grid);
  }
  return to_bytes(grid_points(grid).numbers);
}

}  // namespace

void bind_grids(py::module_& module) {
  py::class_<Grid>(module, "Grid")
      .def_static("named", &Grid::named)
      .def_static("from_rings", &grid_from_rings)
      .def_static("healpix",
                  [](int64_t nside, std::string_view order) {
                    return Grid::healpix(nside, healpix_order_named(order));
                  })
      .def_static("octahedral", &Grid::octahedral)
      .def_static("reduced_gaussian", &Grid::reduced_gaussian)
      .def_static("from_points", &grid_from_points, WithoutGil())
      .def_static("from_latlon", &read_latlon, WithoutGil())
      .def_static("saved", &saved_grid, WithoutGil())
      .def("recognized", &recognized, WithoutGil())
      .def(
          "compute", [](const Grid& grid) { grid.weights(); }, WithoutGil())
      .def("points", &listed_points)
      .def("node_spacing", &Grid::node_spacing, WithoutGil())
      .def_property_readonly("json", [](const Grid& grid) { return grid_to_json(grid).dump(); })
      .def_property_readonly("text", [](const Grid& grid) { return concat(grid); })
      .def_property_readonly("name", &Grid::name)
      .def_property_readonly("is_regular", &Grid::is_regular)
      .def_property_readonly("shape", &Grid::shape)
      .def_property_readonly("nlat", &Grid::nlat)
      .def_property_readonly("nlon", &Grid::nlon)
      .def_property_readonly("colatitudes", &Grid::colatitudes)
      .def_property_readonly("weights", &Grid::weights)
      .def_property_readonly("points_per_ring", &Grid::points_per_ring)
      .def_property_readonly("first_longitude", &Grid::first_longitude)
      .def("equals", &Grid::operator==);
}

}  // namespace discosphere::detail
