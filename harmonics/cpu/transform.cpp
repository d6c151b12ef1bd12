// A transform takes some dozens of channels at a time through three steps, each spread over the threads: by
// rings, by orders and by degrees. Every result has one writer, so none depends on the number of threads.
#include <discosphere/harmonics/cpu/kernels.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/harmonics/cpu/transform.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/harmonics/cpu/degree_step-inl.h>
#include <discosphere/harmonics/cpu/order_step-inl.h>
#include <discosphere/harmonics/cpu/ring_step-inl.h>
#include <discosphere/support/field_memory.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// A thread keeps only a little scratch for its next call, so a large block comes from the fields' pool.
template <class T>
class WorkMemory {
 public:
  explicit WorkMemory(int64_t count) {
    if (count * sizeof(T) < kSmallestReusedField) {
      scratch_ = Scratch<T>(count);
    } else {
      pooled_.reset(acquire_field_memory(count * sizeof(T)));
    }
  }

  T* data() const { return pooled_ ? static_cast<T*>(pooled_.get()) : scratch_.data(); }

 private:
  Scratch<T> scratch_;
  std::unique_ptr<void, void (*)(void*)> pooled_{nullptr, release_field_memory};
};

template <class T>
class Transform {
 public:
  // For fields of this shape.
  Transform(const HarmonicPlan& plan, int64_t samples, int64_t channels, const Executor& executor)
      : plan_(plan),
        legendre_(plan.legendre()),
        executor_(executor),
        samples_(samples),
        channels_(channels),
        first_pairs_(legendre_.first_pairs(kElementOf<T>)),
        ring_orders_(plan.spec.grid.nlat()) {
    for (int64_t i = 0; i < std::ssize(legendre_.pairs); ++i) {
      const auto [ring, image] = legendre_.pairs[i];
      ring_orders_[ring] = std::ranges::upper_bound(first_pairs_, i) - first_pairs_.begin();
      if (image >= 0) ring_orders_[image] = ring_orders_[ring];
    }
  }

  void to_coefficients(const ConstField& field, const Field& coefficients) const {
    for_each_part([&](const OrderMatrices<T>& matrices) HWY_ATTR {
      by_rings(matrices, [&](const RingStep<T>& step, int64_t component)
                             HWY_ATTR { step.from_field(field, component); });
      by_orders(matrices, &OrderStep<T>::to_degrees);
      by_degrees(matrices, [&](const DegreeStep<T>& step) HWY_ATTR { step.to_coefficients(coefficients); });
    });
  }

  void to_field(const ConstField& coefficients, const Field& field) const {
    for_each_part([&](const OrderMatrices<T>& matrices) HWY_ATTR {
      by_degrees(matrices, [&](const DegreeStep<T>& step) HWY_ATTR { step.from_coefficients(coefficients); });
      by_orders(matrices, &OrderStep<T>::to_rings);
      by_rings(matrices,
               [&](const RingStep<T>& step, int64_t component) HWY_ATTR { step.to_field(field, component); });
    });
  }

 private:
  // The more channels share one run of the recurrence, the less it costs.
  int64_t most_channels() const {
    constexpr int64_t kWorkBytes = int64_t{256} << 20;
    constexpr int64_t kFewest = 32;
    constexpr int64_t kMost = 128;
    const int64_t bytes = plan_.orders() * OrderMatrices<T>::size_of_one(plan_, 1) * sizeof(T);
    return std::clamp(kWorkBytes / bytes / kLanes<T> * kLanes<T>, kFewest, kMost);
  }

  // Of about equal size: some channels of one sample, or all channels of some.
  template <class Visit>
  void for_each_part(const Visit& visit) const {
    const auto even_share = [](int64_t count, int64_t most) {
      return ceil_div(count, ceil_div(count, most));
    };
    const int64_t most_vectors = ceil_div(most_channels(), kLanes<T>);
    const int64_t vectors = even_share(ceil_div(channels_, kLanes<T>), most_vectors);
    const int64_t samples_per_part = even_share(samples_, most_vectors / vectors);
    const WorkMemory<T> memory(plan_.orders() *
                               OrderMatrices<T>::size_of_one(plan_, samples_per_part * vectors * kLanes<T>));
    for (const Range samples : cut({0, samples_}, samples_per_part)) {
      for (const Range channels : cut({0, channels_}, vectors * kLanes<T>))
        visit(OrderMatrices<T>(plan_, samples, channels, memory.data()));
    }
  }

  template <class Run>
  void by_rings(const OrderMatrices<T>& matrices, const Run& run) const {
    for_ranges(executor_, std::ssize(ring_orders_), [&](Range rings) HWY_ATTR {
      for (int64_t ring = rings.begin; ring < rings.end; ++ring) {
        const RingStep<T> step(plan_, matrices, ring, ring_orders_[ring]);
        for (int64_t component = 0; component < plan_.spec.components(); ++component) run(step, component);
      }
    });
  }

  // The largest come first.
  void by_orders(const OrderMatrices<T>& matrices, void (OrderStep<T>::*run)() const) const {
    executor_.run(plan_.orders(), [&](int64_t order) HWY_ATTR {
      (OrderStep<T>(legendre_, matrices, order, first_pairs_[order]).*run)();
    });
  }

  template <class Run>
  void by_degrees(const OrderMatrices<T>& matrices, const Run& run) const {
    for_ranges(executor_, plan_.degrees(), [&](Range from_last) HWY_ATTR {
      for (int64_t i = from_last.begin; i < from_last.end; ++i) {
        for (int64_t component = 0; component < plan_.spec.components(); ++component)
          run(DegreeStep<T>(plan_, matrices, plan_.degrees() - 1 - i, component));
      }
    });
  }

  const HarmonicPlan& plan_;
  const LegendreFunctions& legendre_;
  const Executor& executor_;
  int64_t samples_;
  int64_t channels_;
  std::vector<int64_t> first_pairs_;  // [order]
  std::vector<int64_t> ring_orders_;  // how many orders reach each ring
};

template <class T>
void transform_as(const HarmonicPlan& plan, ConstField source, Field target, bool to_field,
                  const Executor& executor) {
  const Transform<T> transform(plan, source.batch, source.channels, executor);
  to_field ? transform.to_field(source, target) : transform.to_coefficients(source, target);
}

}  // namespace

void transform_harmonics(const HarmonicPlan& plan, ConstField source, Field target, bool to_field,
                         const Executor& executor) {
  // Planes of different samples can share a vector.
  if (source.in_planes && target.in_planes) {
    source.channels = target.channels = source.batch * source.channels;
    source.batch = target.batch = 1;
  }
  if (source.element == Element::Float64)
    return transform_as<double>(plan, source, target, to_field, executor);
  transform_as<float>(plan, source, target, to_field, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(transform_harmonics);

void to_coefficients(const HarmonicPlan& plan, ConstField field, Field coefficients,
                     const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(transform_harmonics)(plan, field, coefficients, /*to_field=*/false, executor);
}

void to_field(const HarmonicPlan& plan, ConstField coefficients, Field field, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(transform_harmonics)(plan, coefficients, field, /*to_field=*/true, executor);
}

}  // namespace discosphere::detail
#endif
