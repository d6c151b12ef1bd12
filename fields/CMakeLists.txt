# Preparing real fields: filling their holes, and turning winds into smooth components.
discosphere_add_part(fields NEEDS disco
  CORE fill_plan.cpp wind_plan.cpp
  TORCH torch/fill.cpp torch/winds.cpp
  GPU_OPERATORS cuda/operators.cpp)
