#include <discosphere/resample/resample_mode.h>

#include <discosphere/support/names.h>

#include <array>

namespace discosphere {
namespace {

constexpr std::array<detail::Named<ResampleMode>, 3> kModes{{
    {"bilinear", ResampleMode::Bilinear},
    {"bilinear-spherical", ResampleMode::BilinearSpherical},
    {"conservative", ResampleMode::Conservative},
}};

}  // namespace

ResampleMode resample_mode_named(std::string_view name) { return detail::value_named(kModes, "mode", name); }
std::string_view name_of(ResampleMode mode) { return detail::name_of(kModes, mode); }

}  // namespace discosphere
