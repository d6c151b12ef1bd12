#include <discosphere/basis/basis_functions.h>

#include <discosphere/basis/limits.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

// Piecewise linear functions: a tent in r times a tent in φ.
class Hats {
 public:
  Hats(int64_t radial, int64_t angular, double radius, bool float32_knots)
      : has_centre_(radial % 2 == 1),
        dr_(2 * radius / static_cast<double>(radial + 1)),
        dphi_(2 * pi / static_cast<double>(angular)) {
    const auto knot = [&](double index, double step, double origin) -> double {
      if (!float32_knots) return index * step - origin;
      return static_cast<float>(index) * static_cast<float>(step) - static_cast<float>(origin);
    };
    for (int64_t n = 0; n < radial / 2; ++n) {
      radii_.push_back(knot(static_cast<double>(n) + (has_centre_ ? 1 : 0.5), dr_, 0));
    }
    for (int64_t m = 0; m < angular; ++m) headings_.push_back(knot(static_cast<double>(m), dphi_, pi));
  }

  void operator()(double r, double phi, double* values, uint8_t* own) const {
    const auto emit = [&](Lobe lobe) {
      *values++ = lobe.value;
      *own++ = lobe.inside ? 1 : 0;
    };
    if (has_centre_) emit(product(tent(r, dr_), 1));
    for (const double radius : radii_) {
      for (const double heading : headings_) {
        Lobe lobe = product(tent(r - radius, dr_), angular_tent(phi - heading));
        if (!has_centre_ && headings_.size() > 1) {  // the innermost hats reach through the centre
          const Lobe far = product(tent(-r - radius, dr_), angular_tent(phi + pi - heading));
          lobe = {lobe.value + far.value, lobe.inside || far.inside};
        }
        emit(lobe);
      }
    }
  }

 private:
  struct Lobe {
    double value;
    bool inside;
  };

  static double tent(double offset, double width) { return 1 - std::abs(offset) / width; }

  double angular_tent(double offset) const {
    return headings_.size() == 1 ? 1 : tent(offset - 2 * pi * std::nearbyint(offset / (2 * pi)), dphi_);
  }

  // Grid points often lie exactly on a hat's edge; the tie counts them as inside on every machine.
  static Lobe product(double a, double b) {
    constexpr double kTie = 1e-12;
    return {std::max(a, 0.0) * std::max(b, 0.0), a >= -kTie && b >= -kTie};
  }

  bool has_centre_;
  double dr_;
  double dphi_;
  std::vector<double> radii_;
  std::vector<double> headings_;
};

// 1, sin t, cos t, sin 2t, cos 2t, ...
void fill_harmonics(double t, int64_t count, double* out) {
  out[0] = 1;
  for (int64_t n = 1; n < count; n += 2) {
    const double angle = static_cast<double>(n + 1) / 2 * t;
    const double sine = std::sin(angle);
    const double cosine = std::cos(angle);
    out[n] = sine;
    if (n + 1 < count) out[n + 1] = cosine;
  }
}

// cos²(πu/2)
double hann_window(double u) { return (1 + std::cos(pi * u)) / 2; }

// Morlet functions: a window times plane waves along the two axes of the disk.
struct Waves {
  int64_t rows;
  int64_t columns;
  bool gaussian;

  void operator()(double u, double phi, double* values) const {
    const double window = gaussian ? std::exp(-8 * u * u) * 8 / pi : hann_window(u);
    const double phase = (gaussian ? 4 : 1) * pi * u;
    std::array<double, kMaxBasisSize> south;
    std::array<double, kMaxBasisSize> east;
    fill_harmonics(phase * std::cos(phi), rows, south.data());
    fill_harmonics(phase * std::sin(phi), columns, east.data());
    for (int64_t m = 0; m < rows; ++m) {
      for (int64_t n = 0; n < columns; ++n) *values++ = window * east[n] * south[m];
    }
  }

  // This quadrature is part of the definition: a better one would change trained models.
  std::vector<double> l2_norms() const {
    constexpr int kRadii = 50;
    constexpr int kBearings = 200;
    std::vector<double> norms(rows * columns);
    std::vector<double> values(norms.size());
    for (int i = 0; i < kRadii; ++i) {
      const double u = (i + 0.5) / kRadii;
      for (int j = 0; j < kBearings; ++j) {
        (*this)(u, 2 * pi * j / kBearings, values.data());
        for (size_t k = 0; k < norms.size(); ++k) norms[k] += values[k] * values[k] * u;
      }
    }
    for (double& norm : norms) norm = std::sqrt(norm * 2 * pi / (kRadii * kBearings));
    return norms;
  }
};

// Function n(n+1)/2 + l has m = 2l − n. The radial parts come from the stable recurrence
// R_n^m = u (R_{n−1}^{m−1} + R_{n−1}^{m+1}) − R_{n−2}^m.
void zernike(int64_t orders, bool unit_norm, double u, double phi, double* values) {
  const auto at = [&](int64_t n, int64_t l) -> double& { return values[n * (n + 1) / 2 + l]; };
  const auto radial = [&](int64_t n, int64_t l) { return l < 0 || l > n ? 0 : at(n, l); };
  at(0, 0) = 1;
  for (int64_t n = 1; n < orders; ++n) {
    for (int64_t l = 0; l <= n; ++l) {
      at(n, l) = u * (radial(n - 1, l - 1) + radial(n - 1, l)) - radial(n - 2, l - 1);
    }
  }
  for (int64_t n = 0; n < orders; ++n) {
    for (int64_t l = 0; l <= n; ++l) {
      const auto m = static_cast<double>(2 * l - n);
      at(n, l) *= m < 0 ? std::sin(m * phi) : std::cos(m * phi);
      if (unit_norm) at(n, l) /= std::sqrt(pi * (m == 0 ? 2 : 1) / static_cast<double>(2 * n + 2));
    }
  }
}

// The first `count` positive zeros of J_m. They lie beyond m and more than 3 apart.
std::vector<double> bessel_zeros(int order, int64_t count) {
  std::vector<double> zeros;
  const auto positive = [&](double x) { return ::jn(order, x) > 0; };
  for (int start = order + 1; std::ssize(zeros) < count; ++start) {
    double low = start;
    double high = start + 1;
    const bool low_sign = positive(low);
    if (low_sign == positive(high)) continue;
    for (int halving = 0; halving < 53; ++halving) {
      const double middle = (low + high) / 2;
      (positive(middle) == low_sign ? low : high) = middle;
    }
    zeros.push_back(low);
  }
  return zeros;
}

struct BesselMode {
  double zero;
  int order;
  double norm;
};

std::vector<BesselMode> bessel_modes(int64_t radial, int64_t angular) {
  const double top = bessel_zeros(0, radial).back();
  std::vector<BesselMode> modes;
  for (int order = 0; order <= angular && order < top && std::ssize(modes) <= kMaxBasisSize; ++order) {
    for (const double zero : bessel_zeros(order, radial)) {
      const double norm = std::abs(::jn(order + 1, zero)) * std::sqrt(order == 0 ? pi : pi / 2);
      if (zero <= top) modes.push_back({zero, order, norm});
    }
  }
  std::ranges::sort(modes, {}, &BesselMode::zero);
  return modes;
}

}  // namespace

BasisDefinition define_hats(int64_t radial, int64_t angular) {
  std::vector<bool> isotropic(radial / 2 * angular + radial % 2, angular == 1);
  if (radial % 2 == 1) isotropic[0] = true;
  return {"piecewise linear", {radial, angular}, isotropic, [=](double radius, const ReleaseRules& rules) {
            return Hats(radial, angular, radius, rules.float32_knots);
          }};
}

BasisDefinition define_waves(int64_t m, int64_t n, bool unit_norm) {
  std::vector<bool> isotropic(m * n);
  isotropic[0] = true;
  const auto evaluator = [=](double radius, const ReleaseRules& rules) {
    const Waves waves{m, n, rules.gaussian_morlet};
    const std::vector<double> norms = unit_norm ? waves.l2_norms() : std::vector<double>();
    return [=](double r, double phi, double* values, uint8_t* /*own*/) {
      waves(r / radius, phi, values);
      for (size_t k = 0; k < norms.size(); ++k) values[k] /= norms[k];
    };
  };
  return {unit_norm ? "harmonic" : "morlet", {m, n}, isotropic, evaluator};
}

BasisDefinition define_radial_waves(int64_t count) {
  const auto evaluator = [=](double radius, const ReleaseRules& /*rules*/) {
    return [=](double r, double /*phi*/, double* values, uint8_t* /*own*/) {
      const double u = r / radius;
      fill_harmonics(pi * u, count, values);
      for (int64_t n = 0; n < count; ++n) values[n] *= hann_window(u);
    };
  };
  return {"isotropic morlet", {count}, std::vector<bool>(count, true), evaluator};
}

BasisDefinition define_zernike(int64_t orders) {
  std::vector<bool> isotropic;
  for (int64_t n = 0; n < orders; ++n) {
    for (int64_t l = 0; l <= n; ++l) isotropic.push_back(2 * l == n);
  }
  const auto evaluator = [=](double radius, const ReleaseRules& rules) {
    return [=](double r, double phi, double* values, uint8_t* /*own*/) {
      zernike(orders, rules.unit_zernike, r / radius, phi, values);
    };
  };
  return {"zernike", {orders}, isotropic, evaluator};
}

BasisDefinition define_fourier_bessel(int64_t radial, int64_t angular) {
  const std::vector<BesselMode> modes = bessel_modes(radial, angular);
  std::vector<bool> isotropic;
  for (const BesselMode& mode : modes)
    isotropic.insert(isotropic.end(), mode.order == 0 ? 1 : 2, mode.order == 0);
  const auto evaluator = [=](double radius, const ReleaseRules& /*rules*/) {
    return [=](double r, double phi, double* values, uint8_t* /*own*/) {
      for (const BesselMode& mode : modes) {
        const double amplitude = ::jn(mode.order, mode.zero * r / radius) / mode.norm;
        *values++ = amplitude * std::cos(mode.order * phi);
        if (mode.order > 0) *values++ = amplitude * std::sin(mode.order * phi);
      }
    };
  };
  return {"fourier-bessel", {radial, angular}, isotropic, evaluator};
}

}  // namespace discosphere::detail
