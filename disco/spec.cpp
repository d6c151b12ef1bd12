#include <discosphere/disco/spec.h>

#include <discosphere/basis/limits.h>
#include <discosphere/basis/plan.h>
#include <discosphere/basis/spec_json.h>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "disco";

// A plan may outlive the user's function, which may be Python's.
FilterBasis custom_basis_without_function(int64_t size) {
  require(size >= 1 && size <= kMaxBasisSize, "spec has a basis of ", size, " functions; expected 1 to ",
          kMaxBasisSize);
  return FilterBasis::custom_batched(size, [](auto, auto, auto) {
    refuse("a spec cannot rebuild the table of a custom basis; pass the layer's own table");
  });
}

Range rings_from_json(const Json& ends, const Grid& grid) {
  const Range rings{ends.at(0), ends.at(1)};
  require(0 <= rings.begin && rings.begin < rings.end && rings.end <= grid.nlat(),
          "spec has a window from ring ", rings.begin, " to ", rings.end, "; expected some of the grid's ",
          grid.nlat(), " rings");
  return rings;
}

}  // namespace

ConvSpec ConvSpec::of_stored_table(StencilOptions options, std::span<const double> values, bool taken_over) {
  if (options.basis.name() == "custom") options.basis = custom_basis_without_function(options.basis.size());
  return {options, digest_of(values), taken_over};
}

ConvSpec ConvSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) {
    const auto text = [&](const char* key) { return fields.at(key).get<std::string>(); };
    const Json& basis = fields.at("basis");
    const auto name = basis.at("name").get<std::string>();
    ConvSpec spec{
        resolve_stencil_options(grid_from_json(fields.at("in")), grid_from_json(fields.at("out")),
                                name == "custom" ? custom_basis_without_function(basis.at("shape").at(0))
                                                 : FilterBasis::named(name, basis.at("shape")),
                                fields.at("cutoff").get<double>(), normalization_named(text("normalization")),
                                zero_support_named(text("zero_support")),
                                convention_named(text("convention")), fields.at("transposed"))};
    spec.taken_over = basis.contains("taken_over");
    if (spec.taken_over || name == "custom") {
      spec.digest = basis.at("digest").get<std::string>();
      require(spec.is_stored(), "spec has an empty digest for its stored table; take it from a layer");
    }
    require(!spec.is_flat() || !(spec.taken_over || fields.contains("window")),
            "spec has a flat grid, and a table that only regular grids have; take it from a layer");
    if (fields.contains("window")) {
      spec.window = {rings_from_json(fields["window"].at("in"), spec.options.in_grid),
                     rings_from_json(fields["window"].at("out"), spec.options.out_grid)};
    }
    return spec;
  });
}

std::string ConvSpec::to_json() const {
  Json fields = {{"in", grid_to_json(options.in_grid)},
                 {"out", grid_to_json(options.out_grid)},
                 {"basis", {{"name", options.basis.name()}, {"shape", options.basis.shape()}}},
                 {"cutoff", options.cutoff},
                 {"normalization", name_of(options.normalization)},
                 {"zero_support", name_of(options.zero_support)},
                 {"convention", name_of(options.convention)},
                 {"transposed", options.transposed}};
  if (is_stored()) fields["basis"]["digest"] = digest;
  if (taken_over) fields["basis"]["taken_over"] = true;
  if (window)
    fields["window"] = {{"in", {window->in.begin, window->in.end}},
                        {"out", {window->out.begin, window->out.end}}};
  return write_spec(kKind, fields);
}

bool same_in_spec(const StencilOptions& first, const StencilOptions& second) {
  const auto plain = [](const StencilOptions& options) {
    return std::tie(options.cutoff, options.basis.name(), options.basis.shape(), options.normalization,
                    options.zero_support, options.convention, options.transposed);
  };
  return plain(first) == plain(second) && same_in_spec(first.in_grid, second.in_grid) &&
         same_in_spec(first.out_grid, second.out_grid);
}

bool ConvSpec::operator==(const ConvSpec& other) const {
  return digest == other.digest && taken_over == other.taken_over && window == other.window &&
         same_in_spec(options, other.options);
}

}  // namespace discosphere::detail
