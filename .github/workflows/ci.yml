name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      stages:
        description: Stages of the GPU check (docs/gpu-check.md)
        default: tests python bench peer harmonics tune profile sanitizer

permissions:
  contents: read

jobs:
  test:
    if: github.event_name != 'workflow_dispatch'
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 90
    env:
      CCACHE_DIR: /tmp/ccache
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: /tmp/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: git config --global --add safe.directory "$PWD"
      - uses: ./.github/actions/nvcc
      - run: .ci/run

  # A wheel works with the one PyTorch that it was built against, so each supported release gets its own.
  wheel:
    if: github.event_name != 'workflow_dispatch'
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/nvcc
      - run: pip install "torch==${{ matrix.torch }}.*" numpy
      - run: make wheel CMAKE_FLAGS=-DDISCOSPHERE_CUDA=ON
      - name: Install the wheel, and check it outside the checkout
        run: |
          pip install dist/discosphere-*.whl
          cd / && python -m discosphere
      - uses: actions/upload-artifact@v4
        with:
          name: discosphere-torch-${{ matrix.torch }}
          path: dist/*.whl

  # Started by hand. The runner needs a GPU, the CUDA Toolkit, and a python3 with a PyTorch for the same CUDA.
  gpu:
    if: github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make tools
      - run: scripts/gpu-check.sh
        env:
          PYTHON: .venv/bin/python
          GPU_STAGES: ${{ inputs.stages }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-logs
          path: build-gpu/logs
