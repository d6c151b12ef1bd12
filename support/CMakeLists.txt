# Checks, views, threads, scratch memory and the registry. No geometry, no LibTorch.
discosphere_add_part(support
  CORE executor.cpp field_memory.cpp fixed_options.cpp fork.cpp interrupt.cpp registry.cpp scratch.cpp warning.cpp)
