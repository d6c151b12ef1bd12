// Each thread gathers one pack of channels of one target point. The adjoint is a map of the same kind, so
// nothing scatters.
#include <discosphere/gpu/block_sum.h>
#include <discosphere/gpu/packs.h>
#include <discosphere/resample/cuda/kernels.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail::gpu {
namespace {

// Σ weight · read(source) over one target's terms. For angles, whose weights sum to 1, the later terms first
// move by whole turns to within half a turn of the first.
template <bool Angles, class S, int N, class Read>
DISCOSPHERE_DEVICE Values<S, N> weighted_sum(const DeviceAxis& axis, int64_t target, const Read& read) {
  const int64_t begin = axis.begin[target];
  const int64_t end = axis.begin[target + 1];
  Values<S, N> sum{};
  [[maybe_unused]] Values<S, N> first{};
  DISCOSPHERE_KEEP_ROLLED
  for (int64_t term = begin; term < end; ++term) {
    Values<S, N> value = read(axis.source[term]);
    if constexpr (Angles) {
      if (term == begin) {
        sum = first = value;
        continue;
      }
      constexpr S kTurn = 2 * std::numbers::pi_v<S>;
      DISCOSPHERE_UNROLL
      for (int i = 0; i < N; ++i) {
        const S step = value[i] - first[i];
        value[i] = step - kTurn * std::floor(step * (1 / kTurn) + S{0.5});
      }
    }
    sum.add(static_cast<const S*>(axis.weight)[term], value);
  }
  return sum;
}

// One block for each sample, target of ring_sums and channel.
template <class T>
struct SumRings {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 4;
  using S = Sum<T>;

  DeviceMap map;
  int64_t channels;
  const T* source;
  S* sums;

  DISCOSPHERE_DEVICE void operator()() const {
    int64_t batch = block_index();
    const int64_t channel = peel(batch, channels);
    const int64_t target = peel(batch, map.ring_sums.targets);
    const int64_t level = peel(batch, map.level.targets);
    const Values<S, 1> share = weighted_sum<false, S, 1>(map.level, level, [&](int64_t source_level) {
      return weighted_sum<false, S, 1>(map.ring_sums, target, [&](int64_t ring) {
        const int64_t row = (batch * map.level.sources + source_level) * map.lat.sources + ring;
        Values<S, 1> sum{};
        for (int64_t point = thread_index(); point < map.lon.sources; point += kThreads) {
          sum[0] += widen(load_one(source + (row * map.lon.sources + point) * channels + channel));
        }
        return sum;
      });
    });
    const S total = block_sum<kThreads>(share[0]);
    if (thread_index() == 0) store_one(sums + block_index(), total);
  }
};

template <class T, bool Angles>
struct ApplyMap {
  static constexpr int kThreads = 256;
  static constexpr int kResidentBlocks = Angles ? 2 : sizeof(T) == 4 ? 4 : 3;
  static constexpr int N = kPack<T>;
  using S = Sum<T>;

  DeviceMap map;
  int64_t samples;
  int64_t channels;
  bool packed;
  const T* source;
  const S* ring_sums;
  T* target;

  DISCOSPHERE_DEVICE void operator()() const {
    int64_t index = item_index(kThreads);
    const int64_t channel = peel(index, (channels + N - 1) / N) * N;
    T* const to = target + index * channels + channel;
    const int64_t point = peel(index, map.lon.targets);
    const int64_t ring = peel(index, map.lat.targets);
    const int64_t sample = index;
    if (sample >= samples) return;
    const int64_t level = peel(index, map.level.targets);
    const int count = channels - channel < N ? static_cast<int>(channels - channel) : N;

    Pack<T> sum = weighted_sum<false, S, N>(map.level, level, [&](int64_t source_level) {
      const int64_t first_ring = (index * map.level.sources + source_level) * map.lat.sources;
      return weighted_sum<Angles, S, N>(map.lon, point, [&](int64_t source_point) {
        return weighted_sum<Angles, S, N>(map.lat, ring, [&](int64_t source_ring) {
          const int64_t at = (first_ring + source_ring) * map.lon.sources + source_point;
          return load<N>(source + at * channels + channel, count, packed);
        });
      });
    });
    if (map.ring_sums.targets > 0 && map.ring_sum_of[ring] >= 0) {
      const int64_t row = sample * map.ring_sums.targets + map.ring_sum_of[ring];
      sum.add(1, load<N>(ring_sums + row * channels + channel, count, /*packed=*/false));
    }
    store(to, sum, count, packed);
  }
};

template <class T, bool Angles>
void launch_map(const Gpu& gpu, const DeviceMap& map, ConstField source, void* ring_sums, Field target) {
  const auto* const from = reinterpret_cast<const T*>(source.data);
  auto* const sums = static_cast<Sum<T>*>(ring_sums);
  const int64_t channels = source.channels;
  launch(gpu, target.batch * map.ring_sums.targets * channels, 0, SumRings<T>{map, channels, from, sums});
  const bool packed =
      is_packed(source.data, channels, source.element) && is_packed(target.data, channels, target.element);
  launch_items(gpu, target.batch * target.nlat * target.nlon * ceil_div(channels, kPack<T>),
               ApplyMap<T, Angles>{map, target.batch, channels, packed, from, sums,
                                   reinterpret_cast<T*>(target.data)});
}

}  // namespace

void apply_map(const Gpu& gpu, const DeviceMap& map, bool angles, ConstField source, void* ring_sums,
               Field target) {
  with_stored_type(source.element, [&]<class T>(T) {
    (angles ? launch_map<T, true> : launch_map<T, false>)(gpu, map, source, ring_sums, target);
  });
}

}  // namespace discosphere::detail::gpu
