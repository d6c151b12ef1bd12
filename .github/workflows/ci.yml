name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      stages:
        description: Stages of the GPU check (docs/gpu-check.md)
        default: tests python bench peer tune profile sanitizer

permissions:
  contents: read

jobs:
  test:
    if: github.event_name != 'workflow_dispatch'
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 60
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
      - name: Install nvcc
        run: |
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i cuda-keyring_1.1-1_all.deb && rm cuda-keyring_1.1-1_all.deb
          apt-get update -qq && apt-get install -y -qq cuda-minimal-build-13-0
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
      - run: .ci/run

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
