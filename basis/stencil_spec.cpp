#include <discosphere/basis/stencil_spec.h>

#include <discosphere/basis/limits.h>
#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/spec.h>
#include <discosphere/support/cache.h>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "disco";

bool has_custom_basis(const Json& fields) { return fields.at("basis").at("name") == "custom"; }

FilterBasis named_basis(const Json& fields) {
  return FilterBasis::named(fields.at("basis").at("name").get<std::string>(), fields.at("basis").at("shape"));
}

int64_t basis_size(const Json& fields) {
  if (!has_custom_basis(fields)) return named_basis(fields).size();
  const auto size = fields.at("basis").at("shape").at(0).get<int64_t>();
  require(size >= 1 && size <= kMaxBasisSize, "spec has a basis of ", size, " functions; expected 1 to ",
          kMaxBasisSize);
  return size;
}

TableSource source_of(const Json& fields) {
  if (fields.at("basis").contains("taken_over")) return TableSource::TakenOver;
  return has_custom_basis(fields) ? TableSource::UserFunction : TableSource::Options;
}

StencilOptions options_from(const Json& fields) {
  return resolve_stencil_options(
      grid_from_json(fields.at("in")), grid_from_json(fields.at("out")), named_basis(fields),
      fields.at("cutoff").get<double>(), normalization_named(fields.at("normalization").get<std::string>()),
      zero_support_named(fields.at("zero_support").get<std::string>()),
      convention_named(fields.at("convention").get<std::string>()), fields.at("transposed"));
}

// The rings that a spec covers on its grid "in" or "out".
Range rings_in(const Json& fields, const char* side) {
  const int64_t nlat = grid_from_json(fields.at(side)).nlat();
  if (!fields.contains("window")) return {0, nlat};
  const Range rings{fields["window"].at(side).at(0), fields["window"].at(side).at(1)};
  require(0 <= rings.begin && rings.begin < rings.end && rings.end <= nlat, "spec has a window from ring ",
          rings.begin, " to ", rings.end, "; expected some of the grid's ", nlat, " rings");
  return rings;
}

GridSize size_in(const Json& fields, const char* side) {
  return {rings_in(fields, side).size(), grid_from_json(fields.at(side)).nlon()};
}

}  // namespace

std::string stencil_spec(const StencilOptions& options, std::string_view identity, bool taken_over) {
  Json basis = {{"name", options.basis.name()}, {"shape", options.basis.shape()}};
  if (!identity.empty()) basis["digest"] = identity;
  if (taken_over) basis["taken_over"] = true;
  return write_spec(kKind, {{"in", grid_to_json(options.in_grid)},
                            {"out", grid_to_json(options.out_grid)},
                            {"basis", basis},
                            {"cutoff", options.cutoff},
                            {"normalization", name_of(options.normalization)},
                            {"zero_support", name_of(options.zero_support)},
                            {"convention", name_of(options.convention)},
                            {"transposed", options.transposed}});
}

std::string identity_in(std::string_view spec) {
  return read_spec(kKind, spec,
                   [](const Json& fields) { return fields.at("basis").at("digest").get<std::string>(); });
}

std::string window_spec(std::string_view spec, RingWindow window) {
  Json fields = open_spec(kKind, spec);
  fields["window"] = {{"in", {window.in.begin, window.in.end}}, {"out", {window.out.begin, window.out.end}}};
  return fields.dump();
}

std::optional<std::pair<std::string, RingWindow>> window_in(std::string_view spec) {
  return read_spec(kKind, spec, [](Json fields) -> std::optional<std::pair<std::string, RingWindow>> {
    const RingWindow window{rings_in(fields, "in"), rings_in(fields, "out")};
    if (fields.erase("window") == 0) return std::nullopt;
    return std::pair(fields.dump(), window);
  });
}

Footprint footprint_in(std::string_view spec) {
  return read_spec(kKind, spec, [](const Json& fields) {
    const Grid out = grid_from_json(fields.at("out"));
    const double cutoff = resolve_cutoff(fields.at("cutoff").get<double>(), out, kDefaultConvention);
    return table_footprint(grid_from_json(fields.at("in")), out, cutoff, basis_size(fields));
  });
}

StencilOptions stencil_options_in(std::string_view spec) { return read_spec(kKind, spec, options_from); }

StencilShape stencil_shape(std::string_view spec) {
  static Cache<StencilShape> cache;
  return *cache.get(spec, [&] {
    return read_spec(kKind, spec, [](const Json& fields) {
      return std::make_shared<const StencilShape>(
          StencilShape{size_in(fields, "in"), size_in(fields, "out"), basis_size(fields), source_of(fields)});
    });
  });
}

}  // namespace discosphere::detail
