# Neighbourhood and global attention.
discosphere_add_part(attention NEEDS bridge
  CORE description.cpp plan.cpp query_patches.cpp cpu/backward.cpp cpu/dropout.cpp cpu/forward.cpp
    cpu/projection.cpp cpu/tangent.cpp
  TORCH cpu/global.cpp torch/arguments.cpp torch/autograd.cpp torch/batching.cpp torch/blocks.cpp
    torch/conditioning.cpp torch/key_mask.cpp torch/layer.cpp torch/modules.cpp torch/operators.cpp torch/project.cpp
    torch/projected.cpp torch/query_blocks.cpp torch/random_state.cpp torch/second_derivatives.cpp torch/tangent.cpp
    torch/unread_points.cpp
  GPU_KERNELS cuda/backward.cu cuda/dropout.cu cuda/forward.cu cuda/tangent.cu cuda/tiled.cu
  GPU_OPERATORS cuda/global.cpp cuda/local.cpp cuda/operators.cpp cuda/planner.cpp cuda/project.cpp)
