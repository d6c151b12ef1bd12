# The CUDA back end. It joins the library `discosphere`, which still loads on a machine without a driver.

set(DISCOSPHERE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (if nvcc and a CUDA LibTorch are found)")
set_property(CACHE DISCOSPHERE_CUDA PROPERTY STRINGS AUTO ON OFF)
option(DISCOSPHERE_SCALAR_ATOMICS "Use scalar atomics even on GPUs that have the 128-bit one" OFF)

# Does nothing without the back end.
function(discosphere_link_with_cuda target)
  if(NOT discosphere_without_cuda)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX CUDA_RUNTIME_LIBRARY None)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:discosphere_torch_cuda>)
  endif()
endfunction()

# Sets `result` to why there is no CUDA back end, or to nothing.
function(discosphere_find_cuda result)
  set(${result} "" PARENT_SCOPE)
  if(NOT DISCOSPHERE_CUDA)
    set(${result} "DISCOSPHERE_CUDA is OFF" PARENT_SCOPE)
    return()
  endif()
  if(NOT EXISTS "${DISCOSPHERE_TORCH_ROOT}/lib/libtorch_cuda.so")
    set(${result} "the LibTorch in ${DISCOSPHERE_TORCH_ROOT} has no CUDA; install a CUDA build of PyTorch" PARENT_SCOPE)
    return()
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next run looks again
    set(${result} "no working nvcc was found; put the CUDA Toolkit's on PATH, or set CUDACXX" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE text)
  if(NOT text MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    set(${result} "${CMAKE_CUDA_COMPILER} is not nvcc 12 or later, which C++20 needs; set CUDACXX to one" PARENT_SCOPE)
    return()
  endif()

  # We compile against PyTorch's CUDA headers and share its streams, and CUDA's types change between major versions.
  set(ours "${CMAKE_MATCH_1}")
  file(STRINGS "${DISCOSPHERE_TORCH_ROOT}/lib/libc10_cuda.so" runtime REGEX "^libcudart.*\\.so\\.[0-9]+" LIMIT_COUNT 1)
  if(runtime MATCHES "\\.so\\.([0-9]+)" AND NOT CMAKE_MATCH_1 EQUAL ours)
    set(nvcc "${CMAKE_CUDA_COMPILER}")
    unset(CMAKE_CUDA_COMPILER CACHE)
    message(FATAL_ERROR "${nvcc} is for CUDA ${ours}, and the PyTorch in ${DISCOSPHERE_TORCH_ROOT} is for CUDA "
      "${CMAKE_MATCH_1}. Set CUDACXX to an nvcc of CUDA ${CMAKE_MATCH_1}, or install a PyTorch for CUDA ${ours}, or "
      "build for the CPU alone with -DDISCOSPHERE_CUDA=OFF (for pip in CMAKE_ARGS, for make in CMAKE_FLAGS).")
  endif()
endfunction()

discosphere_find_cuda(discosphere_without_cuda)
if(discosphere_without_cuda)
  if(DISCOSPHERE_CUDA AND NOT DISCOSPHERE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "DISCOSPHERE_CUDA is ${DISCOSPHERE_CUDA}, but ${discosphere_without_cuda}.")
  endif()
  message(STATUS "discosphere: no CUDA back end, because ${discosphere_without_cuda}")
  return()
endif()

# Machine code for Ampere, Ada and Hopper, and PTX that the driver compiles for anything newer.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80 90 CACHE STRING "The GPUs to build for")
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
message(STATUS "discosphere: CUDA back end for architectures ${CMAKE_CUDA_ARCHITECTURES}")
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # the first to know that nvcc has C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

# The tests read ptxas's report, and the PTX inside the objects.
function(discosphere_compile_as_cuda target)
  set(launcher "${PROJECT_SOURCE_DIR}/scripts/gpu-log-ptxas.sh" ${CMAKE_CXX_COMPILER_LAUNCHER})
  set_target_properties(${target} PROPERTIES
    CUDA_STANDARD 20 CUDA_COMPILER_LAUNCHER "${launcher}" EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE --expt-relaxed-constexpr --resource-usage --no-compress)
  if(DISCOSPHERE_SCALAR_ATOMICS)
    target_compile_definitions(${target} PRIVATE DISCOSPHERE_SCALAR_ATOMICS)
  endif()
endfunction()

# A private, static CUDA runtime cannot clash with PyTorch's, whose version may differ. The library uses none
# of libtorch_cuda's symbols, but that registers the CUDA kernels of the operators that it calls.
add_library(discosphere_torch_cuda INTERFACE IMPORTED)
target_link_libraries(discosphere_torch_cuda INTERFACE
  CUDA::cudart_static "${DISCOSPHERE_TORCH_ROOT}/lib/libc10_cuda.so"
  "-Wl,--push-state,--no-as-needed" "${DISCOSPHERE_TORCH_ROOT}/lib/libtorch_cuda.so" "-Wl,--pop-state")
target_link_options(discosphere_torch_cuda INTERFACE "LINKER:--exclude-libs,libcudart_static.a")
