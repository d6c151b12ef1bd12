#include <discosphere/basis/flat_filter.h>

#include <discosphere/basis/limits.h>
#include <discosphere/basis/normalization.h>
#include <discosphere/support/require.h>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

// Whether the normalisation depends on where each function's own support lies.
bool reads_own_supports(const StencilOptions& options) {
  if (options.normalization == Normalization::Mean) return options.zero_support == ZeroSupport::Exclude;
  return options.zero_support != ZeroSupport::Include &&
         (options.normalization == Normalization::Support || options.normalization == Normalization::Modal);
}

// Every value of a custom basis is stored, so its disks are too.
DiskSearch search_for(const StencilOptions& options, const FunctionMirrors& mirrors) {
  return {options.in_grid,
          options.out_grid,
          options.radius(),
          {.turns = !definition_of(options.basis).user_function, .mirrors = mirrors.mirrors},
          kMaxTableValues / options.basis.size()};
}

}  // namespace

// Between whole rings, some thousands of points and one of each ring tell where the others are, given the
// rings' lengths and the points' order. Those go into the seed.
FingerprintSample::FingerprintSample(const Grid& in, const Grid& out, bool takes_all) {
  constexpr int64_t kSampled = 8192;
  const bool samples = !takes_all && has_whole_rings(in) && has_whole_rings(out);
  const int64_t step = samples ? (out.npoints() / kSampled) | 1 : 1;
  for (int64_t point = 0; point < out.npoints(); point += step) points.push_back(static_cast<int32_t>(point));
  if (!samples) return;

  const RingLayout layout = ring_layout(out);
  for (const RingLayout::Ring& ring : layout.rings)
    points.push_back(static_cast<int32_t>(layout.point(ring, 0)));
  std::ranges::sort(points);
  points.erase(std::ranges::unique(points).begin(), points.end());
  for (const Grid& grid : {in, out}) {
    seed = hashed(seed, static_cast<int64_t>(data_of(grid).order));
    for (const int64_t count : grid.points_per_ring()) seed = hashed(seed, count);
  }
}

FlatFilter::FlatFilter(const StencilOptions& options, std::span<const double> stored)
    : options_(options),
      size_(options.basis.size()),
      evaluator_(evaluator_of(options)),
      mirrors_(find_function_mirrors(evaluator_, size_, options.radius(), reads_own_supports(options))),
      forward_(find_neighbors(search_for(options, mirrors_), /*adjoint=*/false)),
      adjoint_(find_neighbors(search_for(options, mirrors_), /*adjoint=*/true)),
      inputs_(grid_points(options.in_grid)),
      outputs_(grid_points(options.out_grid)) {
  if (evaluator_) {
    measure_disks();
    return;
  }
  list_pairs();
  if (stored.empty()) {
    sample_custom_basis();
  } else {
    require(std::ssize(stored) == pair_begin_.back() * size_, "table has ", stored.size(),
            " values; expected ", pair_begin_.back() * size_, ", so pass the layer's own table");
    stored_.assign(stored.begin(), stored.end());
  }
  options_.basis = FilterBasis::piecewise_linear(1);  // the filter may outlive the user's function
}

size_t FlatFilter::bytes() const {
  return forward_.bytes() + adjoint_.bytes() + bytes_in(factors_, means_, pair_begin_, pair_inputs_, stored_);
}

Polar FlatFilter::place_of(int64_t out, int64_t in) const {
  const double east = inputs_.longitude(in) - outputs_.longitude(out);
  const Polar place = options_.transposed
                          ? RingView(inputs_.colatitude(in), outputs_.colatitude(out)).at(-east)
                          : RingView(outputs_.colatitude(out), inputs_.colatitude(in)).at(east);
  return {place.r, place.r > pi - kCoincident ? 0 : place.phi};
}

int64_t FlatFilter::stored_position(int64_t out, int64_t in) const {
  const auto first = pair_inputs_.begin();
  return (std::lower_bound(first + pair_begin_[out], first + pair_begin_[out + 1], in) - first) * size_;
}

// The functions before their normalisation, except that a custom basis keeps only the result.
void FlatFilter::sample(int64_t out, int64_t in, double* values, uint8_t* own) const {
  std::fill_n(own, size_, 1);
  if (!evaluator_) {
    std::copy_n(&stored_[stored_position(out, in)], size_, values);
    return;
  }
  const Polar place = place_of(out, in);
  evaluator_(place.r, place.phi, values, own);
  if (options_.zero_support == ZeroSupport::Include) std::fill_n(own, size_, 1);
}

void FlatFilter::normalize(int64_t out, int64_t in, double* values, const uint8_t* own) const {
  const DiskImage image = forward_.images[out];
  const FunctionImage* const functions = mirrors_.under(image.mirrors);
  const double area = weighs_by_area(options_) ? inputs_.area(in) / (4 * pi) : 1;
  for (int64_t k = 0; k < size_; ++k) {
    const int64_t at = image.disk * size_ + functions[k].function;
    if (!means_.empty() && own[k] != 0) values[k] -= functions[k].sign * means_[at];
    values[k] *= area * factors_[at];
  }
}

void FlatFilter::evaluate(bool adjoint, int64_t target, std::span<const int32_t> sources,
                          double* values) const {
  check_interrupt();
  std::array<uint8_t, kMaxBasisSize> own;
  for (const int64_t source : sources) {
    const auto [out, in] = adjoint ? std::pair(source, target) : std::pair(target, source);
    sample(out, in, values, own.data());
    if (evaluator_) normalize(out, in, values, own.data());
    values += size_;
  }
}

void FlatFilter::measure_disks() {
  const int64_t count = std::ssize(forward_.disks) * size_;
  std::vector<double> supports = zeros_interruptibly(count);    // ⟨1⟩
  std::vector<double> magnitudes = zeros_interruptibly(count);  // ⟨|f|⟩
  if (options_.normalization == Normalization::Modal) means_ = zeros_interruptibly(count);

  for_disks(forward_, [&](Range disks) {
    std::vector<int32_t> sources;
    std::vector<double> values;
    std::vector<uint8_t> own;
    for (int64_t disk = disks.begin; disk < disks.end; ++disk) {
      const int64_t taps = forward_.disks[disk].taps;
      if (taps == 0) continue;
      check_interrupt();
      const int64_t out = forward_.disks[disk].centre;
      forward_.list(out, sources);
      values.resize(taps * size_);
      own.resize(taps * size_);
      for (int64_t n = 0; n < taps; ++n) sample(out, sources[n], &values[n * size_], &own[n * size_]);

      for (int64_t k = 0, at = disk * size_; k < size_; ++k, ++at) {
        const auto integral = [&](const auto& term) {
          double sum = 0;
          for (int64_t n = 0; n < taps; ++n) sum += term(n * size_ + k) * inputs_.area(sources[n]);
          return sum / (4 * pi);
        };
        supports[at] = integral([&](int64_t i) { return own[i]; });
        if (!means_.empty() && !options_.basis.isotropic()[k])
          means_[at] = integral([&](int64_t i) { return values[i]; }) / guarded(options_, supports[at]);
        const double mean = means_.empty() ? 0 : means_[at];
        magnitudes[at] = integral([&](int64_t i) { return std::abs(values[i] - own[i] * mean); });
      }
    }
  });

  std::vector<double> pooled(size_);
  for (int64_t k = 0; k < size_ && options_.normalization == Normalization::Mean; ++k) {
    check_interrupt();
    double counted = 0;
    for (const DiskImage& image : forward_.images) {
      const int64_t at = image.disk * size_ + mirrors_.under(image.mirrors)[k].function;
      pooled[k] += magnitudes[at];
      if (options_.zero_support != ZeroSupport::Exclude || supports[at] > 0) ++counted;
    }
    pooled[k] /= std::max(counted, 1.0);
  }
  for (int64_t at = 0; at < count; ++at)
    magnitudes[at] = 1 / divisor_of(options_, supports[at], magnitudes[at], pooled[at % size_]);
  factors_ = std::move(magnitudes);
}

void FlatFilter::list_pairs() {
  pair_begin_.push_back(0);
  std::vector<int32_t> sources;
  for (int64_t out = 0; out < forward_.targets(); ++out) {
    check_interrupt(out);
    forward_.list(out, sources);
    std::ranges::sort(sources);
    pair_inputs_.insert(pair_inputs_.end(), sources.begin(), sources.end());
    pair_begin_.push_back(std::ssize(pair_inputs_));
  }
}

void FlatFilter::sample_custom_basis() {
  const auto for_each_pair = [&](const auto& visit) {
    for (int64_t out = 0; out < forward_.targets(); ++out) {
      check_interrupt(out);
      for (int64_t pair = pair_begin_[out]; pair < pair_begin_[out + 1]; ++pair)
        visit(pair, out, pair_inputs_[pair]);
    }
  };
  std::vector<double> u = zeros_interruptibly(pair_begin_.back());
  std::vector<double> phi = zeros_interruptibly(pair_begin_.back());
  for_each_pair([&](int64_t pair, int64_t out, int64_t in) {
    const Polar place = place_of(out, in);
    u[pair] = std::min(place.r / options_.radius(), 1.0);
    phi[pair] = place.phi;
  });
  stored_ = zeros_interruptibly(pair_begin_.back() * size_);
  if (!stored_.empty()) definition_of(options_.basis).user_function(u, phi, stored_);

  measure_disks();
  const std::vector<uint8_t> own(size_, 1);
  for_each_pair(
      [&](int64_t pair, int64_t out, int64_t in) { normalize(out, in, &stored_[pair * size_], own.data()); });
}

Fingerprint FlatFilter::fingerprint() const {
  const FingerprintSample sample(options_.in_grid, options_.out_grid, /*takes_all=*/!evaluator_);
  constexpr int64_t kPointsPerPiece = 1024;  // fixed, so that the sums do not depend on the threads
  const std::vector<Range> pieces = cut({0, std::ssize(sample.points)}, kPointsPerPiece);
  std::vector<Fingerprint> parts(pieces.size());
  run_interruptibly(table_executor(), std::ssize(pieces), [&](int64_t piece) {
    std::vector<int32_t> sources;
    std::vector<double> values;
    for (const int64_t out : std::span(sample.points).subspan(pieces[piece].begin, pieces[piece].size())) {
      forward_.list(out, sources);
      values.resize(sources.size() * size_);
      evaluate(/*adjoint=*/false, out, sources, values.data());
      for (int64_t i = 0; i < std::ssize(values); ++i)
        add_to_fingerprint(
            parts[piece], hashed(hashed(hashed(sample.seed, out), sources[i / size_]), i % size_), values[i]);
    }
  });
  Fingerprint sums{};
  for (const Fingerprint& part : parts) std::ranges::transform(sums, part, sums.begin(), std::plus());
  return sums;
}

}  // namespace discosphere::detail
