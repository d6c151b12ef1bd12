cmake_minimum_required(VERSION 3.25)
project(discosphere VERSION 0.1.0 LANGUAGES CXX)

option(DISCOSPHERE_TESTS "Build the tests" OFF)
option(DISCOSPHERE_SANITIZED_TESTS "With the tests, also run the kernels under ASan and UBSan" ON)
option(DISCOSPHERE_EXAMPLES "Build the demo" OFF)
option(DISCOSPHERE_BENCHMARKS "Build the benchmarks" OFF)
option(DISCOSPHERE_PYTHON "Build the Python extension; pip turns this on" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
endif()

include(GNUInstallDirs)
include(cmake/LibTorch.cmake)
include(cmake/Dependencies.cmake)
add_compile_options(-Wall -Wextra)

# Most of the time that a file takes goes into LibTorch's and nlohmann's headers. Files that are compiled as
# one pay that once: all of a target's, or the listed ones.
function(discosphere_compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(ARGN)
    list(POP_FRONT ARGN group)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
  endif()
endfunction()

# Headers sit beside their sources; these links give them the prefix that they have once installed.
set(include_root "${PROJECT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${include_root}/discosphere")
foreach(part attention basis checkpoint disco distributed resample runtime discosphere.h)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${part}" "${include_root}/discosphere/${part}" SYMBOLIC)
endforeach()

set(public_headers discosphere.h attention/attention.h basis/convention.h basis/filter_basis.h basis/grid.h
  checkpoint/checkpoint.h disco/algorithm.h disco/conv.h distributed/distributed.h distributed/mesh.h
  resample/pool_grid.h resample/resample.h resample/resample_mode.h
  runtime/fixed_options.h runtime/layer_description.h runtime/saved_layer.h)

set(basis_sources
  basis/band_areas.cpp basis/basis_functions.cpp basis/convention.cpp basis/filter_basis.cpp basis/footprint.cpp
  basis/grid.cpp basis/normalization.cpp basis/quadrature.cpp basis/release_rules.cpp basis/spec.cpp basis/stencil.cpp
  basis/stencil_cache.cpp basis/stencil_spec.cpp basis/warnings.cpp
  runtime/executor.cpp runtime/fixed_options.cpp runtime/fork.cpp runtime/interrupt.cpp runtime/warning.cpp)
set(kernel_sources
  attention/neighborhood.cpp attention/cpu/backward.cpp attention/cpu/forward.cpp attention/cpu/projection.cpp
  disco/algorithm.cpp disco/cost_model.cpp disco/execute.cpp disco/plan.cpp disco/ring_rank.cpp disco/symmetry.cpp
  disco/cpu/folded.cpp disco/cpu/spectral.cpp disco/cpu/tiled.cpp
  distributed/layout.cpp resample/interpolation.cpp resample/pooling.cpp resample/separable_map.cpp resample/cpu/separable.cpp
  runtime/cpu/change_layout.cpp runtime/cpu/instruction_set.cpp runtime/scratch.cpp)
set(checkpoint_sources
  checkpoint/atomic_file.cpp checkpoint/fingerprint.cpp checkpoint/layer_record.cpp checkpoint/migration.cpp
  checkpoint/model_file.cpp checkpoint/safetensors.cpp checkpoint/takeover.cpp)
set(distributed_sources
  distributed/agreement.cpp distributed/call.cpp distributed/distributed.cpp distributed/gradients.cpp
  distributed/layers.cpp distributed/operators.cpp distributed/overlapped_conv.cpp distributed/transfer.cpp)
set(torch_sources
  attention/attention.cpp attention/autograd.cpp attention/blocks.cpp attention/layer.cpp attention/operators.cpp
  attention/arguments.cpp attention/conditioning.cpp attention/project.cpp attention/random_state.cpp attention/cpu/global.cpp
  checkpoint/checkpoint.cpp checkpoint/values.cpp
  disco/autograd.cpp disco/conv.cpp disco/operators.cpp
  resample/autograd.cpp resample/operators.cpp resample/resample.cpp
  runtime/memory_layout.cpp runtime/tensors.cpp runtime/threads.cpp runtime/torch_warnings.cpp)

# Grids and tables. Fused multiply-adds would round the older conventions' knots differently by machine.
add_library(discosphere_basis SHARED ${basis_sources})
add_library(discosphere::basis ALIAS discosphere_basis)
set_target_properties(discosphere_basis PROPERTIES EXPORT_NAME basis)
target_compile_features(discosphere_basis PUBLIC cxx_std_20)
target_compile_options(discosphere_basis PRIVATE -ffp-contract=off)
target_include_directories(discosphere_basis PUBLIC
  "$<BUILD_INTERFACE:${include_root}>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(discosphere_basis PRIVATE nlohmann_json::nlohmann_json)

# Kernels, free of LibTorch. They are built for AVX-512, AVX2, NEON and the compiler's baseline: they keep
# vectors in arrays, which rules out SVE and RVV, and the other x86 variants add nothing that they use.
add_library(discosphere_simd INTERFACE)
target_link_libraries(discosphere_simd INTERFACE hwy::hwy)
target_compile_definitions(discosphere_simd INTERFACE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|(HWY_NEON<<1)|(HWY_SSSE3<<2)|HWY_EMU128|HWY_SCALAR))")
add_library(discosphere_kernels OBJECT ${kernel_sources})
target_link_libraries(discosphere_kernels PRIVATE discosphere_basis discosphere_simd nlohmann_json::nlohmann_json)

# Shared, because the operators register themselves when it loads.
add_library(discosphere SHARED ${torch_sources} ${checkpoint_sources} ${distributed_sources} distributed/split.cpp
  $<TARGET_OBJECTS:discosphere_kernels>)
add_library(discosphere::discosphere ALIAS discosphere)
target_link_libraries(discosphere PUBLIC discosphere_basis discosphere::torch
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json)
# A program that only looks operators up by name uses none of our symbols, and --as-needed would drop us.
target_link_options(discosphere INTERFACE
  "$<$<PLATFORM_ID:Linux>:LINKER:--push-state,--no-as-needed,$<TARGET_FILE:discosphere::discosphere>,--pop-state>")
set_target_properties(discosphere PROPERTIES INSTALL_RPATH "$ORIGIN;${DISCOSPHERE_TORCH_ROOT}/lib")

# These files only pass arguments along. Optimising LibTorch's templates further would just slow the build.
set(glue_optimization "$<$<CONFIG:Release>:-O1>")
target_compile_options(discosphere PRIVATE ${glue_optimization})
discosphere_compile_together(discosphere modules
  attention/attention.cpp checkpoint/checkpoint.cpp checkpoint/values.cpp disco/conv.cpp resample/resample.cpp)
discosphere_compile_together(discosphere autograd attention/autograd.cpp disco/autograd.cpp resample/autograd.cpp
  runtime/memory_layout.cpp)
discosphere_compile_together(discosphere attention attention/blocks.cpp attention/cpu/global.cpp attention/layer.cpp
  attention/arguments.cpp attention/conditioning.cpp attention/random_state.cpp runtime/tensors.cpp)
discosphere_compile_together(discosphere checkpoint ${checkpoint_sources} distributed/split.cpp)
discosphere_compile_together(discosphere distributed ${distributed_sources})

include(cmake/Cuda.cmake)
include(cmake/Install.cmake)

if(DISCOSPHERE_PYTHON)
  add_subdirectory(python)
endif()
if(DISCOSPHERE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(DISCOSPHERE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DISCOSPHERE_BENCHMARKS)
  add_subdirectory(bench)
endif()
