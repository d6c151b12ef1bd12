add_library(oracle OBJECT support/oracle.cpp)
target_link_libraries(oracle PUBLIC discosphere_basis)
# With fused multiply-adds a point is not at distance 0 from itself, and a normalisation magnifies that.
target_compile_options(oracle PRIVATE -ffp-contract=off)

# Each part once more as a library of its own, which must link with only the parts that it needs.
get_property(parts GLOBAL PROPERTY discosphere_parts)
foreach(part IN LISTS parts)
  discosphere_collect(objects objects "${built_kinds}" ${part})
  get_property(needs GLOBAL PROPERTY discosphere_${part}_needs)
  list(TRANSFORM needs PREPEND linked_)
  add_library(linked_${part} SHARED ${objects})
  target_link_libraries(linked_${part} PUBLIC ${needs} PRIVATE discosphere_core_dependencies)
  target_link_options(linked_${part} PRIVATE LINKER:--no-undefined)
  if(TARGET discosphere_${part}_torch)
    target_link_libraries(linked_${part} PRIVATE discosphere::torch)
    discosphere_link_with_cuda(linked_${part})
  endif()
endforeach()

# Tables and kernels, without LibTorch.
set(kernel_parts simd bridge disco attention resample harmonics)
discosphere_collect(kernel_objects objects core ${kernel_parts})
set(kernel_tests
  kernels/attention_test.cpp kernels/conv_test.cpp kernels/grid_test.cpp kernels/harmonics_test.cpp
  kernels/projection_test.cpp kernels/schedule_test.cpp
  kernels/plan_test.cpp kernels/process_test.cpp kernels/resample_test.cpp kernels/stencil_test.cpp)
add_executable(kernel_tests ${kernel_tests} kernels/many_cores_test.cpp ${kernel_objects})
target_link_libraries(kernel_tests PRIVATE oracle hwy::hwy GTest::gtest_main)
add_test(NAME kernels COMMAND kernel_tests)

# All but the production layers once more under AddressSanitizer and UndefinedBehaviorSanitizer, with poisoned scratch.
if(DISCOSPHERE_SANITIZED_TESTS)
  discosphere_collect(sanitized_sources sources core support basis ${kernel_parts})
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_executable(sanitized_kernel_tests ${kernel_tests} ${sanitized_sources} $<TARGET_OBJECTS:oracle>)
  set_target_properties(sanitized_kernel_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(sanitized_kernel_tests PRIVATE "${include_root}")
  target_compile_definitions(sanitized_kernel_tests PRIVATE DISCOSPHERE_POISON_SCRATCH _GLIBCXX_ASSERTIONS)
  target_compile_options(sanitized_kernel_tests PRIVATE ${sanitizers} -O1 -g1 -ffp-contract=off)
  target_link_options(sanitized_kernel_tests PRIVATE ${sanitizers})
  target_link_libraries(sanitized_kernel_tests PRIVATE discosphere_core_dependencies GTest::gtest_main)
  add_test(NAME kernels_sanitized COMMAND sanitized_kernel_tests)

  # The registry and a convolution under ThreadSanitizer. One instruction set is enough for that.
  list(FILTER sanitized_sources EXCLUDE REGEX "/(attention/cpu|resample|harmonics)/[a-z_/]+\\.cpp$")
  add_executable(thread_tests $<TARGET_OBJECTS:thread_test_objects> ${sanitized_sources} $<TARGET_OBJECTS:oracle>)
  add_library(thread_test_objects OBJECT kernels/threads_test.cpp)
  set_target_properties(thread_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  foreach(target thread_tests thread_test_objects)
    target_include_directories(${target} PRIVATE "${include_root}")
    target_compile_definitions(${target} PRIVATE HWY_COMPILE_ONLY_STATIC)
    target_compile_options(${target} PRIVATE -fsanitize=thread -O0 -g1)
    target_link_libraries(${target} PRIVATE hwy::hwy nlohmann_json::nlohmann_json GTest::gtest_main)
  endforeach()
  target_link_options(thread_tests PRIVATE -fsanitize=thread)
  # Older ThreadSanitizers cannot start under newer kernels' address randomisation.
  execute_process(COMMAND setarch -R true RESULT_VARIABLE keeps_randomizing OUTPUT_QUIET ERROR_QUIET)
  if(NOT keeps_randomizing)
    set(fixed_addresses setarch -R)
  endif()
  add_test(NAME threads_sanitized COMMAND ${fixed_addresses} $<TARGET_FILE:thread_tests>)
endif()

# Operators and modules. Optimising these files would only slow the build.
add_library(layer_test_objects OBJECT
  layers/attention_module_test.cpp layers/attention_tangent_test.cpp
  layers/attention_test.cpp layers/cases.cpp layers/cases_test.cpp layers/checkpoint_test.cpp
  layers/conv_test.cpp layers/flat_test.cpp layers/harmonics_test.cpp
  layers/mask_test.cpp layers/resample_test.cpp layers/bridge_test.cpp
  layers/support.cpp layers/warnings_test.cpp)
target_compile_options(layer_test_objects PRIVATE -O0)
target_compile_definitions(layer_test_objects PRIVATE CASES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cases"
  TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}" BUILD_FOLDER="${PROJECT_BINARY_DIR}")
discosphere_compile_together(layer_test_objects)
target_link_libraries(layer_test_objects PUBLIC discosphere GTest::gtest nlohmann_json::nlohmann_json)
add_executable(layer_tests layers/distributed_test.cpp)
target_compile_options(layer_tests PRIVATE -O0)
target_link_libraries(layer_tests PRIVATE layer_test_objects oracle)
add_test(NAME layers COMMAND layer_tests)

# A Python test runs this.
add_executable(fourcastnet layers/fourcastnet.cpp)
target_compile_options(fourcastnet PRIVATE -O0)
target_link_libraries(fourcastnet PRIVATE discosphere)

add_subdirectory(cuda)

add_test(NAME installed_package COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}"
  "-DCOMPILER=${CMAKE_CXX_COMPILER}" -P "${CMAKE_CURRENT_SOURCE_DIR}/package/run.cmake")

# Only that test builds the releases' programs. They are named here for clang-tidy.
add_library(frozen_programs OBJECT EXCLUDE_FROM_ALL frozen/0.1/program_0_1.cpp frozen/0.2/program_0_2.cpp)
target_link_libraries(frozen_programs PRIVATE discosphere)

# Only Clang has libFuzzer. Other compilers still compile the target, so that it stays in step.
add_library(fuzz_target OBJECT fuzz/reader.cpp)
target_link_libraries(fuzz_target PRIVATE discosphere_basis)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  discosphere_collect(fuzzed_sources sources core)
  set(fuzzer -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  add_executable(fuzz_reader EXCLUDE_FROM_ALL fuzz/reader.cpp ${fuzzed_sources})
  target_include_directories(fuzz_reader PRIVATE "${include_root}")
  target_compile_definitions(fuzz_reader PRIVATE HWY_COMPILE_ONLY_STATIC)
  target_compile_options(fuzz_reader PRIVATE ${fuzzer} -O1 -g1)
  target_link_options(fuzz_reader PRIVATE ${fuzzer})
  target_link_libraries(fuzz_reader PRIVATE discosphere_core_dependencies)
endif()
