// What a convolution's plan keeps on GPUs. Types are those of the sums.
#pragma once

#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/disco/cuda/planner.h>
#include <discosphere/disco/cuda/spectral_tables.h>

namespace discosphere::detail::gpu {

struct ConvTables {
  struct BandsKey {
    bool adjoint;
    Side mixing_side;
    TileOptions options;
    RingList target_rings;

    auto operator<=>(const BandsKey& other) const = default;
  };

  struct SpectraKey {
    at::ScalarType type;
    RingList forward_rings;
    RingList adjoint_rings;

    auto operator<=>(const SpectraKey& other) const = default;
  };

  Memo<std::tuple<Gpu, Mixing, Algorithm, Element>, GpuPlan> plans;
  DeviceTable<at::ScalarType, const void*> values;  // [tap][chunk][function]
  DeviceTable<NoKey, at::Tensor> unreached;         // (lat, lon): input points in no disk; undefined for none
  DeviceTable<std::pair<bool, at::ScalarType>, PointStencil> point_stencils;  // forward or adjoint
  DeviceTable<BandsKey, std::vector<Tiling>> bands;
  DeviceTable<SpectraKey, SpectralTables> spectra;
};

}  // namespace discosphere::detail::gpu
