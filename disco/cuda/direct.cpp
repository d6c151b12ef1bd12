// The separate direct form, band by band: a band's expanded matrix is written, used and overwritten while it
// is in L2.
#include <discosphere/disco/cuda/passes.h>

#include <discosphere/bridge/cuda/padding.h>
#include <discosphere/disco/cuda/direct_tables.h>
#include <discosphere/support/integer.h>

#include <ATen/ops/empty.h>

namespace discosphere::detail::gpu {
namespace {

// Covers the arcs that end on the pass's direct rings, seen from the mixed grid.
class Bands {
 public:
  Bands(const Call& call, const TensorPass& pass, Side mixing_side)
      : call_(call),
        pass_(pass),
        mixing_side_(mixing_side),
        footprint_(footprint_onto(mixing_side, pass.layer.stencil)),
        mixer_(call.gpu(), pass.shape_from(mixing_side, pass.layer.stencil.basis_size),
               pass.seen_from(mixing_side, pass.weight), pass.source.options()) {}

  Mixer& mixer() { return mixer_; }

  // Gathers a band of the filtered field, which is the same in every call, into its matrix.
  void expand(const at::Tensor& filtered, StencilBand band, const at::Tensor& matrix) {
    at::Tensor points = points_of(filtered);
    if (!is_padded(points, band.columns.filtered(), filtered.scalar_type())) {
      pad_rings(points, band);
      points = padded_points_;
      band.first_filtered_ring = padded_rings_.begin;
    }
    expand_taps(call_.gpu(), band, element_of(filtered), points.const_data_ptr(), matrix.mutable_data_ptr());
  }

  // Calls visit(the band, its matrix), and then adds up the weight's gradient.
  template <class Visit>
  void run(const Visit& visit) {
    const std::vector<Tiling>& tilings =
        direct_bands(call_, pass_, mixing_side_,
                     stencil_tile_options(mixer_.columns(), element_of(pass_.source), band_rings()));
    if (tilings.empty()) return;
    const GridSize grid = footprint_.target();
    const int64_t batch = pass_.source.size(0);
    // Rows must be contiguous in the mixed field, so only a band of all rings takes several samples.
    const bool whole = tilings[0].rings.size() == grid.nlat;
    const int64_t samples = whole ? std::clamp<int64_t>(mixer_.band_rows() / grid.points(), 1, batch) : 1;
    const at::Tensor matrix = mixer_.empty_matrix(samples * band_rings() * grid.nlon);
    const void* const values = stencil_values(call_, pass_);
    for (int64_t sample = 0; sample < batch; sample += samples) {
      for (const Tiling& tiling : tilings) {
        const StencilBand band{
            tiling, values, mixer_.columns(), {sample, std::min(sample + samples, batch)}, 0};
        visit(band, matrix.narrow(0, 0, row_count(band)));
      }
    }
    if (pass_.layer_input.defined()) pass_.seen_from(mixing_side_, pass_.gradient).add_(mixer_.gradient());
  }

  // The band's points of a field on the mixed grid, as a matrix.
  static at::Tensor rows_of(const at::Tensor& field, const StencilBand& band) {
    const GridSize grid = band.tiling.target;
    const int64_t first = (band.samples.begin * grid.nlat + band.tiling.rings.begin) * grid.nlon;
    return points_of(field).narrow(0, first, row_count(band));
  }

 private:
  static int64_t row_count(const StencilBand& band) {
    return band.samples.size() * band.tiling.rings.size() * band.tiling.target.nlon;
  }

  // A point is loaded once for each disk that holds it, so a copy that allows vector loads soon pays. It
  // takes the rings that this band reaches, and as many of the next bands' as fit a quarter of the work
  // memory.
  void pad_rings(const at::Tensor& points, const StencilBand& band) {
    const GridSize grid = footprint_.source();
    const Range reach = footprint_.source_rings(band.tiling.rings);
    const Range needed{band.samples.begin * grid.nlat + reach.begin,
                       (band.samples.end - 1) * grid.nlat + reach.end};
    if (padded_points_.defined() && overlap(needed, padded_rings_) == needed) return;
    const PaddedChannels layout = band.columns.filtered();
    const int64_t fitting =
        call_.gpu().work_bytes / 4 / (grid.nlon * layout.padded_size() * points.element_size());
    padded_rings_ = {needed.begin,
                     std::clamp(needed.begin + fitting, needed.end, points.size(0) / grid.nlon)};
    padded_points_.reset();
    padded_points_ = padded(points.slice(0, padded_rings_.begin * grid.nlon, padded_rings_.end * grid.nlon),
                            layout, points.scalar_type());
  }

  int64_t band_rings() const {
    const GridSize grid = footprint_.target();
    return even_step(grid.nlat, std::max<int64_t>(mixer_.band_rows() / grid.nlon, 1));
  }

  const Call& call_;
  const TensorPass& pass_;
  Side mixing_side_;
  const Footprint& footprint_;
  Mixer mixer_;
  Range padded_rings_;  // counting the rings of all samples
  at::Tensor padded_points_;
};

}  // namespace

void convolve_gathering(const Call& call, const TensorPass& pass) {
  Bands bands(call, pass, pass.target_side());
  const at::Tensor layer_input = pass.layer_input.defined() ? input_in_disks(call, pass) : at::Tensor();
  bands.run([&](const StencilBand& band, const at::Tensor& matrix) {
    bands.expand(pass.source, band, matrix);
    if (pass.target.defined()) bands.mixer().mix(matrix, pass.bias, Bands::rows_of(pass.target, band));
    if (layer_input.defined()) bands.mixer().correlate(matrix, Bands::rows_of(layer_input, band));
  });
}

void convolve_scattering(const Call& call, const TensorPass& pass) {
  Bands bands(call, pass, Side::Output);
  const at::ScalarType type = sum_type(pass.source.scalar_type());
  const PaddedChannels layout = bands.mixer().columns().filtered();
  const at::Tensor target = pass.target.defined() ? points_of(pass.target) : at::Tensor();
  at::Tensor sums = target;
  if (target.defined()) {
    if (!is_padded(target, layout, type))
      sums = at::empty({target.size(0), layout.padded_size()}, target.options().dtype(type));
    sums.zero_();
  }

  bands.run([&](const StencilBand& band, const at::Tensor& matrix) {
    const at::Tensor mixed = bands.mixer().as_factor(Bands::rows_of(pass.source, band));
    if (pass.layer_input.defined()) {
      bands.expand(pass.layer_input, band, matrix);
      bands.mixer().correlate(matrix, mixed);
    }
    if (sums.defined()) {
      bands.mixer().spread(mixed, matrix);
      scatter_taps(call.gpu(), band, element_of(matrix), matrix.const_data_ptr(), sums.mutable_data_ptr());
    }
  });
  if (!sums.is_same(target)) unpadded(target, layout).copy_(unpadded(sums, layout));
}

void add_bad_terms(const Call& call, const TensorPass& pass, const MarkedField& source,
                   const MarkedField& layer_input) {
  const Stencil& stencil = pass.layer.stencil;
  const MixerShape shape = pass.shape_from(pass.target_side(), stencil.basis_size);
  const BadValuePass terms{.tiling = whole_rings(call, pass, pass.target_rings().spectral),
                           .table = stencil_values(call, pass),
                           .functions = shape.functions,
                           .groups = shape.groups,
                           .sources = shape.filtered_channels,
                           .targets = shape.mixed_channels,
                           .source = source};
  if (pass.target.defined()) {
    add_bad_terms_to_target(call.gpu(), terms, pass.strides_of(pass.weight), pass.weight.const_data_ptr(),
                            pass.target.mutable_data_ptr());
  }
  if (pass.layer_input.defined()) {
    add_bad_terms_to_gradient(call.gpu(), terms, layer_input, pass.strides_of(pass.gradient),
                              pass.gradient.mutable_data_ptr());
  }
}

}  // namespace discosphere::detail::gpu
