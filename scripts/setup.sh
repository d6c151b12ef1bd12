#!/usr/bin/env bash
# Prepares a machine for the Makefile. Safe to run again.
#
# Leaves .venv with a Python that imports PyTorch: the one that $PYTHON (default python3) already has, if it is
# recent enough, else a newly installed one. C++ libraries come from the system's packages where this script
# may install them; otherwise CMake downloads them.
#
# A new PyTorch is the one for CUDA only if there is a GPU, or an nvcc to compile for one.
# WITH_CUDA=OFF or ON decides.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  packages=(libhwy-dev nlohmann-json3-dev zlib1g-dev libpng-dev libgtest-dev libbenchmark-dev libboost-context-dev
    ccache git "$@")
  command -v c++ >/dev/null || packages+=(g++)
  "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
  "${PYTHON:-python3}" -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    packages+=(python3-dev)
  missing=()
  for package in "${packages[@]}"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  if [ ${#missing[@]} -gt 0 ]; then
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"; } ||
      echo "Could not install ${missing[*]}; CMake will try to download the libraries." >&2
  fi
fi

# Prints the folder from which a Python imports PyTorch 2.11 or later, or nothing.
torch_site() {
  "$1" - <<'PY' 2>/dev/null || true
from importlib.metadata import distribution
torch = distribution("torch")
if tuple(int(part) for part in torch.version.split(".")[:2]) >= (2, 11):
    print(torch.locate_file(""))
PY
}

wants_cuda() {
  case "${WITH_CUDA:-AUTO}" in
    ON) true ;;
    OFF) false ;;
    *) nvidia-smi -L >/dev/null 2>&1 || command -v "${CUDACXX:-nvcc}" >/dev/null ;;
  esac
}

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
if [ -e .venv/chose-cpu-torch ] && wants_cuda; then
  .venv/bin/pip uninstall --yes torch
  rm .venv/chose-cpu-torch
fi
if [ -z "$(torch_site .venv/bin/python)" ]; then
  existing=$(torch_site "${PYTHON:-python3}")
  if [ -n "$existing" ]; then
    echo "Using the PyTorch in $existing"
    echo "$existing" >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/existing-torch.pth"
  elif wants_cuda; then
    .venv/bin/pip install 'torch>=2.11'
  elif .venv/bin/pip install --retries 1 --index-url https://download.pytorch.org/whl/cpu 'torch>=2.11'; then
    touch .venv/chose-cpu-torch
  else
    echo "PyTorch's own index cannot be reached. Installing from pip's, whose PyTorch brings 4 GB of CUDA libraries." >&2
    .venv/bin/pip install 'torch>=2.11'
  fi
fi

export PATH="$PWD/.venv/bin:$PATH"
cmake_version=$(cmake --version 2>/dev/null | sed -n 's/cmake version //p' || true)
[ "$(printf '3.25\n%s\n' "$cmake_version" | sort -V | sed -n 1p)" = 3.25 ] || pip install --ignore-installed 'cmake>=3.25'
command -v ninja >/dev/null || pip install --ignore-installed ninja
