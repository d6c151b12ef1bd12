# Saved models: the file format, and migration between conventions.
discosphere_add_part(checkpoint NEEDS disco attention resample fields harmonics
  CORE atomic_file.cpp load_checks.cpp migration.cpp model_file.cpp plans.cpp releases.cpp safetensors.cpp
    takeover.cpp
  TORCH checkpoint.cpp values.cpp)
target_compile_options(discosphere_checkpoint_core PRIVATE ${glue_optimization})
discosphere_compile_together(discosphere_checkpoint_core)
