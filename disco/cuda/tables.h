// What a convolution's plan keeps on GPUs. Types are those of the sums.
#pragma once

#include <discosphere/disco/cuda/spectral_tables.h>

namespace discosphere::detail::gpu {

struct ConvTables {
  struct BandsKey {
    bool adjoint;
    Side mixing_side;
    int64_t thread_groups;
    int64_t band_rings;
    RingList direct_rings;

    auto operator<=>(const BandsKey& other) const = default;
  };

  struct SpectraKey {
    at::ScalarType type;
    RingList forward_rings;
    RingList adjoint_rings;

    auto operator<=>(const SpectraKey& other) const = default;
  };

  DeviceTable<at::ScalarType, const void*> values;  // [tap][chunk][function]
  DeviceTable<NoKey, at::Tensor> unreached;         // (lat, lon): input points in no disk; undefined for none
  DeviceTable<BandsKey, std::vector<Tiling>> bands;
  DeviceTable<SpectraKey, SpectralTables> spectra;
  DeviceTable<std::pair<bool, RingList>, Tiling> whole_rings;  // by adjoint or not, and the spectral rings
};

}  // namespace discosphere::detail::gpu
