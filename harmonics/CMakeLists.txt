# Spherical harmonic transforms, the convolution that is built on them, and integrals.
discosphere_add_part(harmonics NEEDS bridge
  CORE legendre.cpp legendre_values.cpp plan.cpp quadrature_plan.cpp spec.cpp cpu/transform.cpp
  TORCH torch/mixing.cpp torch/quadrature.cpp torch/spectral_conv.cpp torch/transform_modules.cpp
    torch/transform_operators.cpp torch/transform_rules.cpp
  GPU_KERNELS cuda/rearrange.cu
  GPU_OPERATORS cuda/operators.cpp cuda/tables.cpp)
