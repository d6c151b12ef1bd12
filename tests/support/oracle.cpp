#include "oracle.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>
#include <random>

namespace oracle {
namespace {

using std::numbers::pi;
using Vector = std::array<double, 3>;

struct Point {
  int64_t ring;
  double theta;
  double lambda;
  double area;  // as a share of the sphere

  Vector up() const { return {sin(theta) * cos(lambda), sin(theta) * sin(lambda), cos(theta)}; }
  Vector south() const { return {cos(theta) * cos(lambda), cos(theta) * sin(lambda), -sin(theta)}; }
  Vector east() const { return {-sin(lambda), cos(lambda), 0}; }
};

double dot(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

// In a layer with a flat grid, each point is a ring of its own.
std::vector<Point> points_of(const Grid& grid, bool flat = false) {
  std::vector<Point> points;
  if (flat || !grid.is_regular()) {
    const std::vector<double> areas = grid.areas();
    for (const auto& [theta, lambda] : grid.coords())
      points.push_back({std::ssize(points), theta, lambda, areas[points.size()] / (4 * pi)});
    return points;
  }
  for (int64_t i = 0; i < grid.nlat(); ++i) {
    for (int64_t p = 0; p < grid.nlon(); ++p) {
      points.push_back({i, grid.colatitudes()[i],
                        grid.first_longitude() + 2 * pi * double(p) / double(grid.nlon()),
                        grid.weights()[i] / double(2 * grid.nlon())});
    }
  }
  return points;
}

double distance(const Point& a, const Point& b) {
  const Vector p = a.up();
  const Vector q = b.up();
  return 2 * atan2(std::hypot(p[0] - q[0], p[1] - q[1], p[2] - q[2]),
                   std::hypot(p[0] + q[0], p[1] + q[1], p[2] + q[2]));
}

double bearing(const Point& centre, const Point& point) {
  if (distance(centre, point) > 1e-9)
    return atan2(dot(point.up(), centre.east()), dot(point.up(), centre.south()));
  double turn = (point.lambda - centre.lambda) / (2 * pi);
  constexpr double kTie = 1e-12;
  turn -= std::floor(turn + kTie);
  if (centre.theta < 1e-9) return turn > 0.25 + kTie && turn <= 0.75 + kTie ? pi : 0;
  return centre.theta > pi - 1e-9 && turn > kTie ? (pi - 2 * pi * turn) / 2 : 0;
}

struct Function {
  std::function<double(double u, double phi)> value;
  bool isotropic;
  std::function<bool(double u, double phi)> supports = [](double, double) { return true; };
};

std::vector<Function> hats(int64_t nr, int64_t nphi) {
  const double du = 2 / double(nr + 1);
  std::vector<Function> functions;
  const auto add = [&](double knot, double heading, bool round) {
    // The arguments of the tents, for the lobe itself and for its continuation through the centre.
    const auto lobes = [=](double u, double phi) {
      const auto off = [&](double angle) {
        return round ? 0 : std::abs(std::arg(std::polar(1.0, angle - heading))) / (2 * pi / double(nphi));
      };
      std::vector<std::array<double, 2>> found{{std::abs(u - knot) / du, off(phi)}};
      if (nr % 2 == 0 && !round) found.push_back({std::abs(-u - knot) / du, off(phi + pi)});
      return found;
    };
    functions.push_back({[=](double u, double phi) {
                           double sum = 0;
                           for (const auto& [a, b] : lobes(u, phi))
                             sum += a < 1 && b < 1 ? (1 - a) * (1 - b) : 0;
                           return sum;
                         },
                         round,
                         [=](double u, double phi) {
                           return std::ranges::any_of(
                               lobes(u, phi), [](auto t) { return std::max(t[0], t[1]) <= 1 + 1e-12; });
                         }});
  };
  if (nr % 2 == 1) add(0, 0, true);
  for (int64_t n = 0; n < nr / 2; ++n) {
    for (int64_t m = 0; m < nphi; ++m) {
      add((double(n) + (nr % 2 == 1 ? 1 : 0.5)) * du, 2 * pi * double(m) / double(nphi) - pi, nphi == 1);
    }
  }
  return functions;
}

double wave(int64_t n, double t) {
  const double angle = std::ceil(double(n) / 2) * pi * t;
  return n % 2 == 1 ? sin(angle) : cos(angle);
}

std::vector<Function> radial_waves(int64_t count) {
  std::vector<Function> functions(count);
  for (int64_t n = 0; n < count; ++n)
    functions[n] = {[=](double u, double /*phi*/) { return pow(cos(pi * u / 2), 2) * wave(n, u); }, true};
  return functions;
}

std::vector<Function> waves(int64_t rows, int64_t columns, bool normalized) {
  std::vector<Function> functions;
  for (int64_t k = 0; k < rows * columns; ++k) {
    const auto raw = [=](double u, double phi) {
      return pow(cos(pi * u / 2), 2) * wave(k % columns, u * sin(phi)) * wave(k / columns, u * cos(phi));
    };
    double square = 0;
    for (int i = 0; normalized && i < 50; ++i) {
      for (int j = 0; j < 200; ++j)
        square += pow(raw((i + 0.5) / 50, pi * j / 100), 2) * (i + 0.5) / 50 / 50 * pi / 100;
    }
    functions.push_back(
        {[=](double u, double phi) { return raw(u, phi) / (normalized ? sqrt(square) : 1); }, k == 0});
  }
  return functions;
}

std::vector<Function> zernike(int orders) {
  std::vector<Function> functions;
  for (int n = 0; n < orders; ++n) {
    for (int m = -n; m <= n; m += 2) {
      const auto value = [=](double u, double phi) {
        const auto factorial = [](int x) { return std::tgamma(x + 1); };
        const int half = (n - std::abs(m)) / 2;
        double radial = 0;
        for (int s = 0; s <= half; ++s) {
          radial += pow(-1, s) * factorial(n - s) /
                    (factorial(s) * factorial(n - half - s) * factorial(half - s)) * pow(u, n - 2 * s);
        }
        return radial * (m < 0 ? sin(m * phi) : cos(m * phi)) / sqrt(pi * (m == 0 ? 2 : 1) / (2 * n + 2));
      };
      functions.push_back({value, m == 0});
    }
  }
  return functions;
}

// Bessel's integral; the trapezoidal rule converges geometrically on it.
double bessel(int m, double x) {
  double sum = 0;
  for (int i = 0; i < 32; ++i) sum += cos(m * pi * (i + 0.5) / 32 - x * sin(pi * (i + 0.5) / 32));
  return sum / 32;
}

// Newton's method from McMahon's expansion, which is close enough for small orders.
double bessel_zero(int m, int64_t index) {
  const double beta = (double(index) + m / 2.0 - 0.25) * pi;
  double x = beta - (4 * m * m - 1) / (8 * beta);
  for (int i = 0; i < 20; ++i) x -= 2 * bessel(m, x) / (bessel(m - 1, x) - bessel(m + 1, x));
  return x;
}

std::vector<Function> fourier_bessel(int64_t radial, int64_t angular) {
  std::vector<std::pair<double, int>> modes;
  for (int m = 0; m <= angular; ++m) {
    for (int64_t n = 1; bessel_zero(m, n) <= bessel_zero(0, radial); ++n)
      modes.emplace_back(bessel_zero(m, n), m);
  }
  std::ranges::sort(modes);
  std::vector<Function> functions;
  for (const auto& mode : modes) {
    const int m = mode.second;
    const double norm = std::abs(bessel(m + 1, mode.first)) * sqrt(m == 0 ? pi : pi / 2);
    const auto profile = [=](double u) { return bessel(m, mode.first * u) / norm; };
    functions.push_back({[=](double u, double phi) { return profile(u) * cos(m * phi); }, m == 0});
    if (m > 0) functions.push_back({[=](double u, double phi) { return profile(u) * sin(m * phi); }, false});
  }
  return functions;
}

std::vector<Function> functions_of(const Filter& filter) {
  const int64_t first = filter.shape.front();
  const int64_t last = filter.shape.back();
  if (filter.basis == "piecewise linear") return hats(first, filter.shape.size() == 1 ? 1 : last);
  if (filter.basis == "isotropic morlet") return radial_waves(first);
  if (filter.basis == "zernike") return zernike(int(first));
  if (filter.basis == "fourier-bessel") return fourier_bessel(first, last);
  if (filter.basis != "morlet" && filter.basis != "harmonic")
    throw std::invalid_argument("the oracle has no basis " + filter.basis);
  return waves(first, last, filter.basis == "harmonic");
}

std::vector<double> dense_table(const Filter& filter, const Function& function) {
  const std::vector<Point> inputs = points_of(filter.in);
  const bool flat = !filter.in.is_regular() || !filter.out.is_regular();
  const std::vector<Point> outputs = points_of(filter.out, flat);
  const int64_t rings = outputs.back().ring + 1;
  struct Entry {
    size_t index;
    int64_t ring;
    double area;
    double value;
  };
  std::vector<Entry> entries;
  for (size_t pair = 0; pair < outputs.size() * inputs.size(); ++pair) {
    const Point& out = outputs[pair / inputs.size()];
    const Point& in = inputs[pair % inputs.size()];
    const double r = distance(out, in);
    const double u = r < 1e-9 ? 0 : r / (1.001 * filter.cutoff);
    if (u > 1) continue;
    const double phi = flat && u == 0 ? 0 : filter.transposed ? bearing(in, out) : bearing(out, in);
    if (filter.zero_support != "include" && !function.supports(u, phi)) continue;
    entries.push_back({pair, out.ring, in.area, function.value(u, phi)});
  }

  const auto ring_means = [&](const std::function<double(double)>& of) {
    std::vector<double> means(rings);
    for (const Entry& entry : entries)
      means[entry.ring] += of(entry.value) * entry.area * double(rings) / double(outputs.size());
    return means;
  };
  const std::vector<double> support = ring_means([](double) { return 1; });
  if (filter.normalization == "modal" && !function.isotropic) {
    const std::vector<double> mean = ring_means([](double f) { return f; });
    for (Entry& entry : entries) entry.value -= mean[entry.ring] / std::max(support[entry.ring], 1e-9);
  }
  std::vector<double> divisor = ring_means([](double f) { return std::abs(f); });
  if (filter.normalization == "mean") {
    double sum = 0;
    for (const double value : divisor) sum += value;
    const auto touched = std::ranges::count_if(support, [](double area) { return area > 0; });
    std::ranges::fill(divisor,
                      sum / double(filter.zero_support == "exclude" ? std::max<int64_t>(touched, 1) : rings));
  }
  if (filter.normalization == "support") divisor = support;
  if (filter.normalization == "geometric") std::ranges::fill(divisor, (1 - cos(filter.cutoff)) / 4);
  if (filter.normalization == "none") std::ranges::fill(divisor, 1);

  std::vector<double> table(outputs.size() * inputs.size());
  for (const Entry& entry : entries)
    table[entry.index] = entry.value * entry.area / std::max(divisor[entry.ring], 1e-9);
  return table;
}

}  // namespace

std::vector<double> psi(const Filter& filter) {
  std::vector<double> all;
  for (const Function& function : functions_of(filter)) {
    const std::vector<double> table = dense_table(filter, function);
    all.insert(all.end(), table.begin(), table.end());
  }
  return all;
}

std::vector<double> attention_measure(const Grid& in, const Grid& out, double cutoff) {
  const std::vector<Point> keys = points_of(in);
  std::vector<double> measure;
  for (const Point& query : points_of(out)) {
    for (const Point& key : keys) measure.push_back(distance(query, key) <= 1.001 * cutoff ? key.area : 0);
  }
  return measure;
}

// Each input point contributes a tent in colatitude times a tent in longitude. Beyond the outermost rings,
// what their tents lose goes to the pole, and from there evenly to the ring's points.
std::vector<double> interpolation(const Grid& in, const Grid& out) {
  const std::vector<double>& theta = in.colatitudes();
  const std::vector<Point> sources = points_of(in);
  std::vector<double> matrix;
  for (const Point& to : points_of(out)) {
    for (const Point& from : sources) {
      const bool northward = to.theta < from.theta;
      const bool outermost = from.ring == (northward ? 0 : in.nlat() - 1);
      const double pole = northward ? 0 : pi;
      const double neighbor = outermost ? pole : theta[from.ring + (northward ? -1 : 1)];
      const double t = to.theta == from.theta ? 0 : (to.theta - from.theta) / (neighbor - from.theta);
      double along = 0;
      for (int lap = -2; lap <= 2; ++lap) {
        along += std::max(1 - std::abs((to.lambda - from.lambda) / (2 * pi) + lap) * double(in.nlon()), 0.0);
      }
      matrix.push_back(std::max(1 - t, 0.0) * along + (outermost ? t / double(in.nlon()) : 0));
    }
  }
  return matrix;
}

Grid scattered(std::vector<int64_t> shape) {
  std::mt19937 random(shape.back());
  std::uniform_real_distribution<double> uniform;
  std::vector<double> theta;
  std::vector<double> lambda;
  std::vector<double> areas;
  const int64_t count = shape.front() * (shape.size() == 2 ? shape.back() : 1);
  for (int64_t i = 0; i < count; ++i) {
    theta.push_back(i % 11 == 10 ? theta[i - 3] : acos(2 * uniform(random) - 1));
    lambda.push_back(i % 11 == 10 ? lambda[i - 3] : 2 * pi * uniform(random));
    areas.push_back(i % 7 == 3 ? 0 : (0.5 + uniform(random)) * 4 * pi / double(count));
  }
  return Grid::from_points(theta, lambda, areas, std::move(shape));
}

}  // namespace oracle
