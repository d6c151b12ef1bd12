// Each step maps slices of (position, field), and one side of it has the fields adjacent in memory where the
// other may have the positions. A square of shared memory between them keeps a warp's reads and its writes
// contiguous. Every number has one writer, which gathers all its terms.
#include <discosphere/gpu/packs.h>
#include <discosphere/harmonics/components.h>
#include <discosphere/harmonics/cuda/kernels.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kSquareSide = kWarpSize;
constexpr int kSquarePitch = kSquareSide + 1;  // puts a column's numbers in different banks
constexpr int kSquareSize = kSquareSide * kSquarePitch;

struct Squares {
  int64_t slices;
  int64_t positions;  // of the longest slice
  int64_t fields;
  bool reads_along_fields;
  bool writes_along_fields;
};

// step.at(slice) has the slice's `length`, and read(position, field) and write(position, field, values).
template <class S, int Numbers, class Step>
struct Rearrange {
  static constexpr int kThreads = 256;
  static constexpr int kResidentBlocks = 2;

  Squares squares;
  Step step;

  DISCOSPHERE_DEVICE void operator()() const {
    int64_t index = block_index();
    const int64_t first_field = peel(index, (squares.fields + kSquareSide - 1) / kSquareSide) * kSquareSide;
    const int64_t first = peel(index, (squares.positions + kSquareSide - 1) / kSquareSide) * kSquareSide;
    const auto slice = step.at(index);
    const auto for_each = [&](bool along_fields, const auto& visit) {
      const int lane = thread_index() % kSquareSide;
      DISCOSPHERE_KEEP_ROLLED
      for (int line = thread_index() / kSquareSide; line < kSquareSide; line += kThreads / kSquareSide) {
        const int i = along_fields ? line : lane;
        const int f = along_fields ? lane : line;
        if (first + i < slice.length && first_field + f < squares.fields)
          visit(first + i, first_field + f, static_cast<S*>(shared_memory()) + i * kSquarePitch + f);
      }
    };
    for_each(squares.reads_along_fields, [&](int64_t position, int64_t field, S* place) {
      const Values<S, Numbers> values = step.read(slice, position, field);
      DISCOSPHERE_UNROLL
      for (int n = 0; n < Numbers; ++n) store_one(place + n * kSquareSize, values[n]);
    });
    barrier();
    for_each(squares.writes_along_fields, [&](int64_t position, int64_t field, const S* place) {
      Values<S, Numbers> values;
      DISCOSPHERE_UNROLL
      for (int n = 0; n < Numbers; ++n) values[n] = load_one(place + n * kSquareSize);
      step.write(slice, position, field, values);
    });
  }
};

template <class S, int Numbers, class Step>
void rearrange(const Gpu& gpu, const Squares& squares, const Step& step) {
  launch(gpu,
         squares.slices * ceil_div(squares.positions, kSquareSide) * ceil_div(squares.fields, kSquareSide),
         Numbers * kSquareSize * sizeof(S), Rearrange<S, Numbers, Step>{squares, step});
}

template <class S>
using Pair = Values<S, 2>;

template <class S>
DISCOSPHERE_DEVICE Pair<S> load_pair(const S* from, int64_t apart = 1) {
  return {load_one(from), load_one(from + apart)};
}

template <class S>
DISCOSPHERE_DEVICE void store_pair(S* to, const Pair<S>& value, int64_t apart = 1) {
  store_one(to, value[0]);
  store_one(to + apart, value[1]);
}

template <class S>
DISCOSPHERE_DEVICE Pair<S> conjugated_if(bool condition, const Pair<S>& value) {
  return {value[0], condition ? -value[1] : value[1]};
}

template <class S>
DISCOSPHERE_DEVICE Pair<S> complex_product(const Pair<S>& a, const Pair<S>& b) {
  return {a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]};
}

// Where a dense tensor of either layout has its entries.
struct EntryOffsets {
  int64_t channels;
  int64_t entries;  // of one plane
  bool in_planes;

  template <class Byte>
  static EntryOffsets of(const BasicField<Byte>& field) {
    return {field.channels, field.nlat * field.nlon, field.in_planes};
  }

  DISCOSPHERE_DEVICE int64_t operator()(int64_t field, int64_t entry) const {
    if (in_planes) return field * entries + entry;
    const int64_t channel = peel(field, channels);
    return (field * entries + entry) * channels + channel;
  }
};

struct RingSlice {
  DeviceRing ring;
  int64_t index;
  int component;
  int64_t length;
};

// A slice is one component of one ring.
template <class T, bool ToField>
struct MovePoints {
  using S = Sum<T>;

  DeviceHarmonics plan;
  EntryOffsets offsets;
  int64_t fields;
  std::conditional_t<ToField, T, const T>* values;
  std::conditional_t<ToField, const S, S>* rings;

  DISCOSPHERE_DEVICE RingSlice at(int64_t index) const {
    const auto component = static_cast<int>(peel(index, plan.components));
    return {plan.rings[index], index, component, plan.rings[index].length};
  }
  DISCOSPHERE_DEVICE auto* in_field(const RingSlice& slice, int64_t n, int64_t field) const {
    const int64_t point = slice.ring.start + n;
    return values + offsets(field, slice.component * plan.points +
                                       (plan.point_order != nullptr ? plan.point_order[point] : point));
  }
  DISCOSPHERE_DEVICE auto* in_rings(const RingSlice& slice, int64_t n, int64_t field) const {
    return rings + slice.ring.points_before * plan.components * fields +
           (slice.component * fields + field) * slice.length + n;
  }
  DISCOSPHERE_DEVICE Values<S, 1> read(const RingSlice& slice, int64_t n, int64_t field) const {
    if constexpr (ToField) {
      return {load_one(in_rings(slice, n, field))};
    } else {
      return {widen(load_one(in_field(slice, n, field)))};
    }
  }
  DISCOSPHERE_DEVICE void write(const RingSlice& slice, int64_t n, int64_t field, Values<S, 1> value) const {
    if constexpr (ToField) {
      store_one(in_field(slice, n, field), narrow<T>(value[0]));
    } else {
      store_one(in_rings(slice, n, field), value[0]);
    }
  }
};

// The offsets that both directions between spectra and terms need.
template <class S>
struct ModeOffsets {
  DeviceHarmonics plan;
  int64_t fields;

  DISCOSPHERE_DEVICE int64_t mode(const DeviceRing& ring, int component, int64_t field, int64_t mode) const {
    return 2 * (ring.modes_before * plan.components * fields +
                (component * fields + field) * (ring.length / 2 + 1) + mode);
  }
  // Of number 0. There are as many functions as components.
  DISCOSPHERE_DEVICE int64_t term(int64_t order, int parity, int function, int64_t pair,
                                  int64_t field) const {
    return (((2 * order + parity) * plan.components + function) * plan.pair_count + pair) * 2 *
               plan.components * fields +
           field;
  }
  DISCOSPHERE_DEVICE Pair<S> factor(int64_t ring, int64_t order) const {
    return load_pair(static_cast<const S*>(plan.mode_factors) + 2 * (ring * plan.orders + order));
  }
};

// A slice is one component of one pair of rings, and its positions are the orders.
template <class S>
struct FoldRings {
  struct Slice {
    int64_t pair;
    int component;
    int64_t length;
  };

  ModeOffsets<S> offsets;
  const S* spectra;
  S* terms;

  DISCOSPHERE_DEVICE Slice at(int64_t index) const {
    const auto component = static_cast<int>(peel(index, offsets.plan.components));
    return {index, component, offsets.plan.orders};
  }
  DISCOSPHERE_DEVICE Pair<S> scaled_mode(int index, int component, int64_t order, int64_t field) const {
    if (index < 0) return {};
    const DeviceRing ring = offsets.plan.rings[index];
    const int mode = static_cast<int>(order) % ring.length;
    const bool conjugate = 2 * mode > ring.length;
    const S* const from =
        spectra + offsets.mode(ring, component, field, conjugate ? ring.length - mode : mode);
    return complex_product(conjugated_if(conjugate, load_pair(from)), offsets.factor(index, order));
  }
  // The ring's mode, then its image's.
  DISCOSPHERE_DEVICE Values<S, 4> read(const Slice& slice, int64_t order, int64_t field) const {
    const int ring = offsets.plan.pair_rings[slice.pair];
    const Pair<S> own = scaled_mode(ring, slice.component, order, field);
    const Pair<S> other = scaled_mode(offsets.plan.rings[ring].image, slice.component, order, field);
    return {own[0], own[1], other[0], other[1]};
  }
  DISCOSPHERE_DEVICE void write(const Slice& slice, int64_t order, int64_t field, Values<S, 4> modes) const {
    DISCOSPHERE_KEEP_ROLLED
    for (int function = 0; function < offsets.plan.components; ++function) {
      const auto mirror = static_cast<S>(image_sign(offsets.plan.components == 2, function));
      DISCOSPHERE_UNROLL
      for (int part = 0; part < 2; ++part) {
        const int number = source_number(function, 2 * slice.component + part);
        const auto sign = static_cast<S>(source_sign(function, number));
        S* const to = terms + number * offsets.fields;
        store_one(to + offsets.term(order, 0, function, slice.pair, field),
                  sign * (modes[part] + mirror * modes[2 + part]));
        store_one(to + offsets.term(order, 1, function, slice.pair, field),
                  sign * (modes[part] - mirror * modes[2 + part]));
      }
    }
  }
};

// A slice is one component of one ring, and its positions are the modes.
template <class S>
struct UnfoldRings {
  ModeOffsets<S> offsets;
  const S* terms;
  S* spectra;

  DISCOSPHERE_DEVICE RingSlice at(int64_t index) const {
    const auto component = static_cast<int>(peel(index, offsets.plan.components));
    return {offsets.plan.rings[index], index, component, offsets.plan.rings[index].length / 2 + 1};
  }
  DISCOSPHERE_DEVICE Pair<S> of_order(const RingSlice& slice, int64_t order, int64_t field) const {
    Pair<S> sum{};
    DISCOSPHERE_KEEP_ROLLED
    for (int function = 0; function < offsets.plan.components; ++function) {
      const int mirror = slice.ring.is_image ? image_sign(offsets.plan.components == 2, function) : 1;
      DISCOSPHERE_UNROLL
      for (int part = 0; part < 2; ++part) {
        const int number = source_number(function, 2 * slice.component + part);
        const S* const from = terms + number * offsets.fields;
        const S even = load_one(from + offsets.term(order, 0, function, slice.ring.pair, field));
        const S odd = load_one(from + offsets.term(order, 1, function, slice.ring.pair, field));
        sum[part] += static_cast<S>(mirror * source_sign(function, number)) *
                     (slice.ring.is_image ? even - odd : even + odd);
      }
    }
    return complex_product(sum, conjugated_if(true, offsets.factor(slice.index, order)));
  }
  // The orders ±mode, modulo the length.
  DISCOSPHERE_DEVICE Pair<S> read(const RingSlice& slice, int64_t mode, int64_t field) const {
    const int length = slice.ring.length;
    const bool is_real = mode == 0 || 2 * mode == length;
    Pair<S> sum{};
    DISCOSPHERE_KEEP_ROLLED
    for (int negative = 0; negative < (is_real ? 1 : 2); ++negative) {
      DISCOSPHERE_KEEP_ROLLED
      for (int64_t order = negative == 1 ? length - mode : mode; order < offsets.plan.orders; order += length)
        sum.add(1, conjugated_if(negative == 1, of_order(slice, order, field)));
    }
    return is_real ? Pair<S>{sum[0], 0} : sum.times(S{0.5});
  }
  DISCOSPHERE_DEVICE void write(const RingSlice& slice, int64_t mode, int64_t field, Pair<S> value) const {
    store_pair(spectra + offsets.mode(slice.ring, slice.component, field, mode), value);
  }
};

// A slice is one component of one degree, and its positions are the orders.
template <class S, bool ToCoefficients>
struct MoveCoefficients {
  struct Slice {
    int64_t degree;
    int component;
    int64_t length;
  };

  DeviceHarmonics plan;
  EntryOffsets offsets;
  int64_t fields;
  int64_t columns;  // mmax
  std::conditional_t<ToCoefficients, S, const S>* coefficients;
  std::conditional_t<ToCoefficients, const S, S>* degrees;

  DISCOSPHERE_DEVICE Slice at(int64_t index) const {
    const auto component = static_cast<int>(peel(index, plan.components));
    return {index, component, ToCoefficients ? columns : smaller(index + 1, plan.orders)};
  }
  DISCOSPHERE_DEVICE auto* in_tensor(const Slice& slice, int64_t order, int64_t field) const {
    return coefficients +
           2 * offsets(field, (slice.component * plan.degrees + slice.degree) * columns + order);
  }
  DISCOSPHERE_DEVICE auto* in_degrees(const Slice& slice, int64_t order, int64_t field) const {
    const DeviceOrder place = plan.order_rows[order];
    const int64_t row =
        place.rows_before + (slice.degree - order) % 2 * place.rows + (slice.degree - order) / 2;
    return degrees + (row * plan.components + slice.component) * 2 * fields + field;
  }
  DISCOSPHERE_DEVICE Pair<S> read(const Slice& slice, int64_t order, int64_t field) const {
    if (order > slice.degree || order >= plan.orders || slice.degree >= plan.degrees) return {};
    const Pair<S> value = ToCoefficients ? load_pair<S>(in_degrees(slice, order, field), fields)
                                         : load_pair<S>(in_tensor(slice, order, field));
    return value.times(static_cast<const S*>(plan.degree_factors)[slice.degree]);
  }
  DISCOSPHERE_DEVICE void write(const Slice& slice, int64_t order, int64_t field, Pair<S> value) const {
    if constexpr (ToCoefficients) {
      store_pair(in_tensor(slice, order, field), value);
    } else if ((slice.degree - order) / 2 < plan.order_rows[order].rows) {
      store_pair(in_degrees(slice, order, field), value, fields);
    }
  }
};

}  // namespace

void field_to_rings(const Gpu& gpu, const DeviceHarmonics& plan, ConstField field, void* rings) {
  const int64_t fields = field.batch * field.channels;
  with_stored_type(field.element, [&]<class T>(T) {
    rearrange<Sum<T>, 1>(
        gpu, {plan.ring_count * plan.components, plan.longest_ring, fields, !field.in_planes, false},
        MovePoints<T, false>{plan, EntryOffsets::of(field), fields, reinterpret_cast<const T*>(field.data),
                             static_cast<Sum<T>*>(rings)});
  });
}

void rings_to_field(const Gpu& gpu, const DeviceHarmonics& plan, const void* rings, Field field) {
  const int64_t fields = field.batch * field.channels;
  with_sum_type(field.element, [&]<class S>(S) {
    rearrange<S, 1>(gpu,
                    {plan.ring_count * plan.components, plan.longest_ring, fields, false, !field.in_planes},
                    MovePoints<S, true>{plan, EntryOffsets::of(field), fields,
                                        reinterpret_cast<S*>(field.data), static_cast<const S*>(rings)});
  });
}

void spectra_to_terms(const Gpu& gpu, const DeviceHarmonics& plan, Element element, int64_t fields,
                      const void* spectra, void* terms) {
  with_sum_type(element, [&]<class S>(S) {
    rearrange<S, 4>(gpu, {plan.pair_count * plan.components, plan.orders, fields, false, true},
                    FoldRings<S>{{plan, fields}, static_cast<const S*>(spectra), static_cast<S*>(terms)});
  });
}

void terms_to_spectra(const Gpu& gpu, const DeviceHarmonics& plan, Element element, int64_t fields,
                      const void* terms, void* spectra) {
  with_sum_type(element, [&]<class S>(S) {
    rearrange<S, 2>(gpu, {plan.ring_count * plan.components, plan.longest_ring / 2 + 1, fields, true, false},
                    UnfoldRings<S>{{plan, fields}, static_cast<const S*>(terms), static_cast<S*>(spectra)});
  });
}

void degrees_to_coefficients(const Gpu& gpu, const DeviceHarmonics& plan, const void* degrees,
                             Field coefficients) {
  const int64_t fields = coefficients.batch * coefficients.channels;
  with_sum_type(coefficients.element, [&]<class S>(S) {
    rearrange<S, 2>(
        gpu, {plan.degrees * plan.components, coefficients.nlon, fields, true, !coefficients.in_planes},
        MoveCoefficients<S, true>{plan, EntryOffsets::of(coefficients), fields, coefficients.nlon,
                                  reinterpret_cast<S*>(coefficients.data), static_cast<const S*>(degrees)});
  });
}

void coefficients_to_degrees(const Gpu& gpu, const DeviceHarmonics& plan, ConstField coefficients,
                             void* degrees) {
  const int64_t fields = coefficients.batch * coefficients.channels;
  with_sum_type(coefficients.element, [&]<class S>(S) {
    rearrange<S, 2>(
        gpu, {plan.padded_degrees * plan.components, plan.orders, fields, !coefficients.in_planes, true},
        MoveCoefficients<S, false>{plan, EntryOffsets::of(coefficients), fields, coefficients.nlon,
                                   reinterpret_cast<const S*>(coefficients.data), static_cast<S*>(degrees)});
  });
}

}  // namespace discosphere::detail::gpu
