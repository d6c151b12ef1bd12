#include <discosphere/basis/stencil_cache.h>

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/spec.h>
#include <discosphere/runtime/cache.h>

#include <bit>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "disco";

Cache<Stencil>& stencils() {
  static Cache<Stencil> cache;
  return cache;
}

// Names a table of stored values by its content: FNV-1a over 64-bit words, with a fold so that high
// bits, such as signs, reach the low ones.
std::string digest(std::span<const double> values) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const double value : values) {
    hash = (hash ^ std::bit_cast<uint64_t>(value)) * 0x100000001b3;
    hash ^= hash >> 32;
  }
  return concat(std::hex, hash);
}

// `identity` stands in for values that the options do not give.
std::string spec_of(const StencilOptions& options, std::string_view identity, bool taken_over = false) {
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

Stencil empty_stencil_from(const Json& fields) {
  const Grid out = grid_from_json(fields.at("out"));
  const double cutoff = resolve_cutoff(fields.at("cutoff").get<double>(), out, kDefaultConvention);
  return empty_stencil(grid_from_json(fields.at("in")), out, cutoff, basis_size(fields));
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

struct Pooled {
  std::vector<double> magnitudes;

  size_t bytes() const { return magnitudes.size() * sizeof(double); }
};

Stencil window_from(Json fields, std::span<const double> stored, const Executor& executor) {
  const RingWindow window{rings_in(fields, "in"), rings_in(fields, "out")};
  fields.erase("window");
  const std::string whole = fields.dump();
  if (source_of(fields) != TableSource::Options)
    return cut_stencil(*shared_stencil(whole, stored, executor), window);
  const StencilOptions options = options_from(fields);
  static Cache<Pooled> cache;
  const auto pooled = cache.get(
      whole, [&] { return std::make_shared<const Pooled>(Pooled{pooled_magnitudes(options, executor)}); });
  return build_window(options, window, pooled->magnitudes, executor);
}

Stencil stencil_from(const Json& fields, std::span<const double> stored, const Executor& executor) {
  if (fields.contains("window")) return window_from(fields, stored, executor);
  if (source_of(fields) == TableSource::Options) return build_stencil(options_from(fields), executor);
  Stencil stencil = empty_stencil_from(fields);
  const int64_t expected = stencil.forward.taps() * stencil.basis_size;
  require(std::ssize(stored) == expected && fields.at("basis").at("digest") == digest(stored), "table has ",
          stored.size(), " values and is not the one, of ", expected,
          " values, that the spec names; pass the layer's own table, in float64");
  stencil.values.assign(stored.begin(), stored.end());
  return stencil;
}

std::shared_ptr<const Stencil> share(Stencil stencil, std::string_view spec) {
  stencil.spec = spec;
  return std::make_shared<const Stencil>(std::move(stencil));
}

}  // namespace

std::shared_ptr<const Stencil> shared_stencil(const StencilOptions& options, const Executor& executor) {
  const uint64_t user_id = options.basis.definition().user_id;
  if (user_id == 0) return shared_stencil(spec_of(options, ""), {}, executor);

  // Found first by which function it is, which spares sampling it again, and then by its values, which
  // mean the same in another process.
  return stencils().get(spec_of(options, concat("function ", user_id)), [&] {
    Stencil stencil = build_stencil(options, executor);
    const std::string spec = spec_of(options, digest(stencil.values));
    return stencils().get(spec, [&] { return share(std::move(stencil), spec); });
  });
}

std::shared_ptr<const Stencil> shared_stencil(std::string_view spec, std::span<const double> stored_values,
                                              const Executor& executor) {
  return stencils().get(spec, [&] {
    return read_spec(kKind, spec, [&](const Json& fields) {
      return share(stencil_from(fields, stored_values, executor), spec);
    });
  });
}

NamedStencil name_stencil(const StencilOptions& options, const Executor& executor) {
  if (options.basis.definition().user_id == 0) return {spec_of(options, ""), nullptr};
  const auto stencil = shared_stencil(options, executor);
  return {stencil->spec, stencil};
}

std::string window_spec(std::string_view spec, RingWindow window) {
  Json fields = open_spec(kKind, spec);
  fields["window"] = {{"in", {window.in.begin, window.in.end}}, {"out", {window.out.begin, window.out.end}}};
  return fields.dump();
}

Footprint footprint_in(std::string_view spec) { return read_spec(kKind, spec, empty_stencil_from).forward; }

std::shared_ptr<const Stencil> taken_over_stencil(const StencilOptions& options,
                                                  std::span<const double> values) {
  return shared_stencil(spec_of(options, digest(values), /*taken_over=*/true), values, {});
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
