# Grids, filter bases, conventions, footprints and tables. No LibTorch.
discosphere_add_part(basis NEEDS support gpu
  CORE band_areas.cpp basis_functions.cpp box.cpp convention.cpp filter_basis.cpp fingerprint.cpp flat_filter.cpp
    flat_grids.cpp flat_stencil.cpp footprint.cpp function_mirrors.cpp grid.cpp grid_points.cpp healpix.cpp latlon.cpp
    neighborhood.cpp normalization.cpp point_tree.cpp quadrature.cpp release_rules.cpp ring_neighborhood.cpp
    spec_json.cpp stencil.cpp warnings.cpp cuda/tiling.cpp)
# Fused multiply-adds would round the older conventions' knots differently by machine.
target_compile_options(discosphere_basis_core PRIVATE -ffp-contract=off)
