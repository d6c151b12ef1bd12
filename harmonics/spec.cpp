#include <discosphere/harmonics/spec.h>

#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/plan.h>
#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/harmonics/legendre.h>
#include <discosphere/support/names.h>

namespace discosphere {
namespace {

constexpr std::array<detail::Named<HarmonicNorm>, 5> kNorms{{{"ortho", HarmonicNorm::Ortho},
                                                             {"four-pi", HarmonicNorm::FourPi},
                                                             {"schmidt", HarmonicNorm::Schmidt},
                                                             {"unnorm", HarmonicNorm::FourPi},
                                                             {"backward", HarmonicNorm::FourPi}}};

}  // namespace

HarmonicNorm harmonic_norm_named(std::string_view name) { return detail::value_named(kNorms, "norm", name); }
std::string_view name_of(HarmonicNorm norm) { return detail::name_of(kNorms, norm); }

namespace detail {
namespace {

constexpr std::string_view kKind = "harmonics";

// The product of two harmonics below degree L has degree 2L − 2. Gauss's rule on n rings is exact to degree
// 2n − 1, Lobatto's to 2n − 3, and one on evenly spaced rings to n − 1.
int64_t default_degrees(const Grid& grid, Convention convention) {
  if (grid.name() == "legendre-gauss") return grid.nlat();
  if (grid.name() == "lobatto") return grid.nlat() - 1;
  return grid.is_regular() && !rules_of(convention).triangular_truncation ? grid.nlat()
                                                                          : (grid.nlat() + 1) / 2;
}

}  // namespace

Truncation resolve_truncation(const Grid& grid, Truncation given, Convention convention) {
  for (const auto& [name, count] : {std::pair{"lmax", given.lmax}, {"mmax", given.mmax}})
    require(count >= 0, name, " is ", count, "; expected a positive number, or leave it out for the default");
  const int64_t lmax = given.lmax > 0 ? given.lmax : default_degrees(grid, convention);
  const int64_t mmax = given.mmax > 0 ? given.mmax : grid.is_regular() ? grid.nlon() / 2 + 1 : lmax;
  if (!rules_of(convention).triangular_truncation) return {lmax, mmax};
  return {std::min(lmax, mmax), std::min(lmax, mmax)};
}

int64_t resolve_shared_degrees(const Grid& in, const Grid& out, int64_t given, Convention convention) {
  require(given <= in.nlat() + 1, "lmax is ", given, ", and the ", in.nlat(), " rings of ", in,
          " cannot tell so many degrees apart; leave it out for the default");
  const Truncation first = resolve_truncation(in, {given, given}, convention);
  const Truncation second = resolve_truncation(out, {given, given}, convention);
  return std::min({first.lmax, first.mmax, second.lmax, second.mmax});
}

void HarmonicSpec::check() const {
  const auto [lmax, mmax] = truncation;
  require(has_whole_rings(grid), "grid is ", grid,
          "; a harmonic transform needs rings that circle the globe: a regular, HEALPix or reduced Gaussian "
          "grid");
  require(lmax >= 1 && lmax <= kMaxDegrees, "lmax is ", lmax, "; expected from 1 to ", kMaxDegrees,
          ", so give one");
  require(mmax >= 1 && mmax <= kMaxLongitudes, "mmax is ", mmax, "; expected from 1 to ", kMaxLongitudes);
  // On regular grids torch-harmonics gives a result all the same. HEALPix is customarily taken to 4 · nside.
  require(inverse || grid.is_regular() || lmax <= grid.nlat() + 1, "lmax is ", lmax, ", and the ",
          grid.nlat(), " rings of ", grid, " cannot tell so many degrees apart; expected at most ",
          grid.nlat() + 1, ", or leave it out for ", default_degrees(grid, convention));
  require(!vector || norm != HarmonicNorm::Schmidt || rules_of(convention).schmidt_vectors,
          R"(norm is "schmidt", for which the vector transforms of )", name_of(convention),
          " have another formula that discosphere does not have; use another norm, or a later convention");
}

HarmonicSpec HarmonicSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) {
    return HarmonicSpec{grid_from_json(fields.at("grid")),
                        {fields.at("lmax"), fields.at("mmax")},
                        harmonic_norm_named(fields.at("norm").get<std::string>()),
                        fields.at("csphase"),
                        fields.at("inverse"),
                        fields.at("vector"),
                        convention_named(fields.at("convention").get<std::string>())};
  });
}

std::string HarmonicSpec::to_json() const {
  return write_spec(kKind,
                    {{"grid", grid_to_json(grid)},
                     {"lmax", truncation.lmax},
                     {"mmax", truncation.mmax},
                     {"norm", name_of(norm)},
                     {"csphase", csphase},
                     {"inverse", inverse},
                     {"vector", vector},
                     {"convention", name_of(convention)}},
                    /*oldest_version=*/2);
}

bool HarmonicSpec::operator==(const HarmonicSpec& other) const {
  const auto plain = [](const HarmonicSpec& spec) {
    return std::tie(spec.truncation, spec.norm, spec.csphase, spec.inverse, spec.vector, spec.convention);
  };
  return plain(*this) == plain(other) && same_in_spec(grid, other.grid);
}

}  // namespace detail
}  // namespace discosphere
