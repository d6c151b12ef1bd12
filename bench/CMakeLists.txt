add_executable(discosphere_bench main.cpp attention.cpp conv.cpp products.cpp resample.cpp)
target_link_libraries(discosphere_bench PRIVATE discosphere benchmark::benchmark nlohmann_json::nlohmann_json)
target_compile_definitions(discosphere_bench PRIVATE WORKLOADS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/workloads.json")
target_compile_options(discosphere_bench PRIVATE ${glue_optimization})
discosphere_compile_together(discosphere_bench)

# Compiled as the kernels are.
add_library(bench_gemm OBJECT gemm.cpp)
target_include_directories(bench_gemm PRIVATE .)
target_link_libraries(bench_gemm PRIVATE discosphere_basis discosphere_core_dependencies)
target_link_libraries(discosphere_bench PRIVATE bench_gemm)

add_executable(kernel_times kernel_times.cpp)
target_link_libraries(kernel_times PRIVATE discosphere nlohmann_json::nlohmann_json)
target_compile_options(kernel_times PRIVATE ${glue_optimization})

add_executable(split_model split_model.cpp)
target_link_libraries(split_model PRIVATE discosphere)
