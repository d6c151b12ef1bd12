add_library(oracle OBJECT support/oracle.cpp)
target_link_libraries(oracle PUBLIC discosphere_basis)
# With fused multiply-adds a point is not at distance 0 from itself, and a normalisation magnifies that.
target_compile_options(oracle PRIVATE -ffp-contract=off)

# Tables and kernels, without LibTorch.
set(kernel_tests
  kernels/attention_test.cpp kernels/conv_test.cpp kernels/grid_test.cpp kernels/plan_test.cpp
  kernels/process_test.cpp kernels/resample_test.cpp kernels/stencil_test.cpp)
add_executable(kernel_tests ${kernel_tests} $<TARGET_OBJECTS:discosphere_kernels>)
target_link_libraries(kernel_tests PRIVATE oracle hwy::hwy GTest::gtest_main)
add_test(NAME kernels COMMAND kernel_tests)

# The same once more under AddressSanitizer and UndefinedBehaviorSanitizer, with poisoned scratch.
if(DISCOSPHERE_SANITIZED_TESTS)
  set(sanitized_sources ${basis_sources} ${kernel_sources})
  list(TRANSFORM sanitized_sources PREPEND "${PROJECT_SOURCE_DIR}/")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_executable(sanitized_kernel_tests ${kernel_tests} ${sanitized_sources} $<TARGET_OBJECTS:oracle>)
  set_target_properties(sanitized_kernel_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(sanitized_kernel_tests PRIVATE "${include_root}")
  target_compile_definitions(sanitized_kernel_tests PRIVATE DISCOSPHERE_POISON_SCRATCH _GLIBCXX_ASSERTIONS)
  target_compile_options(sanitized_kernel_tests PRIVATE ${sanitizers} -O1 -g1 -ffp-contract=off)
  target_link_options(sanitized_kernel_tests PRIVATE ${sanitizers})
  target_link_libraries(sanitized_kernel_tests PRIVATE discosphere_simd nlohmann_json::nlohmann_json GTest::gtest_main)
  add_test(NAME kernels_sanitized COMMAND sanitized_kernel_tests)

  # The caches and a convolution under ThreadSanitizer. One instruction set is enough for that.
  list(FILTER sanitized_sources INCLUDE REGEX "/(basis|disco|runtime)/[a-z_/]+\\.cpp$|neighborhood\\.cpp$")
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
  layers/attention_test.cpp layers/cases_test.cpp layers/checkpoint_test.cpp layers/conv_test.cpp
  layers/resample_test.cpp layers/runtime_test.cpp layers/support.cpp layers/warnings_test.cpp)
target_compile_options(layer_test_objects PRIVATE -O0)
target_compile_definitions(layer_test_objects PRIVATE CASES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cases"
  TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}" BUILD_FOLDER="${PROJECT_BINARY_DIR}")
discosphere_compile_together(layer_test_objects)
target_link_libraries(layer_test_objects PUBLIC discosphere GTest::gtest nlohmann_json::nlohmann_json)
add_executable(layer_tests layers/distributed_test.cpp)
target_compile_options(layer_tests PRIVATE -O0)
target_link_libraries(layer_tests PRIVATE layer_test_objects oracle)
add_test(NAME layers COMMAND layer_tests)

add_subdirectory(cuda)

add_test(NAME installed_package COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}"
  "-DCOMPILER=${CMAKE_CXX_COMPILER}" -P "${CMAKE_CURRENT_SOURCE_DIR}/package/run.cmake")

# Only Clang has libFuzzer. Other compilers still compile the target, so that it stays in step.
add_library(fuzz_target OBJECT fuzz/reader.cpp)
target_link_libraries(fuzz_target PRIVATE discosphere_basis)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(fuzzed_sources ${basis_sources} ${checkpoint_sources} attention/neighborhood.cpp resample/interpolation.cpp
    resample/separable_map.cpp tests/fuzz/reader.cpp)
  list(TRANSFORM fuzzed_sources PREPEND "${PROJECT_SOURCE_DIR}/")
  set(fuzzer -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  add_executable(fuzz_reader EXCLUDE_FROM_ALL ${fuzzed_sources})
  target_include_directories(fuzz_reader PRIVATE "${include_root}")
  target_compile_options(fuzz_reader PRIVATE ${fuzzer} -O1 -g1)
  target_link_options(fuzz_reader PRIVATE ${fuzzer})
  target_link_libraries(fuzz_reader PRIVATE nlohmann_json::nlohmann_json)
endif()
