#include <discosphere/basis/quadrature.h>

#include <discosphere/support/interrupt.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

struct Ring {
  double colatitude;
  double weight;
};

// Computes the northern half and mirrors it, so that the weights are exactly symmetric.
template <class NorthernRing>
Rings mirrored(int64_t count, const NorthernRing& northern_ring) {
  Rings rings{std::vector<double>(count), std::vector<double>(count)};
  for (int64_t i = 0; 2 * i < count; ++i) {
    check_interrupt();
    const Ring ring = northern_ring(static_cast<double>(i));
    const int64_t mirror = count - 1 - i;
    rings.colatitudes[i] = i == mirror ? pi / 2 : ring.colatitude;
    rings.colatitudes[mirror] = pi - rings.colatitudes[i];
    rings.weights[i] = rings.weights[mirror] = ring.weight;
  }
  return rings;
}

// P_n(cos θ) and its derivative with respect to θ, for n ≥ 1 and θ off the poles.
struct Legendre {
  double value;
  double slope;
};

Legendre legendre(int64_t degree, double theta) {
  const double z = std::cos(theta);
  double previous = 1;
  double value = z;
  for (int64_t n = 2; n <= degree; ++n) {
    const double ratio = 1 - 1 / static_cast<double>(n);
    const double next = z * value + ratio * (z * value - previous);
    previous = value;
    value = next;
  }
  return {value, static_cast<double>(degree) * (z * value - previous) / std::sin(theta)};
}

template <class Step>
double newton(double theta, const Step& step_at) {
  for (int iteration = 0; iteration < 20; ++iteration) {
    const double step = step_at(theta);
    theta -= step;
    if (std::abs(step) < 1e-11) break;  // convergence is quadratic: the next step is below rounding
  }
  return theta;
}

// Rings at z = -1 + n·step for n < count, with the trapezoidal rule's weights.
Rings evenly_spaced_in_z(int64_t count, int64_t intervals) {
  Rings rings;
  for (int64_t n = count - 1; n >= 0; --n) {
    const auto span = static_cast<double>(intervals);
    rings.colatitudes.push_back(std::acos(static_cast<double>(2 * n - intervals) / span));
    rings.weights.push_back((n == 0 || n == count - 1 ? 1 : 2) / span);
  }
  return rings;
}

// Colatitudes that leave `margin` spacings to each pole.
std::vector<double> evenly_spaced(int64_t count, double margin) {
  const double spacing = pi / (static_cast<double>(count - 1) + 2 * margin);
  std::vector<double> colatitudes;
  for (int64_t i = 0; i < count; ++i) colatitudes.push_back((static_cast<double>(i) + margin) * spacing);
  return colatitudes;
}

}  // namespace

// w_i = (c_i / N) · (1 − Σ_{k=1}^{N/2} b_k cos(2kθ_i) / (4k² − 1)) with N = count − 1, where c_i is 1 at
// the poles, b_k is 1 for 2k = N, and both are 2 elsewhere.
Rings clenshaw_curtis_rings(int64_t count) {
  const int64_t intervals = count - 1;
  const auto span = static_cast<double>(intervals);
  return mirrored(count, [&](double i) {
    const double theta = pi * i / span;
    double sum = 0;
    for (int64_t k = intervals / 2; k >= 1; --k) {
      const auto twice = static_cast<double>(2 * k);
      sum += (2 * k == intervals ? 1 : 2) * std::cos(twice * theta) / (twice * twice - 1);
    }
    return Ring{theta, (i == 0 ? 1 : 2) * (1 - sum) / span};
  });
}

// The zeros of P_n, with w = 2 / (dP_n/dθ)².
Rings gauss_legendre_rings(int64_t count) {
  return mirrored(count, [&](double i) {
    const double theta = newton(pi * (i + 0.75) / (static_cast<double>(count) + 0.5), [&](double at) {
      const Legendre p = legendre(count, at);
      return p.value / p.slope;
    });
    const double slope = legendre(count, theta).slope;
    return Ring{theta, 2 / (slope * slope)};
  });
}

// The poles and the extrema of P_N, N = count − 1, with w = 2 / (N (N + 1) P_N²).
Rings gauss_lobatto_rings(int64_t count) {
  const int64_t degree = count - 1;
  const auto eigenvalue = static_cast<double>(degree * count);
  return mirrored(count, [&](double i) {
    if (i == 0) return Ring{0, 2 / eigenvalue};
    const double theta = newton(pi * (i + 0.25) / (static_cast<double>(degree) + 0.5), [&](double at) {
      const Legendre p = legendre(degree, at);
      return p.slope / (-p.slope / std::tan(at) - eigenvalue * p.value);  // Legendre's equation gives P''
    });
    const double value = legendre(degree, theta).value;
    return Ring{theta, 2 / (eigenvalue * value * value)};
  });
}

std::vector<double> rough_clenshaw_curtis(int64_t count) { return evenly_spaced(count, 0); }

std::vector<double> rough_gauss_legendre(int64_t count) { return evenly_spaced(count, 0.75); }

std::vector<double> rough_gauss_lobatto(int64_t count) {
  std::vector<double> colatitudes = evenly_spaced(count, 0.25);
  colatitudes.front() = 0;
  colatitudes.back() = pi;
  return colatitudes;
}

Rings trapezoidal_rings(int64_t count) { return evenly_spaced_in_z(count, count - 1); }

Rings equidistant_rings(int64_t count) { return evenly_spaced_in_z(count, count); }

}  // namespace discosphere::detail
