# DISCO convolution.
discosphere_add_part(disco NEEDS bridge
  CORE algorithm.cpp cost_model.cpp cpu_costs.cpp plan.cpp ring_rank.cpp ring_split.cpp schedule.cpp spec.cpp symmetry.cpp
    cpu/band_planner.cpp cpu/execute.cpp cpu/flat.cpp cpu/folded.cpp cpu/spectral.cpp cpu/tiled.cpp
  TORCH torch/autograd.cpp torch/batching.cpp torch/modules.cpp torch/operators.cpp torch/printed_plan.cpp
  GPU_KERNELS cuda/bad_values.cu cuda/fft.cu cuda/folded.cu cuda/fused.cu cuda/fused_modes.cu cuda/modes.cu
    cuda/narrow.cu cuda/point_taps.cu cuda/taps.cu cuda/transpose.cu
  GPU_OPERATORS cuda/direct.cpp cuda/direct_tables.cpp cuda/flat.cpp cuda/fused_passes.cpp cuda/mixer.cpp
    cuda/operators.cpp cuda/pass_work.cpp cuda/planner.cpp cuda/spectra.cpp cuda/spectral.cpp cuda/spectral_tables.cpp)
