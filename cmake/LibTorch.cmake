# Defines discosphere::torch. Both this build and the installed package use it.
#
# LibTorch's own CMake package aborts when a CUDA build of PyTorch, which is what PyPI serves, meets a
# machine without the CUDA Toolkit. So the target is made here from the headers and libraries.

if(TARGET discosphere::torch)
  return()
endif()

if(NOT DISCOSPHERE_TORCH_ROOT AND TORCH_INSTALL_PREFIX)
  set(DISCOSPHERE_TORCH_ROOT "${TORCH_INSTALL_PREFIX}")  # the project has already found Torch
endif()
if(NOT DISCOSPHERE_TORCH_ROOT AND DISCOSPHERE_BUILT_TORCH_ROOT AND EXISTS "${DISCOSPHERE_BUILT_TORCH_ROOT}")
  set(DISCOSPHERE_TORCH_ROOT "${DISCOSPHERE_BUILT_TORCH_ROOT}")
endif()
if(NOT DISCOSPHERE_TORCH_ROOT)
  find_path(discosphere_torch_prefix lib/libtorch_cpu${CMAKE_SHARED_LIBRARY_SUFFIX}
    PATHS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH PATH_SUFFIXES . ../.. NO_DEFAULT_PATH NO_CACHE)
  if(discosphere_torch_prefix)
    get_filename_component(DISCOSPHERE_TORCH_ROOT "${discosphere_torch_prefix}" ABSOLUTE)
  endif()
endif()
if(NOT DISCOSPHERE_TORCH_ROOT AND DISCOSPHERE_NEIGHBOR_TORCH_ROOT)
  get_filename_component(discosphere_neighbor "${DISCOSPHERE_NEIGHBOR_TORCH_ROOT}" ABSOLUTE)
  if(EXISTS "${discosphere_neighbor}")  # PyTorch may be in another of Python's folders than the wheel
    set(DISCOSPHERE_TORCH_ROOT "${discosphere_neighbor}")
  endif()
endif()
if(NOT DISCOSPHERE_TORCH_ROOT)
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE DISCOSPHERE_TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
endif()

file(GLOB discosphere_torch_headers
  "${DISCOSPHERE_TORCH_ROOT}/include/torch/headeronly/version.h"
  "${DISCOSPHERE_TORCH_ROOT}/include/torch/csrc/api/include/torch/version.h")
set(DISCOSPHERE_TORCH_VERSION "")
foreach(header IN LISTS discosphere_torch_headers)
  file(READ "${header}" text)
  if(text MATCHES "TORCH_VERSION_MAJOR ([0-9]+).*define TORCH_VERSION_MINOR ([0-9]+)")
    set(DISCOSPHERE_TORCH_VERSION "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}")
  endif()
endforeach()
if(DISCOSPHERE_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR
    "discosphere needs LibTorch 2.11 or later, and found '${DISCOSPHERE_TORCH_VERSION}' in "
    "'${DISCOSPHERE_TORCH_ROOT}'. Run `pip install torch`, or set DISCOSPHERE_TORCH_ROOT to the folder "
    "that holds LibTorch's include/ and lib/.")
endif()

add_library(discosphere::torch INTERFACE IMPORTED)
target_include_directories(discosphere::torch INTERFACE
  "${DISCOSPHERE_TORCH_ROOT}/include" "${DISCOSPHERE_TORCH_ROOT}/include/torch/csrc/api/include")
target_link_libraries(discosphere::torch INTERFACE
  "${DISCOSPHERE_TORCH_ROOT}/lib/libtorch_cpu${CMAKE_SHARED_LIBRARY_SUFFIX}"
  "${DISCOSPHERE_TORCH_ROOT}/lib/libc10${CMAKE_SHARED_LIBRARY_SUFFIX}")
