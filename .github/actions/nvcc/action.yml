name: nvcc
description: Installs the compiler of CUDA 13 in a Debian 12 container
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
        dpkg -i cuda-keyring_1.1-1_all.deb && rm cuda-keyring_1.1-1_all.deb
        apt-get update -qq && apt-get install -y -qq cuda-minimal-build-13-0
        echo /usr/local/cuda/bin >>"$GITHUB_PATH"
