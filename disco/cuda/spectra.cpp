#include <discosphere/disco/cuda/spectra.h>

#include <discosphere/bridge/cuda/padding.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/fft_irfft.h>
#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/frexp.h>
#include <ATen/ops/view_as_complex.h>

namespace discosphere::detail::gpu {

int64_t SpectralField::slot_bytes() const {
  if (!values.defined()) return 0;
  return slot_rows() * layout.padded_size() *
         static_cast<int64_t>(at::elementSize(sum_type(values.scalar_type())));
}

BadValueMarks SpectralField::marks_from(int64_t sample) const {
  const ConstField field = field_of(values);
  auto* const any = marks.mutable_data_ptr<uint8_t>();
  uint8_t* const points = any + 1 + field.channels;
  uint8_t* const rings = points + field.batch * field.nlat * field.nlon;
  return {any, any + 1, points + sample * field.nlat * field.nlon,
          rings + sample * field.nlat * field.channels};
}

at::Tensor empty_marks(const at::Tensor& field) {
  const int64_t channels = field.size(1);
  const int64_t rings = field.size(0) * field.size(2);
  return field.new_zeros({1 + channels + rings * (field.size(3) + channels)},
                         field.options().dtype(at::kByte));
}

at::Tensor scale_into_float16(const Gpu& gpu, const at::Tensor& field, double gain) {
  constexpr double kAim = 0x1p15;  // half the range, which leaves room for rounding
  const at::Tensor parts = at::empty({largest_good_parts(field.numel())}, field.options().dtype(at::kFloat));
  find_largest_good(gpu, field.const_data_ptr(), field.numel(), parts.mutable_data_ptr<float>());
  const at::Tensor bound = parts.amax().mul_(gain / kAim).clamp_(0x1p-60, 0x1p60);
  return std::get<0>(at::frexp(bound)).div_(bound);
}

Spectra::Spectra(const Gpu& gpu, const SpectralField& field, Range slots)
    : gpu_(gpu), field_(field), slots_(slots) {
  if (!field.values.defined()) return;
  data_ = empty_padded(slots.size() * field.slot_rows(), field.layout,
                       field.values.options().dtype(sum_type(field.values.scalar_type())));
}

at::Tensor Spectra::rows(Range slots) const {
  return data_.narrow(0, (slots.begin - slots_.begin) * field_.slot_rows(),
                      slots.size() * field_.slot_rows());
}

void Spectra::analyze(int64_t sample) const {
  if (field_.own_fft) {
    return analyze_rings(gpu_, field_.rings.fft, of_field(slots_, field_.scale),
                         field_of(field_.values).at(sample, 0, 0), field_.layout,
                         data_.mutable_data_ptr<float>(), field_.marks_from(sample));
  }
  for (const Range slots : chunks()) {
    const at::Tensor rings =
        at::empty({slots.size(), field_.layout.size(), field_.rings.nlon}, data_.options());
    to_channels_first(gpu_, of_field(slots, field_.scale), field_of(field_.values).at(sample, 0, 0),
                      rings.mutable_data_ptr(), field_.marks_from(sample));
    const at::Tensor spectra = at::fft_rfft(rings).contiguous();
    to_channels_last(gpu_, of_spectra(slots), spectra.const_data_ptr(), nullptr,
                     rows(slots).mutable_data_ptr());
  }
}

void Spectra::synthesize(int64_t sample, const at::Tensor& bias) const {
  const at::Tensor factor = field_.scale.defined() ? field_.scale.reciprocal() : at::Tensor();
  const void* const added = bias.defined() ? bias.const_data_ptr() : nullptr;
  void* const values = mutable_field_of(field_.values).at(sample, 0, 0);
  if (field_.own_fft) {
    return synthesize_rings(gpu_, field_.rings.fft, of_field(slots_, factor), values, field_.layout,
                            data_.const_data_ptr<float>(), added);
  }
  for (const Range slots : chunks()) {
    const at::Tensor spectra =
        at::empty({slots.size(), field_.layout.size(), field_.slot_rows() / 2, 2}, data_.options());
    to_channels_first(gpu_, of_spectra(slots), rows(slots).const_data_ptr(), spectra.mutable_data_ptr());
    // "forward" leaves the inverse unscaled.
    const at::Tensor rings =
        at::fft_irfft(at::view_as_complex(spectra), field_.rings.nlon, 2, "forward").contiguous();
    to_channels_last(gpu_, of_field(slots, factor), rings.const_data_ptr(), added, values);
  }
}

void Spectra::double_paired_modes() const {
  data_.unflatten(0, {slots_.size(), field_.slot_rows()})
      .slice(1, 2, 2 * ((field_.rings.nlon + 1) / 2))
      .mul_(2);
}

std::vector<Range> Spectra::chunks() const {
  const int64_t step = std::max<int64_t>(fft_chunk_bytes(gpu_) / field_.slot_bytes(), 1);
  return cut(slots_, step);
}

Transposition Spectra::of_field(Range slots, const at::Tensor& factor) const {
  const int64_t channels = field_.layout.size();
  return {element_of(field_.values),
          field_.rings.rings + slots.begin,
          slots.size(),
          field_.rings.nlon,
          {1, channels, channels},
          factor.defined() ? factor.const_data_ptr<float>() : nullptr};
}

Transposition Spectra::of_spectra(Range slots) const {
  return {element_of(data_), nullptr, slots.size(), field_.slot_rows(), field_.layout, nullptr};
}

}  // namespace discosphere::detail::gpu
