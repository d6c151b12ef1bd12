# The CUDA back end; docs/gpu.md and docs/gpu-check.md describe these targets.
.PHONY: cuda-proof gpu-model gpu-deps gpu-check

# Everything that can be checked without a GPU. Unlike `make test`, it fails without nvcc, Boost.Context or CuTe.
cuda-proof: CMAKE_FLAGS += -DDISCOSPHERE_CUDA=ON
cuda-proof: cute configure
	cmake --build build --target simulated_gpu_tests cute_layouts_test device_gpu_tests discosphere_gpu_bench
	ctest --test-dir build --output-on-failure --no-tests=error --parallel $(JOBS) --label-regex '^gpu_'

# ARGS: [--kernels] [--tensor-cores] [a regular expression for the workloads' names]
gpu-model: configure
	cmake --build build --target gpu_model
	build/tests/cuda/gpu_model $(foreach word,$(ARGS),'$(word)')

gpu-deps:
	scripts/gpu-deps.sh

gpu-check:
	scripts/gpu-check.sh
