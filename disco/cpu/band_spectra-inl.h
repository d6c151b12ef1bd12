// Holds a band's spectra, and shares its FFTs among the threads.
#if defined(DISCOSPHERE_DISCO_BAND_SPECTRA_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_BAND_SPECTRA_INL_H
#undef DISCOSPHERE_DISCO_BAND_SPECTRA_INL_H
#else
#define DISCOSPHERE_DISCO_BAND_SPECTRA_INL_H
#endif

#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/cpu/ring_transform-inl.h>

#include <atomic>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// The spectra of some consecutive rings and samples of one field, as [block][ring][alias][channel][kModeRow].
// Blocks are counted on from one sample to the next.
template <class T>
class BandSpectra {
 public:
  BandSpectra(const RingTransform<T>& transform, int64_t blocks, int64_t channels, const CostModel& model)
      : transform_(transform),
        blocks_(blocks),
        channels_(channels),
        vector_cost_(model.transform(transform.nlon(),
                                     static_cast<double>(blocks * transform.aliases() * kPanelVectors))) {}

  int64_t ring_size() const { return transform_.aliases() * channels_ * kModeRow<T>; }
  int64_t ring_bytes() const { return blocks_ * ring_size() * sizeof(T); }
  void reserve(int64_t rings) { data_ = Scratch<T>(blocks_ * rings * ring_size()); }
  void cover(Range samples, Range rings) {
    samples_ = samples;
    rings_ = rings;
  }

  T* data() const { return data_.data(); }
  int64_t offset(int64_t block, int64_t ring, int64_t alias = 0) const {
    return (block * rings_.size() + ring - rings_.begin) * ring_size() + alias * channels_ * kModeRow<T>;
  }

  // False if the rings hold a bad value.
  bool analyze(const ConstField& field, const Executor& executor) const {
    std::atomic<bool> good = true;
    for_each_vector(field, executor,
                    [&](const std::byte* ring, Range channels, RingSpectrum<T> spectrum, T* work) HWY_ATTR {
                      if (good && !transform_.analyze(field, ring, channels.size(), spectrum, work))
                        good = false;
                    });
    return good;
  }

  void synthesize(const Field& field, const T* bias, const Executor& executor) const {
    for_each_vector(field, executor,
                    [&](std::byte* ring, Range channels, RingSpectrum<T> spectrum, T* work) HWY_ATTR {
                      transform_.synthesize(spectrum, channels.size(), bias ? bias + channels.begin : nullptr,
                                            field, ring, work);
                    });
  }

 private:
  template <class Byte, class Visit>
  void for_each_vector(const BasicField<Byte>& field, const Executor& executor, const Visit& visit) const {
    const std::vector<Range> vectors = cut({0, channels_}, kLanes<T>);
    const int64_t per_sample = rings_.size() * std::ssize(vectors);
    const auto cost = [&](int64_t /*item*/) { return vector_cost_; };
    const std::vector<Range> parts = split_by_cost(samples_.size() * per_sample, executor.fine_parts(), cost);
    run_parts(executor, parts, cost, [&](int64_t part) HWY_ATTR {
      const Scratch<T> work(transform_.work_size());
      for (int64_t item = parts[part].begin; item < parts[part].end; ++item) {
        const int64_t nth_sample = item / per_sample;
        const int64_t ring = rings_.begin + item % per_sample / std::ssize(vectors);
        const Range channels = vectors[item % vectors.size()];
        visit(field.at(samples_.begin + nth_sample, ring, 0, channels.begin), channels,
              RingSpectrum<T>{&data_[offset(nth_sample * blocks_, ring) + channels.begin * kModeRow<T>],
                              rings_.size() * ring_size(), channels_ * kModeRow<T>},
              work.data());
      }
    });
  }

  const RingTransform<T>& transform_;
  int64_t blocks_;
  int64_t channels_;
  double vector_cost_;
  Range samples_;
  Range rings_;
  Scratch<T> data_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
