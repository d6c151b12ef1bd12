// A transform on a GPU is cuFFT's transforms of rings and cuBLAS's products for each order. These kernels
// rearrange the numbers before, between and after the two. With all samples' channels counted as `fields`:
//
//   rings    [ring][component][field][point]; rings of one length are adjacent, and so make one call of cuFFT
//   spectra  the same with the complex modes up to half the length
//   terms    [order][parity][function][pair][number][field]: each ring plus or minus its image
//   degrees  [order][parity][(l − m) / 2][number][field], padded as the order's block is
//
// A `number` counts components and their real and imaginary parts, as in components.h. All four are in the
// type of the sums.
#pragma once

#include <discosphere/gpu/gpu.h>
#include <discosphere/support/field.h>

namespace discosphere::detail::gpu {

struct DeviceRing {
  int32_t length;
  int32_t pair;
  int32_t image;          // the other ring of the pair, or −1
  bool is_image;          // whether this is the pair's second ring
  int64_t start;          // in a field
  int64_t points_before;  // in `rings`, for each component and field
  int64_t modes_before;   // in `spectra`
};

struct DeviceOrder {
  int64_t rows_before;  // in `degrees`
  int64_t rows;         // of each parity
};

// A HarmonicPlan in device memory.
struct DeviceHarmonics {
  int components;
  int64_t degrees;
  int64_t orders;
  int64_t padded_degrees;  // more than any row stands for
  int64_t points;
  int64_t longest_ring;
  int64_t ring_count;
  int64_t pair_count;
  const DeviceRing* rings;
  const int32_t* pair_rings;   // each pair's first ring
  const int32_t* point_order;  // as in RingLayout, or null
  const DeviceOrder* order_rows;
  const void* mode_factors;  // [ring][order][real, imaginary]
  const void* degree_factors;
};

// The second of each two is the first one's transpose. Fields and coefficients are as on the CPU.
void field_to_rings(const Gpu& gpu, const DeviceHarmonics& plan, ConstField field, void* rings);
void rings_to_field(const Gpu& gpu, const DeviceHarmonics& plan, const void* rings, Field field);

void spectra_to_terms(const Gpu& gpu, const DeviceHarmonics& plan, Element element, int64_t fields,
                      const void* spectra, void* terms);
// Also halves the modes that an inverse real FFT counts twice.
void terms_to_spectra(const Gpu& gpu, const DeviceHarmonics& plan, Element element, int64_t fields,
                      const void* terms, void* spectra);

void degrees_to_coefficients(const Gpu& gpu, const DeviceHarmonics& plan, const void* degrees,
                             Field coefficients);
void coefficients_to_degrees(const Gpu& gpu, const DeviceHarmonics& plan, ConstField coefficients,
                             void* degrees);

}  // namespace discosphere::detail::gpu
