// The spectral form. It takes the target's rings a window at a time, with the source's rings that they reach,
// so that it never holds a whole sample's spectra. Both poles' rings go through each step together.
//
// Mixing commutes with the FFT, so a mixed ring's spectrum is just more rows for the Mixer. If the mixed grid
// is the target, each band is expanded and then mixed. If it is the source, each band is spread and then
// contracted. Kernels that fuse those two steps take a whole window at once.
//
// A 16-bit layer rounds the factors of those products to its own type, for the tensor cores, and takes their
// results in float32. bfloat16 has float32's range. For float16, each field is scaled on its way into the
// FFT: the mixed grid's so that its spectra fit, and the filtered one so that the expanded matrix does.
#include <discosphere/disco/cuda/passes.h>
#include <discosphere/disco/cuda/spectra.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace discosphere::detail::gpu {
namespace {

// Shares of the work memory, in percent. The matrix and the FFT's temporaries are never held at once.
constexpr int64_t kSpectraShare = 45;
constexpr int64_t kMatrixShare = 30;

// The spectra of one window.
struct Window {
  Spectra source;
  Spectra target;
  Spectra layer_input;
};

class SpectralPass {
 public:
  SpectralPass(const Call& call, const TensorPass& pass)
      : call_(call),
        gpu_(call.gpu()),
        pass_(pass),
        sums_(pass.source.options().dtype(sum_type(pass.source.scalar_type()))),
        tables_(spectral_tables(call, pass.layer, sum_type(pass.source.scalar_type()))),
        mixing_side_(pass.layer.schedule.mixing_side),
        mixed_(tables_.rings(pass.adjoint, mixing_side_)),
        filtered_(tables_.rings(pass.adjoint, other_side(mixing_side_))),
        gathers_(mixing_side_ == pass.target_side()),
        shape_(pass.shape_from(mixing_side_, tables_.functions)),
        fuses_(pass.kernels.fuses_modes && shape_.can_fuse_modes()),
        factors_(shape_.is_narrow() ? sums_ : pass.source.options()),
        weight_(weight_by_function()),
        mixer_(gpu_, shape_, weight_, factors_),
        source_(input_field(pass.source, /*on_mixed=*/!gathers_)),
        layer_input_(input_field(pass.layer_input, /*on_mixed=*/gathers_)),
        target_{pass.target, layer_input_.rings,  layer_input_.layout, source_.scale,
                {},          pass.kernels.own_fft} {}

  void run() {
    if (fuses_) prepare_fused_kernels();
    for (const Range targets : windows()) {
      const Window window{{gpu_, source_, target_.rings.reach_of(targets)},
                          {gpu_, target_, targets},
                          {gpu_, layer_input_, targets}};
      for (int64_t sample = 0; sample < pass_.source.size(0); ++sample) {
        window.source.analyze(sample);
        if (pass_.layer_input.defined()) window.layer_input.analyze(sample);
        if (fuses_) {
          convolve_modes_fused(window);
        } else if (gathers_) {
          expand_source(window);
        } else {
          if (pass_.target.defined()) contract_source(window);
          if (pass_.layer_input.defined()) expand_layer_input(window);
        }
        if (pass_.target.defined()) window.target.synthesize(sample, pass_.bias);
      }
    }
    if (pass_.layer_input.defined() && mixed_.slots > 0) add_gradient();
    add_bad_terms(call_, pass_, source_.marked(),
                  pass_.layer_input.defined() ? layer_input_.marked() : MarkedField{});
  }

 private:
  SpectralField input_field(const at::Tensor& values, bool on_mixed) const {
    SpectralField field{values,
                        on_mixed ? mixed_ : filtered_,
                        on_mixed ? mixer_.mixed_layout() : mixer_.columns().filtered(),
                        {},
                        {},
                        pass_.kernels.own_fft};
    if (!values.defined()) return field;
    field.marks = empty_marks(values);
    // A mode sums its ring's values, and may then be doubled.
    if (factors_.dtype() == at::kHalf)
      field.scale =
          scale_into_float16(gpu_, values, on_mixed ? 2 * static_cast<double>(mixed_.nlon) : mixed_.gain);
    return field;
  }

  // Neighbouring windows both transform the rings between them. Where the disks of one ring alone fill the
  // memory, that would be most of the work, so a window may always hold twice as much as its first ring
  // needs.
  std::vector<Range> windows() const {
    const LinkedRings& rings = target_.rings;
    const auto bytes = [&](int64_t targets, Range reach) {
      return targets * (target_.slot_bytes() + layer_input_.slot_bytes()) +
             reach.size() * source_.slot_bytes();
    };
    std::vector<Range> windows;
    for (int64_t begin = 0; begin < rings.slots; begin = windows.back().end) {
      Range reach = rings.reach[begin];
      const int64_t allowed = std::max(gpu_.work_bytes * kSpectraShare / 100, 2 * bytes(1, reach));
      int64_t end = begin + 1;
      for (; end < rings.slots; ++end) {
        reach = hull(reach, rings.reach[end]);
        if (bytes(end + 1 - begin, reach) > allowed) break;
      }
      windows.push_back({begin, end});
    }
    return windows;
  }

  std::vector<Range> bands(const Spectra& mixed) const {
    const int64_t row_bytes = mixer_.columns().size() * static_cast<int64_t>(sums_.dtype().itemsize());
    const int64_t rows = std::min(mixer_.band_rows(), gpu_.work_bytes * kMatrixShare / 100 / row_bytes);
    return cut(mixed.slots(), std::max<int64_t>(rows / slot_rows(), 1));
  }

  int64_t slot_rows() const { return (gathers_ ? target_ : source_).slot_rows(); }

  void expand_source(const Window& window) {
    if (pass_.layer_input.defined()) window.layer_input.double_paired_modes();
    for (const Range band : bands(window.target)) {
      const at::Tensor matrix = expanded(window.source, band);
      if (pass_.target.defined()) mixer_.mix(matrix, {}, window.target.rows(band));
      if (pass_.layer_input.defined()) mixer_.correlate(matrix, window.layer_input.rows(band));
    }
  }

  void contract_source(const Window& window) {
    window.target.rows().zero_();
    for (const Range band : bands(window.source)) {
      const at::Tensor matrix = at::empty({band.size() * slot_rows(), mixer_.columns().size()}, sums_);
      mixer_.spread(window.source.rows(band), matrix);
      const Range targets = overlap(mixed_.reach_of(band), window.target.slots());
      if (targets.size() == 0) continue;
      contract_modes(gpu_, mode_band(element_of(matrix), /*to_mixed=*/false, band, targets),
                     matrix.const_data_ptr(), window.target.rows(targets).mutable_data_ptr());
    }
  }

  // Changes the source's spectra, so it comes last.
  void expand_layer_input(const Window& window) {
    window.source.double_paired_modes();
    for (const Range band : bands(window.source)) {
      mixer_.correlate(expanded(window.layer_input, band), window.source.rows(band));
    }
  }

  void prepare_fused_kernels() {
    if (weight_.defined()) weight_ = weight_.squeeze(2).permute({1, 2, 0}).contiguous();
    if (!pass_.layer_input.defined()) return;
    gradient_parts_ = at::zeros({mode_gradient_parts(gpu_, shape_.groups, shape_.mixed_channels),
                                 shape_.functions, shape_.groups, shape_.mixed_channels, 1},
                                sums_);
  }

  void convolve_modes_fused(const Window& window) const {
    const auto data = [](const at::Tensor& tensor) {
      return tensor.defined() ? tensor.mutable_data_ptr<float>() : nullptr;
    };
    const auto mixing = [&](bool to_mixed, const Spectra& from, const Spectra& to) {
      return ModeMixing{mode_band(Element::Float32, to_mixed, from.slots(), to.slots()),
                        static_cast<int>(shape_.groups), static_cast<int>(shape_.mixed_channels),
                        data(weight_)};
    };
    const auto& [source, target, layer_input] = window;
    if (gathers_) {
      return expand_and_mix_modes(gpu_, mixing(/*to_mixed=*/true, source, target), data(source.rows()),
                                  data(target.rows()), data(layer_input.rows()), data(gradient_parts_));
    }
    if (pass_.target.defined()) {
      spread_and_contract_modes(gpu_, mixing(/*to_mixed=*/false, source, target), mixed_.link_begin,
                                mixed_.links, data(source.rows()), data(target.rows()));
    }
    if (pass_.layer_input.defined()) {
      expand_and_mix_modes(gpu_, mixing(/*to_mixed=*/true, layer_input, source), data(layer_input.rows()),
                           nullptr, data(source.rows()), data(gradient_parts_));
    }
  }

  at::Tensor expanded(const Spectra& filtered, Range band) const {
    at::Tensor matrix = mixer_.empty_matrix(band.size() * slot_rows());
    expand_modes(gpu_, mode_band(element_of(matrix), /*to_mixed=*/true, filtered.slots(), band),
                 filtered.rows().const_data_ptr(), matrix.mutable_data_ptr());
    return matrix;
  }

  ModeBand mode_band(Element element, bool to_mixed, Range sources, Range targets) const {
    const LinkedRings& target = to_mixed ? mixed_ : filtered_;
    return {.element = element,
            .link_begin = target.link_begin,
            .links = target.links,
            .filters = tables_.filters,
            .odd = tables_.odd,
            .adjoint = to_mixed == (mixing_side_ == Side::Input),
            .source_nlon = (to_mixed ? filtered_ : mixed_).nlon,
            .target_nlon = target.nlon,
            .circle = pass_.layer.stencil.forward.circle(),
            .columns = mixer_.columns(),
            .sources = sources,
            .targets = targets};
  }

  at::Tensor weight_by_function() const {
    if (!pass_.weight.defined()) return {};
    const at::Tensor weight = pass_.weight.to(factors_);
    return pass_.seen_from(mixing_side_, tables_.basis_functions.defined()
                                             ? weight.index_select(2, tables_.basis_functions)
                                             : weight);
  }

  void add_gradient() const {
    at::Tensor gradient = fuses_ ? gradient_parts_.sum(0).permute({1, 2, 3, 0}) : mixer_.gradient();
    if (source_.scale.defined()) gradient.div_(source_.scale * layer_input_.scale);
    if (tables_.parts.defined()) {
      gradient =
          at::constant_pad_nd(gradient, {0, 1}).index_select(3, tables_.parts).unflatten(3, {-1, 2}).sum(4);
    }
    pass_.seen_from(mixing_side_, pass_.gradient).add_(gradient);
  }

  const Call& call_;
  const Gpu& gpu_;
  const TensorPass& pass_;
  at::TensorOptions sums_;
  const SpectralTables& tables_;
  Side mixing_side_;
  const LinkedRings& mixed_;
  const LinkedRings& filtered_;
  bool gathers_;
  MixerShape shape_;
  bool fuses_;
  at::TensorOptions factors_;  // of the Mixer's products
  at::Tensor weight_;
  at::Tensor gradient_parts_;  // of the fused kernels
  Mixer mixer_;
  SpectralField source_;
  SpectralField layer_input_;
  SpectralField target_;
};

}  // namespace

void convolve_spectrally(const Call& call, const TensorPass& pass) { SpectralPass(call, pass).run(); }

}  // namespace discosphere::detail::gpu
