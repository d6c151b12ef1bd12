// Where the backward pass sums the gradients of keys and values, which the queries of several threads reach.
#if defined(DISCOSPHERE_ATTENTION_KEY_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_KEY_SUMS_INL_H
#undef DISCOSPHERE_ATTENTION_KEY_SUMS_INL_H
#else
#define DISCOSPHERE_ATTENTION_KEY_SUMS_INL_H
#endif

#include <discosphere/attention/cpu/query_tiles-inl.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// Neighbouring parts of the work reach the same keys. Each key ring belongs to the first part that reaches
// it; later parts sum into a spill, and spills are added in order. So there are no atomics, and results
// repeat bitwise. Rings are counted over the whole batch.
struct Part {
  Range tiles;
  Range owned;
  Range spilled;
};

inline Range reach_of(const AttentionInputs& inputs, const QueryTile& tile) {
  const Range rings = inputs.plan->footprint->source_rings({tile.ring, tile.ring + 1});
  return {tile.sample * inputs.key.nlat + rings.begin, tile.sample * inputs.key.nlat + rings.end};
}

template <class T>
std::vector<Part> plan_parts(const AttentionInputs& inputs, const QueryTiles<T>& tiles, int64_t count,
                             int64_t queries_sharing_keys) {
  const int64_t rings = inputs.key.batch * inputs.key.nlat;
  std::vector<Part> parts;
  int64_t claimed = 0;
  int64_t spilled = 0;
  for (const Range range : tiles.split(count, queries_sharing_keys)) {
    Range reach{rings, 0};
    for (int64_t tile = range.begin; tile < range.end; ++tile) {
      const Range more = reach_of(inputs, tiles[tile]);
      reach = {std::min(reach.begin, more.begin), std::max(reach.end, more.end)};
    }
    parts.push_back(
        {range, {claimed, std::max(claimed, reach.end)}, {std::min(reach.begin, claimed), claimed}});
    claimed = parts.back().owned.end;
    spilled += parts.back().spilled.size();
  }
  parts.back().owned.end = rings;

  // Wide neighbourhoods on many threads would need more spill than the gradients themselves take.
  constexpr int64_t kFreeSpillBytes = int64_t{64} << 20;
  const int64_t ring_bytes = inputs.key.nlon * (inputs.key.point_bytes() + inputs.value.point_bytes());
  const bool too_large = spilled > rings && spilled * ring_bytes > kFreeSpillBytes;
  return too_large ? plan_parts(inputs, tiles, count / 2, queries_sharing_keys) : parts;
}

// One part's sums for the gradient of keys or of values.
template <class T>
class KeySums {
 public:
  KeySums(Field gradient, const Part& part)
      : whole_(reinterpret_cast<T*>(gradient.data)),
        nlon_(gradient.nlon),
        channels_(gradient.channels),
        part_(part),
        cleared_(part.owned.begin),
        spill_(part.spilled.size() * nlon_ * channels_) {}

  void clear_spill() { std::fill_n(spill_.data(), part_.spilled.size() * nlon_ * channels_, T{0}); }

  // Rings are cleared just before their first use, while they will stay in cache.
  void clear_up_to(int64_t ring) {
    for (; cleared_ < ring; ++cleared_)
      std::fill_n(whole_ + cleared_ * nlon_ * channels_, nlon_ * channels_, T{0});
  }

  // A function from a point to one of its channels. It holds copies, which a loop's stores cannot change.
  auto rows(int64_t channel) const {
    return [whole = whole_, spill = spill_.data(), first_owned = part_.owned.begin * nlon_,
            first_spilled = part_.spilled.begin * nlon_, stride = channels_, channel](int64_t point) {
      return (point >= first_owned ? whole + point * stride : spill + (point - first_spilled) * stride) +
             channel;
    };
  }
  T* row(int64_t point) const { return rows(0)(point); }

  void add_spill(int64_t ring) const {
    if (ring < part_.spilled.begin || ring >= part_.spilled.end) return;
    const T* from = row(ring * nlon_);
    T* to = whole_ + ring * nlon_ * channels_;
    for (int64_t i = 0; i < nlon_ * channels_; ++i) to[i] += from[i];
  }

 private:
  T* whole_;
  int64_t nlon_;
  int64_t channels_;
  Part part_;
  int64_t cleared_;
  Scratch<T> spill_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
