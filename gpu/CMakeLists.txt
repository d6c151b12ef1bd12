# The building blocks of GPU kernels: device primitives and launches.
discosphere_add_part(gpu NEEDS support CORE gpu.cpp)
