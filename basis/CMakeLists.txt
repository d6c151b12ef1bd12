# Grids, filter bases, conventions, footprints and tables. No LibTorch.
discosphere_add_part(basis NEEDS support gpu
  CORE band_areas.cpp basis_functions.cpp convention.cpp filter_basis.cpp fingerprint.cpp footprint.cpp grid.cpp
    normalization.cpp quadrature.cpp release_rules.cpp spec_json.cpp stencil.cpp warnings.cpp cuda/tiling.cpp)
# Fused multiply-adds would round the older conventions' knots differently by machine.
target_compile_options(discosphere_basis_core PRIVATE -ffp-contract=off)
