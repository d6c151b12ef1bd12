# What every layer needs from LibTorch, and what it tells saved models.
discosphere_add_part(bridge NEEDS basis simd
  CORE layer_record.cpp
  TORCH bfloat16_product.cpp derivatives.cpp grid_axes.cpp load_points.cpp masks.cpp memory_layout.cpp saved_layer.cpp tensors.cpp
    threads.cpp torch_warnings.cpp transforms.cpp
  GPU_OPERATORS cuda/call.cpp cuda/masks.cpp cuda/padding.cpp)

# The simulator has its own answers to cuda/platform.h.
if(NOT discosphere_without_cuda)
  add_library(discosphere_gpu_platform OBJECT cuda/platform.cpp)
  target_compile_options(discosphere_gpu_platform PRIVATE ${glue_optimization})
  target_link_libraries(discosphere_gpu_platform PRIVATE
    discosphere_bridge_headers discosphere::torch discosphere_torch_cuda)
  set_property(GLOBAL PROPERTY discosphere_bridge_gpu_platform_objects $<TARGET_OBJECTS:discosphere_gpu_platform>)
endif()
