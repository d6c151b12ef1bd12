# Each target does its own set-up; scripts/setup.sh says what that is.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# A file that includes LibTorch takes up to 2 GiB to compile.
JOBS ?= $(shell awk '/MemTotal/ { n = int($$2 / 2e6); print (n < 1 ? 1 : n < cores ? n : cores) }' cores=$$(nproc) /proc/meminfo)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# The C++ build and the wheel's then share compiled files.
export CCACHE_BASEDIR := $(CURDIR)
export CXX := $(if $(filter default,$(origin CXX)),c++,$(CXX))
CMAKE_FLAGS ?=
ARGS ?=
WITH_PYTHON := OFF

.PHONY: demo test test-huge python wheel bench fuzz lint format setup tools cute configure clean

# In a folder of its own, without the tests, and without CUDA unless there is a GPU to run on.
demo: export WITH_CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo AUTO || echo OFF)
demo: setup
	cmake -S . -B build-demo -G Ninja -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" -DDISCOSPHERE_EXAMPLES=ON \
	  -DDISCOSPHERE_CUDA=$(WITH_CUDA) $(CMAKE_FLAGS)
	cmake --build build-demo --target demo
	build-demo/examples/demo $(ARGS)

test: cute configure python
	python -m pip install --quiet --no-deps torch-harmonics==0.9.3 || echo "Tests beside torch-harmonics will be skipped, or fail if CI is set."
	python -m pip install --quiet --no-deps --ignore-requires-python fme==2026.10.0 || echo "Tests beside ACE will be skipped, or fail if CI is set."
	cmake --build build
	OMP_WAIT_POLICY=passive ctest --test-dir build --output-on-failure --no-tests=error --parallel $(JOBS)
	python -m pytest

test-huge: python
	python -m pytest -m huge

# Leaves the package installed in .venv.
python: wheel
	python -m pip install --quiet --no-deps --force-reinstall dist/discosphere-*.whl

wheel: tools
	rm -f dist/discosphere-*.whl
	CMAKE_ARGS="$(CMAKE_FLAGS)" python -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir dist .

bench: configure
	cmake --build build --target discosphere_bench
	THP_MEM_ALLOC_ENABLE=1 build/bench/discosphere_bench $(ARGS)

CLANG_VERSION := 22

fuzz: setup
	cmake -S . -B build-fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-$(CLANG_VERSION) -DDISCOSPHERE_TESTS=ON \
	  -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
	cmake --build build-fuzz --target fuzz_reader
	mkdir -p build-fuzz/corpus
	cp $(addprefix tests/frozen/,new-grids.safetensors real-fields.safetensors harmonics.safetensors) build-fuzz/corpus
	cd build-fuzz && tests/fuzz_reader -max_total_time=120 -malloc_limit_mb=256 -timeout=5 $(ARGS) corpus ../tests/fuzz/seeds

SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.h' '*.cpp' '*.cu' '*.cuh')

lint: WITH_PYTHON := ON
lint: configure tools
	clang-format-$(CLANG_VERSION) --dry-run --Werror $(SOURCES)
	python -m ruff format --check .
	python -m ruff check .
	python -m mypy
	python scripts/tidy.py clang-tidy-$(CLANG_VERSION) --jobs $(JOBS) $(ARGS)

format: tools
	clang-format-$(CLANG_VERSION) -i $(SOURCES)
	python -m ruff check --fix-only --quiet .
	python -m ruff format .

setup:
	scripts/setup.sh

tools: setup
	python -m pip install --quiet --requirement requirements-dev.txt

# Headers for the test of the simulator's fragment layouts. CMake looks for them, so this comes before `configure`.
cute: setup
	python -m pip install --quiet --no-deps nvidia-cutlass==4.2.0.0 || \
	  { echo "The test beside CuTe will be skipped, or this fails if CI is set."; test -z "$$CI"; }

configure: setup
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" -DDISCOSPHERE_TESTS=ON \
	  -DDISCOSPHERE_EXAMPLES=ON -DDISCOSPHERE_BENCHMARKS=ON -DDISCOSPHERE_PYTHON=$(WITH_PYTHON) $(CMAKE_FLAGS)

clean:
	rm -rf build build-* dist

-include gpu.mk
