# Each folder of the library is a part, and names the parts that it needs. It is compiled with only their headers
# in reach, and tests/CMakeLists.txt links it with only their code. So neither an include nor a declaration of
# its own can make a cycle.
#
#   discosphere_add_part(name [NEEDS parts]
#     [CORE files]            without LibTorch
#     [TORCH files]           with LibTorch; compiled as one file
#     [GPU_KERNELS files]     CUDA, without LibTorch
#     [GPU_OPERATORS files])  what launches those; needs no CUDA header, so the simulator links the same objects
#
# The sources of each kind become the object library discosphere_<name>_<kind>.

set(discosphere_kinds core torch gpu_kernels gpu_operators)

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

# For files that only pass arguments along. Optimising LibTorch's templates further would just slow the build.
set(glue_optimization "$<$<CONFIG:Release>:-O1>")

# Kernels are built for AVX-512, AVX2, NEON and the compiler's baseline: they keep vectors in arrays, which rules
# out SVE and RVV, and the other x86 variants add nothing that they use.
add_library(discosphere_core_dependencies INTERFACE)
target_link_libraries(discosphere_core_dependencies INTERFACE hwy::hwy nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(discosphere_core_dependencies INTERFACE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|(HWY_NEON<<1)|(HWY_SSSE3<<2)|HWY_EMU128|HWY_SCALAR))")

function(discosphere_add_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "NEEDS;CORE;TORCH;GPU_KERNELS;GPU_OPERATORS")
  set(headers discosphere_${name}_headers)
  set_property(GLOBAL APPEND PROPERTY discosphere_parts ${name})
  set_property(GLOBAL PROPERTY discosphere_${name}_needs ${part_NEEDS})

  # Headers sit beside their sources; these links give them the prefix that they have once installed.
  foreach(root "${include_root}" "${PROJECT_BINARY_DIR}/parts/${name}")
    file(MAKE_DIRECTORY "${root}/discosphere")
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/discosphere/${name}" SYMBOLIC)
  endforeach()
  add_library(${headers} INTERFACE)
  target_include_directories(${headers} INTERFACE "${PROJECT_BINARY_DIR}/parts/${name}")
  foreach(need IN LISTS part_NEEDS)
    if(NOT TARGET discosphere_${need}_headers)
      message(FATAL_ERROR "${name} needs ${need}, which does not come before it in the list of parts")
    endif()
    target_link_libraries(${headers} INTERFACE discosphere_${need}_headers)
  endforeach()

  foreach(kind IN LISTS discosphere_kinds)
    string(TOUPPER ${kind} keyword)
    list(TRANSFORM part_${keyword} PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/" OUTPUT_VARIABLE sources)
    set_property(GLOBAL PROPERTY discosphere_${name}_${kind}_sources ${sources})
    if(NOT sources OR (kind STREQUAL gpu_kernels AND discosphere_without_cuda))
      continue()
    endif()
    set(target discosphere_${name}_${kind})
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(${target} PRIVATE ${headers})
    set_property(GLOBAL PROPERTY discosphere_${name}_${kind}_objects $<TARGET_OBJECTS:${target}>)
    if(kind STREQUAL core)
      target_link_libraries(${target} PRIVATE discosphere_core_dependencies)
    elseif(kind STREQUAL gpu_kernels)
      discosphere_compile_as_cuda(${target})
    else()
      target_link_libraries(${target} PRIVATE discosphere::torch ZLIB::ZLIB)
      target_compile_options(${target} PRIVATE ${glue_optimization})
      discosphere_compile_together(${target})
    endif()
  endforeach()
endfunction()

# Sets `result` to the `what` (sources or objects) of these kinds, in the parts that follow or else in all.
function(discosphere_collect result what kinds)
  set(parts ${ARGN})
  if(NOT parts)
    get_property(parts GLOBAL PROPERTY discosphere_parts)
  endif()
  set(all "")
  foreach(part IN LISTS parts)
    foreach(kind IN LISTS kinds)
      get_property(found GLOBAL PROPERTY discosphere_${part}_${kind}_${what})
      list(APPEND all ${found})
    endforeach()
  endforeach()
  set(${result} ${all} PARENT_SCOPE)
endfunction()
