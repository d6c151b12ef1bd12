#include <discosphere/disco/algorithm.h>

#include <discosphere/support/names.h>

#include <array>

namespace discosphere {
namespace {

constexpr std::array<detail::Named<Algorithm>, 3> kAlgorithms{{
    {"auto", Algorithm::Auto},
    {"direct", Algorithm::Direct},
    {"spectral", Algorithm::Spectral},
}};

}  // namespace

Algorithm algorithm_named(std::string_view name) {
  return detail::value_named(kAlgorithms, "algorithm", name);
}

std::string_view name_of(Algorithm algorithm) { return detail::name_of(kAlgorithms, algorithm); }

}  // namespace discosphere
