#include <discosphere/disco/cpu/band_planner.h>

#include <discosphere/support/integer.h>

#include <algorithm>

namespace discosphere::detail {
namespace {

// A band should stay in the last cache, and give every thread some rings to transform.
constexpr int64_t kBandBytes = int64_t{16} << 20;
constexpr int64_t kBandBytesPerThread = int64_t{2} << 20;

// Neighbouring bands both transform the source rings between them. So a band may pass its budget until it
// reaches this many times the source rings of one disk.
constexpr int64_t kDisksPerBand = 4;

// Of one sample's source and target.
int64_t field_bytes(const Pass& pass) {
  const auto [groups, sources, targets] = pass.mixing;
  const Footprint& footprint = pass.footprint();
  return groups * (sources * footprint.source().points() + targets * footprint.target().points()) *
         bytes_of(pass.source.element);
}

}  // namespace

std::vector<SpectralBand> plan_bands(const Pass& pass, const RingList& rings, RingBytes ring_bytes,
                                     const Executor& executor) {
  const int64_t budget = kBandBytes + kBandBytesPerThread * executor.workers;
  const int64_t most_bytes = budget + field_bytes(pass) / 2;
  const auto band_of = [&](Range own) { return SpectralBand{own, pass.footprint().source_rings(own), 1}; };
  const auto sample_bytes = [&](const SpectralBand& band) {
    return band.source_rings.size() * ring_bytes.source + band.rings.size() * ring_bytes.target;
  };

  std::vector<SpectralBand> bands;
  for (const int64_t ring : rings) {
    const SpectralBand alone = band_of({ring, ring + 1});
    if (!bands.empty() && bands.back().rings.end == ring) {
      const SpectralBand wider = band_of({bands.back().rings.begin, ring + 1});
      const bool is_thin = wider.source_rings.size() <= kDisksPerBand * alone.source_rings.size();
      if (sample_bytes(wider) <= (is_thin ? most_bytes : budget)) {
        bands.back() = wider;
        continue;
      }
    }
    bands.push_back(alone);
  }

  // Several samples, if one has too few rings for all threads, as the cap round a pole often does.
  for (SpectralBand& band : bands) {
    const int64_t wanted = std::min(ceil_div(executor.fine_parts(), band.rings.size()), pass.source.batch);
    band.samples_at_once = std::clamp<int64_t>(budget / sample_bytes(band), 1, wanted);
  }
  return bands;
}

}  // namespace discosphere::detail
