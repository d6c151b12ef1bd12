# Interpolation and pooling.
discosphere_add_part(resample NEEDS bridge
  CORE conservative.cpp interpolation.cpp point_interpolation.cpp pooling.cpp resample_mode.cpp separable_map.cpp
    cpu/separable.cpp
  TORCH torch/autograd.cpp torch/batching.cpp torch/masked.cpp torch/modules.cpp torch/operators.cpp
  GPU_KERNELS cuda/separable.cu
  GPU_OPERATORS cuda/operators.cpp)
