# The GPU tests, and those of ../layers once more, on the simulator and on a real device.

function(discosphere_skip name reason)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: " LABELS ${name})
endfunction()

# One run for each way to sum the gradients that upsample, for each fused direct form, and with nothing forced.
# `too_slow` continues a filter of tests to leave out.
function(discosphere_add_gpu_runs name program too_slow)
  # These are about the CPU's own kernels, memory and threads, or write files that parallel runs would share.
  set(left_out "Cpu*:Threads.*:Checkpoint*:*.AStepHolds*:*.MemoryDoesNotGrow*:*.HoldsNoSquareMatrix*${too_slow}")
  # This compares two runs bitwise, which atomics do not allow.
  set(bitwise "Conv.AutocastRuns*")
  set(upsampling "RecordedCases.*:GpuConv.*:GpuAttention.*:GpuGlobalAttention.*:Conv.Matches*:Conv.Odd*:Attention.Matches*:Attention.Half*:Flat.*:Masks.Attention*")
  set(convolutions "RecordedCases.*:GpuConv.*:Conv.*:GpuOffsets.Conv*:Device.*")
  set(fused "${convolutions}:GpuAttention.*:Attention.*:GpuOffsets.Attention*:Masks.Attention*")
  foreach(run "vector;vector;default;-${left_out}:${bitwise}" "scalar;scalar;default;${upsampling}"
      "gather;gather;default;${upsampling}:${bitwise}" "fused;vector;fused;${fused}-${left_out}"
      "fused_folded;vector;folded;${convolutions}-${left_out}"
      "fused_planned;planned;planned;RecordedCases.*:Conv.Matches*:Attention.Half*:Device.*")
    list(POP_FRONT run suffix sums kernels filter)
    add_test(NAME ${name}_${suffix} COMMAND ${program} "--gtest_filter=${filter}")
    set_tests_properties(${name}_${suffix} PROPERTIES SKIP_RETURN_CODE 77 LABELS ${name} ENVIRONMENT
      "DISCOSPHERE_TEST_SUMS=${sums};DISCOSPHERE_TEST_KERNELS=${kernels};OMP_NUM_THREADS=1;CUBLAS_WORKSPACE_CONFIG=:4096:8")
  endforeach()
endfunction()

add_library(gpu_test_objects OBJECT EXCLUDE_FROM_ALL attention_test.cpp backend.cpp choose.cpp conv_test.cpp
  fused_test.cpp global_attention_test.cpp offsets_test.cpp planner_test.cpp resample_test.cpp)
discosphere_compile_together(gpu_test_objects)
target_compile_options(gpu_test_objects PRIVATE -O0)
target_link_libraries(gpu_test_objects PRIVATE discosphere_basis discosphere::torch GTest::gtest)
set(shared_tests
  $<TARGET_OBJECTS:gpu_test_objects> $<TARGET_OBJECTS:layer_test_objects> $<TARGET_OBJECTS:oracle>)

find_path(BOOST_CONTEXT_INCLUDE_DIR boost/context/fiber.hpp)
find_library(BOOST_CONTEXT_LIBRARY boost_context)
if(NOT BOOST_CONTEXT_INCLUDE_DIR OR NOT BOOST_CONTEXT_LIBRARY)
  discosphere_skip(gpu_simulated "Boost.Context is not installed; on Debian: apt-get install libboost-context-dev")
else()
  add_library(simulator OBJECT simulator.cpp simulator_matrices.cpp simulator_traffic.cpp)
  target_include_directories(simulator SYSTEM PRIVATE "${BOOST_CONTEXT_INCLUDE_DIR}")
  target_link_libraries(simulator PUBLIC "${BOOST_CONTEXT_LIBRARY}" PRIVATE discosphere_basis)
  target_include_directories(simulator INTERFACE .)
  set(stand_in "DISCOSPHERE_GPU_STAND_IN=\"stand_in.h\"")

  # The kernel sources once more, as C++.
  discosphere_collect(kernels sources gpu_kernels)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  add_library(simulated_kernels OBJECT ${kernels})
  add_library(simulator_tests OBJECT simulator_test.cpp simulator_matrices_test.cpp simulator_traffic_test.cpp)
  foreach(target simulated_kernels simulator_tests)
    discosphere_compile_together(${target})
    target_compile_definitions(${target} PRIVATE ${stand_in})
    target_compile_options(${target} PRIVATE
      -fsanitize=address,signed-integer-overflow,alignment -fno-sanitize-recover=all -O1 -g1)
    target_link_libraries(${target} PRIVATE discosphere_basis simulator GTest::gtest)
  endforeach()

  # The library's own objects, with the simulator in place of CUDA.
  add_library(simulated_platform OBJECT simulated.cpp simulated_libtorch_attention.cpp)
  discosphere_compile_together(simulated_platform)
  target_compile_options(simulated_platform PRIVATE -O0)
  target_link_libraries(simulated_platform PRIVATE discosphere_basis discosphere::torch)
  discosphere_collect(simulated_objects objects "core;torch;gpu_operators")
  list(REMOVE_ITEM simulated_objects ${basis_objects})
  function(discosphere_link_with_simulator name)
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:simulated_platform> $<TARGET_OBJECTS:simulated_kernels>
      ${simulated_objects})
    target_compile_options(${name} PRIVATE -O0)
    target_link_options(${name} PRIVATE -fsanitize=address,undefined)
    target_link_libraries(${name} PRIVATE discosphere_basis discosphere::torch hwy::hwy ZLIB::ZLIB simulator)
  endfunction()

  add_executable(simulated_gpu_tests simulated_test.cpp simulated_fused_test.cpp $<TARGET_OBJECTS:simulator_tests>
    ${shared_tests})
  discosphere_link_with_simulator(simulated_gpu_tests)
  target_link_libraries(simulated_gpu_tests PRIVATE GTest::gtest)
  discosphere_compile_together(simulated_gpu_tests)
  if(TARGET demo)
    add_executable(simulated_demo count_launches.cpp $<TARGET_OBJECTS:demo>)
    discosphere_link_with_simulator(simulated_demo)
    target_link_libraries(simulated_demo PRIVATE PNG::PNG)
  endif()

  # A Python test loads this in place of the library.
  add_library(simulated_library SHARED choose.cpp for_python.cpp)
  discosphere_link_with_simulator(simulated_library)
  discosphere_compile_together(simulated_library)

  # For `make gpu-model`, which needs the kernels fast, and so without sanitizers.
  add_library(fast_simulated_kernels OBJECT EXCLUDE_FROM_ALL ${kernels})
  discosphere_compile_together(fast_simulated_kernels)
  set_target_properties(fast_simulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(fast_simulated_kernels PRIVATE ${stand_in})
  target_compile_options(fast_simulated_kernels PRIVATE -O2)
  target_link_libraries(fast_simulated_kernels PRIVATE discosphere_basis simulator)
  add_executable(gpu_model EXCLUDE_FROM_ALL gpu_model.cpp library_calls.cpp
    "${PROJECT_SOURCE_DIR}/bench/gpu_candidates.cpp" "${PROJECT_SOURCE_DIR}/bench/gpu_runs.cpp"
    $<TARGET_OBJECTS:simulated_platform> $<TARGET_OBJECTS:fast_simulated_kernels> ${simulated_objects})
  discosphere_compile_together(gpu_model)
  target_compile_definitions(gpu_model PRIVATE BENCH_FOLDER="${PROJECT_SOURCE_DIR}/bench")
  target_compile_options(gpu_model PRIVATE -O0)
  target_link_libraries(gpu_model PRIVATE discosphere_basis discosphere::torch hwy::hwy ZLIB::ZLIB simulator
    nlohmann_json::nlohmann_json)

  # These repeat the same launches many times. simulated_test.cpp has its own test of repeatability.
  discosphere_add_gpu_runs(gpu_simulated simulated_gpu_tests ":*.RepeatsBitwise:Attention.*Derivatives*")
endif()

if(discosphere_without_cuda)
  discosphere_skip(gpu_device "there is no CUDA back end, because ${discosphere_without_cuda}")
  discosphere_skip(gpu_binaries "there is no CUDA back end, because ${discosphere_without_cuda}")
  discosphere_skip(gpu_cute_layouts "CuTe needs the CUDA headers, and ${discosphere_without_cuda}")
  return()
endif()

find_package(Python QUIET COMPONENTS Interpreter)
execute_process(COMMAND "${Python_EXECUTABLE}" -c
    "import importlib.util as u; print(u.find_spec('cutlass_library').submodule_search_locations[0])"
  OUTPUT_VARIABLE cutlass OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(TARGET simulator AND EXISTS "${cutlass}/source/include/cute")
  add_executable(cute_layouts_test cute_layouts_test.cpp)
  target_compile_definitions(cute_layouts_test PRIVATE ${stand_in})
  target_compile_options(cute_layouts_test PRIVATE -O0)
  # Since CUDA 13, libcu++ has a folder of its own.
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
  target_include_directories(cute_layouts_test SYSTEM PRIVATE
    "${cutlass}/source/include" ${CUDAToolkit_INCLUDE_DIRS} ${cccl})
  target_link_libraries(cute_layouts_test PRIVATE discosphere_basis simulator GTest::gtest_main)
  add_test(NAME gpu_cute_layouts COMMAND cute_layouts_test)
  set_tests_properties(gpu_cute_layouts PROPERTIES LABELS gpu_cute_layouts)
else()
  discosphere_skip(gpu_cute_layouts "it needs the simulator, and the CuTe headers that `make cute` installs")
endif()

add_executable(device_gpu_tests device.cpp device_test.cpp ${shared_tests})
discosphere_compile_together(device_gpu_tests)
target_compile_options(device_gpu_tests PRIVATE -O0)
target_link_libraries(device_gpu_tests PRIVATE discosphere GTest::gtest discosphere_torch_cuda)
discosphere_add_gpu_runs(gpu_device device_gpu_tests "")

# Built with the tests, since the GPU check runs both.
set(gpu_bench_sources gpu.cpp gpu_candidates.cpp gpu_runs.cpp gpu_steps.cpp gpu_tune.cpp)
list(TRANSFORM gpu_bench_sources PREPEND "${PROJECT_SOURCE_DIR}/bench/")
add_executable(discosphere_gpu_bench ${gpu_bench_sources})
discosphere_compile_together(discosphere_gpu_bench)
target_compile_options(discosphere_gpu_bench PRIVATE -O0)
target_link_libraries(discosphere_gpu_bench PRIVATE discosphere nlohmann_json::nlohmann_json)

add_test(NAME other_cuda_refused COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}"
  "-DTORCH=${DISCOSPHERE_TORCH_ROOT}" "-DNVCC=${CMAKE_CUDA_COMPILER}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
  "-DPREFIX_PATH=${CMAKE_PREFIX_PATH}" -P "${CMAKE_CURRENT_SOURCE_DIR}/other_cuda.cmake")

discosphere_collect(gpu_kernel_objects objects gpu_kernels)
add_test(NAME gpu_binaries COMMAND "${CMAKE_COMMAND}" "-DOBJECTS=${gpu_kernel_objects}"
  "-DSCALAR_ATOMICS=${DISCOSPHERE_SCALAR_ATOMICS}" "-DCUDA_VERSION=${CMAKE_CUDA_COMPILER_VERSION}"
  "-DARCHITECTURES=${CMAKE_CUDA_ARCHITECTURES}" -P "${CMAKE_CURRENT_SOURCE_DIR}/binaries.cmake")
set_tests_properties(gpu_binaries PROPERTIES LABELS gpu_binaries)
