#include <discosphere/basis/convention.h>

#include <discosphere/support/names.h>

#include <array>

namespace discosphere {
namespace {

constexpr std::array<detail::Named<Convention>, 6> kConventions{{
    {"torch-harmonics-0.7.4", Convention::TorchHarmonics_0_7_4},
    {"torch-harmonics-0.8.0", Convention::TorchHarmonics_0_8_0},
    {"torch-harmonics-0.9.0", Convention::TorchHarmonics_0_9_0},
    {"torch-harmonics-0.9.1", Convention::TorchHarmonics_0_9_1},
    {"torch-harmonics-0.9.2", Convention::TorchHarmonics_0_9_2},
    {"torch-harmonics-0.9.3", Convention::TorchHarmonics_0_9_3},
}};

constexpr std::array<detail::Named<Normalization>, 8> kNormalizations{{
    {"nodal", Normalization::Nodal},
    {"mean", Normalization::Mean},
    {"support", Normalization::Support},
    {"modal", Normalization::Modal},
    {"geometric", Normalization::Geometric},
    {"none", Normalization::None},
    {"individual", Normalization::Nodal},
    {"area ratio", Normalization::Geometric},
}};

constexpr std::array<detail::Named<ZeroSupport>, 3> kZeroSupports{{
    {"legacy", ZeroSupport::Legacy},
    {"include", ZeroSupport::Include},
    {"exclude", ZeroSupport::Exclude},
}};

}  // namespace

Convention convention_named(std::string_view name) {
  return detail::value_named(kConventions, "convention", name);
}
Normalization normalization_named(std::string_view name) {
  return detail::value_named(kNormalizations, "basis_norm_mode", name);
}
ZeroSupport zero_support_named(std::string_view name) {
  return detail::value_named(kZeroSupports, "zero_support", name);
}

std::string_view name_of(Convention convention) { return detail::name_of(kConventions, convention); }
std::string_view name_of(Normalization normalization) {
  return detail::name_of(kNormalizations, normalization);
}
std::string_view name_of(ZeroSupport zero_support) { return detail::name_of(kZeroSupports, zero_support); }

}  // namespace discosphere
