#include <discosphere/basis/fingerprint.h>

#include <discosphere/support/require.h>

#include <bit>
#include <cmath>

namespace discosphere::detail {
namespace {

// Relative to the table's norm. Rounding reaches 1e-8 where a normalisation divides by its guard, and
// float32 results cannot show much less than this.
constexpr double kFingerprintTolerance = 1e-7;

}  // namespace

// One step of SplitMix64.
uint64_t hashed(uint64_t hash, int64_t index) {
  hash += (static_cast<uint64_t>(index) + 1) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return hash ^ (hash >> 31);
}

// Factors are ±(1 to 2), so that no value goes unseen.
void add_to_fingerprint(Fingerprint& sums, uint64_t hash, double value) {
  sums[0] += value * value;
  for (size_t i = 1; i < sums.size(); ++i, hash >>= 16) {
    sums[i] += value * ((hash & 0x8000) != 0 ? -1 : 1) * (1 + static_cast<double>(hash & 0x7fff) / 0x8000);
  }
}

// FNV-1a over 64-bit words, with a fold so that high bits, such as signs, reach the low ones.
std::string digest_of(std::span<const double> values) {
  uint64_t hash = 0xcbf29ce484222325;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    check_interrupt(i);
    hash = (hash ^ std::bit_cast<uint64_t>(values[i])) * 0x100000001b3;
    hash ^= hash >> 32;
  }
  return concat(std::hex, hash);
}

bool same_table(const Fingerprint& first, const Fingerprint& second) {
  const double slack = kFingerprintTolerance * std::sqrt(std::min(first[0], second[0]));
  bool same = std::abs(std::sqrt(first[0]) - std::sqrt(second[0])) <= slack;
  for (size_t i = 1; i < first.size(); ++i) same = same && std::abs(first[i] - second[i]) <= slack;
  return same;
}

}  // namespace discosphere::detail
