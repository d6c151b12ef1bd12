// The direct form, band by band: a band's expanded matrix is written, used and overwritten while it is in L2.
#include <discosphere/disco/cuda/passes.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace discosphere::detail::gpu {
namespace {

const void* stencil_values(const Call& call, const Stencil& stencil, at::ScalarType type) {
  return call.table(*stencil.attachments, concat("values ", type), [&](TableMemory& memory) {
    const FunctionChunks chunks = FunctionChunks::of(stencil.basis_size);
    const at::Tensor table = at::zeros({stencil.forward.taps(), chunks.row_size()}, at::kDouble);
    auto* const values = table.mutable_data_ptr<double>();
    for (int64_t tap = 0; tap < stencil.forward.taps(); ++tap) {
      for (int64_t k = 0; k < stencil.basis_size; ++k) {
        values[tap * chunks.row_size() + chunks.position(k)] = stencil.values[tap * stencil.basis_size + k];
      }
    }
    return memory.keep(table.to(type)).const_data_ptr();
  });
}

// The output rings that reach any of these input rings.
RingList rings_reaching(const Footprint& forward, const RingList& input_rings) {
  const auto listed = [&](const Arc& arc) {
    return std::ranges::binary_search(input_rings, arc.source_ring);
  };
  RingList rings;
  for (int64_t ring = 0; ring < forward.target().nlat; ++ring) {
    if (std::ranges::any_of(forward.arcs(ring), listed)) rings.push_back(ring);
  }
  return rings;
}

// Covers the arcs that end on the pass's direct rings, seen from the hub.
class Bands {
 public:
  Bands(const Call& call, const TensorPass& pass, Side hub)
      : call_(call),
        pass_(pass),
        hub_(hub),
        footprint_(hub == Side::Output ? pass.layer.stencil.forward : pass.layer.stencil.adjoint),
        mixer_(call.gpu(), pass.shape_from(hub, pass.layer.stencil.basis_size),
               pass.seen_from(hub, pass.weight), pass.source.options()) {}

  Mixer& mixer() { return mixer_; }

  // Calls visit(the band, its matrix), and then adds up the weight's gradient.
  template <class Visit>
  void run(const Visit& visit) {
    const std::vector<Sweep>& sweeps = find_sweeps();
    if (sweeps.empty()) return;
    const GridSize grid = footprint_.target();
    const int64_t batch = pass_.source.size(0);
    // Rows must be contiguous in the hub's field, so only a band of all rings takes several samples.
    const bool whole = sweeps[0].rings.size() == grid.nlat;
    const int64_t samples = whole ? std::clamp<int64_t>(mixer_.band_rows() / grid.points(), 1, batch) : 1;
    const at::Tensor matrix = mixer_.empty_matrix(samples * band_rings() * grid.nlon);
    const void* const values =
        stencil_values(call_, pass_.layer.stencil, sum_type(pass_.source.scalar_type()));
    for (int64_t sample = 0; sample < batch; sample += samples) {
      for (const Sweep& sweep : sweeps) {
        const StencilSweep band{sweep, values, mixer_.columns(), {sample, std::min(sample + samples, batch)}};
        visit(band, matrix.narrow(0, 0, row_count(band)));
      }
    }
    if (pass_.partner.defined()) pass_.seen_from(hub_, pass_.gradient).add_(mixer_.gradient());
  }

  // The band's points of a field on the hub grid, as a matrix.
  static at::Tensor rows_of(const at::Tensor& field, const StencilSweep& band) {
    const GridSize grid = band.sweep.target;
    const int64_t first = (band.samples.begin * grid.nlat + band.sweep.rings.begin) * grid.nlon;
    return field.as_strided({row_count(band), field.size(1)}, {field.size(1), 1},
                            field.storage_offset() + first * field.size(1));
  }

 private:
  static int64_t row_count(const StencilSweep& band) {
    return band.samples.size() * band.sweep.rings.size() * band.sweep.target.nlon;
  }

  // Evened out, so that the last band is no sliver.
  int64_t band_rings() const {
    const GridSize grid = footprint_.target();
    return ceil_div(grid.nlat, ceil_div(grid.nlat, std::max<int64_t>(mixer_.band_rows() / grid.nlon, 1)));
  }

  const std::vector<Sweep>& find_sweeps() const {
    const RingList& rings = pass_.target_rings().direct;
    const TileOptions options =
        stencil_tile_options(mixer_.columns(), element_of(pass_.source), band_rings());
    const std::string key = concat("sweeps ", pass_.adjoint, hub_ == Side::Output, ' ', options.seats, ' ',
                                   options.band_rings, key_of(rings));
    return call_.table(*pass_.layer.stencil.attachments, key, [&](TableMemory& memory) {
      return upload_sweeps(
          memory, footprint_,
          hub_ == pass_.target_side()
              ? make_sweep_tables(footprint_, rings, all_rings(footprint_.source()), options)
              : make_sweep_tables(footprint_, rings_reaching(footprint_, rings), rings, options));
    });
  }

  const Call& call_;
  const TensorPass& pass_;
  Side hub_;
  const Footprint& footprint_;
  Mixer mixer_;
};

}  // namespace

void convolve_gathering(const Call& call, const TensorPass& pass) {
  Bands bands(call, pass, pass.target_side());
  bands.run([&](const StencilSweep& band, const at::Tensor& matrix) {
    expand_taps(call.gpu(), band, field_of(pass.source), matrix.mutable_data_ptr());
    if (pass.target.defined()) bands.mixer().mix(matrix, pass.bias, Bands::rows_of(pass.target, band));
    if (pass.partner.defined()) bands.mixer().correlate(matrix, Bands::rows_of(pass.partner, band));
  });
}

void convolve_scattering(const Call& call, const TensorPass& pass) {
  const at::ScalarType type = sum_type(pass.source.scalar_type());
  at::Tensor sums = pass.target;
  if (sums.defined() && sums.scalar_type() != type)
    sums = empty_field(sums.sym_sizes(), sums.options().dtype(type));
  if (sums.defined()) sums.zero_();

  Bands bands(call, pass, Side::Output);
  bands.run([&](const StencilSweep& band, const at::Tensor& matrix) {
    const at::Tensor hub = Bands::rows_of(pass.source, band);
    if (pass.partner.defined()) {
      expand_taps(call.gpu(), band, field_of(pass.partner), matrix.mutable_data_ptr());
      bands.mixer().correlate(matrix, hub);
    }
    if (sums.defined()) {
      bands.mixer().spread(hub, matrix);
      scatter_taps(call.gpu(), band, element_of(matrix), matrix.const_data_ptr(), mutable_field_of(sums));
    }
  });
  if (!sums.is_same(pass.target)) pass.target.copy_(sums);
}

}  // namespace discosphere::detail::gpu
