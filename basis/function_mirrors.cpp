#include <discosphere/basis/function_mirrors.h>

#include <discosphere/basis/disk_coordinates.h>
#include <discosphere/basis/fingerprint.h>
#include <discosphere/basis/neighborhood.h>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

// For each function, its products with a few pseudo-random vectors over the places.
std::vector<Fingerprint> fingerprints(const BasisEvaluator& evaluator, int64_t size, double radius,
                                      bool with_supports, uint8_t mirror) {
  const auto uniform = [](uint64_t hash) { return static_cast<double>(hash >> 11) * 0x1p-53; };
  std::vector<Fingerprint> sums(size);
  std::vector<double> values(size);
  std::vector<uint8_t> own(size);
  const auto add = [&](Polar place, uint64_t hash) {
    std::ranges::fill(own, 1);
    evaluator(place.r, place.phi, values.data(), own.data());
    for (int64_t k = 0; k < size; ++k)
      add_to_fingerprint(sums[k], hash, with_supports && own[k] == 0 ? -1 : values[k]);
  };

  // The centre and its antipode have the bearing 0 in every image.
  add({0, 0}, hashed(1, 0));
  if (radius > pi - kCoincident) add({pi, 0}, hashed(1, 1));
  for (int64_t n = 0; n < 32 * size + 64; ++n) {  // enough to meet every hat
    check_interrupt(n);
    const double phi = 2 * pi * uniform(hashed(2, n));
    const double mirrored = mirror == kEastWest ? 2 * pi - phi : phi <= pi ? pi - phi : 3 * pi - phi;
    add({radius * uniform(hashed(3, n)), mirror == 0 ? phi : mirrored}, hashed(4, n));
  }
  return sums;
}

// Empty unless every function has an image.
std::vector<FunctionImage> matched(const std::vector<Fingerprint>& mirrored,
                                   const std::vector<Fingerprint>& plain) {
  const auto is_image = [](const Fingerprint& seen, const Fingerprint& of, double sign) {
    const double slack = 1e-11 * std::sqrt(of[0]);  // knots in float32 miss by 1e-7
    return std::equal(seen.begin() + 1, seen.end(), of.begin() + 1,
                      [&](double a, double b) { return std::abs(a - sign * b) < slack; });
  };
  std::vector<FunctionImage> images;
  for (const Fingerprint& seen : mirrored) {
    const auto found = std::ranges::find_if(
        plain, [&](const Fingerprint& of) { return is_image(seen, of, 1) || is_image(seen, of, -1); });
    if (found == plain.end()) return {};
    images.push_back({static_cast<int32_t>(found - plain.begin()), is_image(seen, *found, 1) ? 1.0F : -1.0F});
  }
  return images;
}

}  // namespace

FunctionMirrors find_function_mirrors(const BasisEvaluator& evaluator, int64_t size, double radius,
                                      bool with_supports) {
  FunctionMirrors result;
  for (int32_t i = 0; i < kMirrorSets * size; ++i)
    result.images.push_back({static_cast<int32_t>(i % size), 1});
  if (!evaluator) return result;

  const std::vector<Fingerprint> plain = fingerprints(evaluator, size, radius, with_supports, 0);
  for (const uint8_t mirror : {kEastWest, kNorthSouth}) {
    const std::vector<FunctionImage> images =
        matched(fingerprints(evaluator, size, radius, with_supports, mirror), plain);
    if (images.empty()) continue;
    result.mirrors |= mirror;
    for (const int with : {int{mirror}, kEastWest | kNorthSouth}) {
      for (FunctionImage& image : std::span(result.images).subspan(with * size, size))
        image = {images[image.function].function, images[image.function].sign * image.sign};
    }
  }
  return result;
}

}  // namespace discosphere::detail
