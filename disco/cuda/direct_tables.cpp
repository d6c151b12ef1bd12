#include <discosphere/disco/cuda/direct_tables.h>

#include <discosphere/disco/cuda/tables.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace discosphere::detail::gpu {
namespace {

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

const std::vector<Tiling>& tilings_of(const Call& call, const TensorPass& pass, Side mixing_side,
                                      const RingList& rings, const TileOptions& options) {
  const ConvTables::BandsKey key{pass.adjoint, mixing_side, options, rings};
  return call.table(pass.layer.plan, &ConvTables::bands, key, [&](TableMemory& memory) {
    const Footprint& footprint = footprint_onto(mixing_side, pass.layer.stencil);
    TilingTables tables =
        mixing_side == pass.target_side()
            ? make_tiling_tables(footprint, rings, all_rings(footprint.source()), options)
            : make_tiling_tables(footprint, rings_reaching(footprint, rings), rings, options);
    if (options.band_rings == TileOptions::kOneBand)
      tables.bands.resize(1);  // even if no disk reaches the rings
    return upload_tilings(memory, footprint, tables);
  });
}

}  // namespace

const void* stencil_values(const Call& call, const TensorPass& pass) {
  const at::ScalarType type = sum_type(pass.source.scalar_type());
  const Stencil& stencil = pass.layer.stencil;
  return call.table(pass.layer.plan, &ConvTables::values, type, [&](TableMemory& memory) {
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

const std::vector<Tiling>& direct_bands(const Call& call, const TensorPass& pass, Side mixing_side,
                                        const TileOptions& options) {
  return tilings_of(call, pass, mixing_side, pass.target_rings().direct, options);
}

const Tiling& whole_rings(const Call& call, const TensorPass& pass, const RingList& rings) {
  const int64_t nlon = footprint_onto(pass.target_side(), pass.layer.stencil).target().nlon;
  return tilings_of(call, pass, pass.target_side(), rings, {nlon, 1, TileOptions::kOneBand}).front();
}

at::Tensor input_in_disks(const Call& call, const TensorPass& pass) {
  const Stencil& stencil = pass.layer.stencil;
  const at::Tensor& unreached =
      call.table(pass.layer.plan, &ConvTables::unreached, {}, [&](TableMemory& memory) {
        const auto [nlat, nlon] = stencil.adjoint.target();
        const int64_t phases = stencil.adjoint.phases();
        const at::Tensor flags = at::empty({nlat, phases}, at::kBool);
        for (int64_t i = 0; i < flags.numel(); ++i)
          flags.mutable_data_ptr<bool>()[i] = !stencil.adjoint.has_taps(i / phases, i % phases);
        return flags.any().item<bool>() ? memory.keep(flags.repeat({1, nlon / phases})) : at::Tensor();
      });
  return unreached.defined() ? pass.layer_input.clone().masked_fill_(unreached, 0) : pass.layer_input;
}

}  // namespace discosphere::detail::gpu
