// The Fourier spectra of some rings of a field, and the FFTs between the two.
#pragma once

#include <discosphere/disco/cuda/spectral_tables.h>

namespace discosphere::detail::gpu {

// A field that takes part in a spectral pass.
struct SpectralField {
  at::Tensor values;  // may be undefined
  const LinkedRings& rings;
  PaddedChannels layout;  // of its spectra
  at::Tensor scale;  // its spectra are this many times too large: a float32 on the device, or undefined for 1
  at::Tensor marks;  // of a field that is analysed: see empty_marks
  bool own_fft;

  // The real and the imaginary part of each mode.
  int64_t slot_rows() const { return 2 * (rings.nlon / 2 + 1); }
  // Of one ring's spectrum; 0 without values.
  int64_t slot_bytes() const;
  // With the points' and rings' marks from this sample on.
  BadValueMarks marks_from(int64_t sample) const;
  // Once it has been analysed.
  MarkedField marked() const { return {field_of(values), marks_from(0)}; }
};

// Zero bytes for all of BadValueMarks, in its order.
at::Tensor empty_marks(const at::Tensor& field);

// The largest power of two by which `gain` times any good value of a float16 field may be multiplied and
// stay within float16's range. It does not wait for the device.
at::Tensor scale_into_float16(const Gpu& gpu, const at::Tensor& field, double gain);

// Holds the rows of a range of slots, for one sample at a time, in the type of the sums.
class Spectra {
 public:
  Spectra(const Gpu& gpu, const SpectralField& field, Range slots);

  Range slots() const { return slots_; }
  at::Tensor rows(Range slots) const;
  at::Tensor rows() const { return data_; }

  // Takes bad values for zeros, and marks them.
  void analyze(int64_t sample) const;
  void synthesize(int64_t sample, const at::Tensor& bias) const;

  // In a sum over all modes, those that have a conjugate twin count twice.
  void double_paired_modes() const;

 private:
  std::vector<Range> chunks() const;
  Transposition of_field(Range slots, const at::Tensor& factor) const;
  Transposition of_spectra(Range slots) const;

  const Gpu& gpu_;
  const SpectralField& field_;
  Range slots_;
  at::Tensor data_;
};

}  // namespace discosphere::detail::gpu
