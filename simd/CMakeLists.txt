# The building blocks of CPU kernels: vectors, transposes, FFT and GEMM.
discosphere_add_part(simd NEEDS support CORE change_layout.cpp instruction_set.cpp)
