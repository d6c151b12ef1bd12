// The spectral form, one sample at a time. Both poles' rings go through each step together.
//
// Mixing commutes with the FFT, so a hub ring's spectrum is just more rows for the Mixer. If the hub is the
// target, each band is expanded and then mixed. If it is the source, each band is spread and then contracted.
#include <discosphere/disco/cuda/passes.h>
#include <discosphere/disco/cuda/spectral_tables.h>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/fft_irfft.h>
#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/view_as_complex.h>

namespace discosphere::detail::gpu {
namespace {

// The spectra of one field's linked rings, as (slots, modes · 2, channels) sums.
class Spectra {
 public:
  Spectra(const Gpu& gpu, const LinkedRings& rings, const at::Tensor& field)
      : gpu_(gpu), rings_(rings), field_(field), modes_(rings.nlon / 2 + 1) {
    if (!field.defined()) return;
    data_ = at::empty({rings.slots, 2 * modes_, field.size(1)},
                      field.options().dtype(sum_type(field.scalar_type())));
  }

  const at::Tensor& data() const { return data_; }
  at::Tensor rows(Range slots) const { return data_.slice(0, slots.begin, slots.end).flatten(0, 1); }

  void analyze(int64_t sample) const {
    for_each_chunk([&](Range slots) {
      const at::Tensor rings = at::empty({slots.size(), data_.size(2), rings_.nlon}, data_.options());
      to_channels_first(gpu_, of_field(slots), field_of(field_).at(sample, 0, 0), rings.mutable_data_ptr());
      const at::Tensor spectra = at::fft_rfft(rings).contiguous();
      to_channels_last(gpu_, of_spectra(slots), spectra.const_data_ptr(), nullptr,
                       rows(slots).mutable_data_ptr());
    });
  }

  void synthesize(int64_t sample, const at::Tensor& bias) const {
    for_each_chunk([&](Range slots) {
      const at::Tensor spectra = at::empty({slots.size(), data_.size(2), modes_, 2}, data_.options());
      to_channels_first(gpu_, of_spectra(slots), rows(slots).const_data_ptr(), spectra.mutable_data_ptr());
      // "forward" leaves the inverse unscaled.
      const at::Tensor rings =
          at::fft_irfft(at::view_as_complex(spectra), rings_.nlon, 2, "forward").contiguous();
      to_channels_last(gpu_, of_field(slots), rings.const_data_ptr(),
                       bias.defined() ? bias.const_data_ptr() : nullptr,
                       mutable_field_of(field_).at(sample, 0, 0));
    });
  }

  // In a sum over all modes, those that have a conjugate twin count twice.
  void double_paired_modes() const { data_.slice(1, 2, 2 * ((rings_.nlon + 1) / 2)).mul_(2); }

 private:
  // Chunks bound the FFT's temporaries, and are large enough to hide the host's work behind.
  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const int64_t step = ceil_div(2 * gpu_.l2_bytes, data_.size(1) * data_.size(2) * data_.element_size());
    for (int64_t slot = 0; slot < rings_.slots; slot += step)
      visit({slot, std::min(slot + step, rings_.slots)});
  }

  Transposition of_field(Range slots) const {
    return {element_of(field_), rings_.rings + slots.begin, slots.size(), rings_.nlon, data_.size(2)};
  }
  Transposition of_spectra(Range slots) const {
    return {element_of(data_), nullptr, slots.size(), 2 * modes_, data_.size(2)};
  }

  const Gpu& gpu_;
  const LinkedRings& rings_;
  const at::Tensor& field_;
  int64_t modes_;
  at::Tensor data_;
};

class SpectralPass {
 public:
  SpectralPass(const Call& call, const TensorPass& pass)
      : gpu_(call.gpu()),
        pass_(pass),
        options_(pass.source.options().dtype(sum_type(pass.source.scalar_type()))),
        tables_(spectral_tables(call, pass.layer, sum_type(pass.source.scalar_type()))),
        hub_side_(pass.layer.plan.hub),
        hub_(tables_.rings(pass.adjoint, hub_side_)),
        far_(tables_.rings(pass.adjoint, hub_side_ == Side::Input ? Side::Output : Side::Input)),
        gathers_(hub_side_ == pass.target_side()),
        mixer_(gpu_, pass.shape_from(hub_side_, tables_.functions), weight_by_function(), options_),
        slot_rows_(2 * (hub_.nlon / 2 + 1)),
        band_slots_(std::max<int64_t>(std::min(mixer_.band_rows() / slot_rows_, hub_.slots), 1)),
        matrix_(mixer_.empty_matrix(band_slots_ * slot_rows_)),
        source_(gpu_, gathers_ ? far_ : hub_, pass.source),
        target_(gpu_, gathers_ ? hub_ : far_, pass.target),
        partner_(gpu_, gathers_ ? hub_ : far_, pass.partner) {}

  void run() {
    for (int64_t sample = 0; sample < pass_.source.size(0); ++sample) {
      source_.analyze(sample);
      if (pass_.partner.defined()) partner_.analyze(sample);
      if (gathers_) {
        expand_source();
      } else {
        if (pass_.target.defined()) contract_source();
        if (pass_.partner.defined()) expand_partner();
      }
      if (pass_.target.defined()) target_.synthesize(sample, pass_.bias);
    }
    if (pass_.partner.defined() && hub_.slots > 0) add_gradient();
  }

 private:
  void expand_source() {
    if (pass_.partner.defined()) partner_.double_paired_modes();
    for_each_band([&](Range slots, const at::Tensor& matrix) {
      expand_modes(gpu_, sweep(/*to_hub=*/true, slots), source_.data().const_data_ptr(),
                   matrix.mutable_data_ptr());
      if (pass_.target.defined()) mixer_.mix(matrix, {}, target_.rows(slots));
      if (pass_.partner.defined()) mixer_.correlate(matrix, partner_.rows(slots));
    });
  }

  void contract_source() {
    target_.data().zero_();
    for_each_band([&](Range slots, const at::Tensor& matrix) {
      mixer_.spread(source_.rows(slots), matrix);
      contract_modes(gpu_, sweep(/*to_hub=*/false, reach_of(slots)), slots, matrix.const_data_ptr(),
                     target_.data().mutable_data_ptr());
    });
  }

  // Changes the source's spectra, so it comes last.
  void expand_partner() {
    source_.double_paired_modes();
    for_each_band([&](Range slots, const at::Tensor& matrix) {
      expand_modes(gpu_, sweep(/*to_hub=*/true, slots), partner_.data().const_data_ptr(),
                   matrix.mutable_data_ptr());
      mixer_.correlate(matrix, source_.rows(slots));
    });
  }

  template <class Visit>
  void for_each_band(const Visit& visit) {
    for (int64_t slot = 0; slot < hub_.slots; slot += band_slots_) {
      const Range slots{slot, std::min(slot + band_slots_, hub_.slots)};
      visit(slots, matrix_.narrow(0, 0, slots.size() * slot_rows_));
    }
  }

  // The hub is the source here, so each of its slots has links.
  Range reach_of(Range hub_slots) const {
    Range reach = hub_.reach[hub_slots.begin];
    for (int64_t slot = hub_slots.begin; slot < hub_slots.end; ++slot) {
      reach = {std::min(reach.begin, hub_.reach[slot].begin), std::max(reach.end, hub_.reach[slot].end)};
    }
    return reach;
  }

  ModeSweep sweep(bool to_hub, Range targets) const {
    const LinkedRings& target = to_hub ? hub_ : far_;
    return {.element = element_of(matrix_),
            .link_begin = target.link_begin,
            .links = target.links,
            .filters = tables_.filters,
            .odd = tables_.odd,
            .adjoint = to_hub == (hub_side_ == Side::Input),
            .source_nlon = (to_hub ? far_ : hub_).nlon,
            .target_nlon = target.nlon,
            .circle = pass_.layer.stencil.forward.circle(),
            .columns = mixer_.columns(),
            .targets = targets};
  }

  at::Tensor weight_by_function() const {
    if (!pass_.weight.defined()) return {};
    const at::Tensor weight = pass_.weight.to(options_);
    return pass_.seen_from(hub_side_, tables_.basis_functions.defined()
                                          ? weight.index_select(2, tables_.basis_functions)
                                          : weight);
  }

  void add_gradient() const {
    at::Tensor gradient = mixer_.gradient();
    if (tables_.parts.defined()) {
      gradient =
          at::constant_pad_nd(gradient, {0, 1}).index_select(3, tables_.parts).unflatten(3, {-1, 2}).sum(4);
    }
    pass_.seen_from(hub_side_, pass_.gradient).add_(gradient);
  }

  const Gpu& gpu_;
  const TensorPass& pass_;
  at::TensorOptions options_;
  const SpectralTables& tables_;
  Side hub_side_;
  const LinkedRings& hub_;
  const LinkedRings& far_;
  bool gathers_;
  Mixer mixer_;
  int64_t slot_rows_;
  int64_t band_slots_;
  at::Tensor matrix_;
  Spectra source_;
  Spectra target_;
  Spectra partner_;
};

}  // namespace

void convolve_spectrally(const Call& call, const TensorPass& pass) { SpectralPass(call, pass).run(); }

}  // namespace discosphere::detail::gpu
