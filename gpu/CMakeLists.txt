# The building blocks of GPU kernels: device primitives, launches, and the cost model that chooses among them.
discosphere_add_part(gpu NEEDS support CORE choices.cpp costs.cpp gpu.cpp)
