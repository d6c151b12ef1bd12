"""What `make demo` and scripts/setup.sh install and compile, on machines made of stand-in programs."""

import os
import shutil
import subprocess

import pytest

from support import ROOT

CPU_INDEX = "--index-url https://download.pytorch.org/whl/cpu"


def commands_of(target, folder, gpu=False, nvcc=False, index_answers=True):
    """The lines that pip and cmake are called with, in a checkout that has no PyTorch yet."""
    (folder / "scripts").mkdir(exist_ok=True)
    for name in ("Makefile", "scripts/setup.sh"):
        shutil.copy(ROOT / name, folder / name)
    log = 'echo "$(basename "$0") $*" >>log'
    programs = {
        ".venv/bin/pip": f'{log}; case "$*" in *index-url*) {str(index_answers).lower()} ;; esac',
        ".venv/bin/cmake": f'{log}; echo "cmake version 3.30.0"',
        ".venv/bin/python": "true",
        ".venv/bin/python3": "true",
        ".venv/bin/ninja": "true",
        ".venv/bin/id": "echo 1000",
        ".venv/bin/nvidia-smi": str(gpu).lower(),
        "build-demo/examples/demo": "true",
    }
    for name, body in programs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    environment = {
        "PATH": f"{folder}/.venv/bin:{os.environ['PATH']}",
        "CUDACXX": "sh" if nvcc else "no-such-nvcc",
    }
    subprocess.run(["make", target], cwd=folder, env=environment, check=True, capture_output=True)
    return (folder / "log").read_text().splitlines()


@pytest.mark.parametrize(
    ("target", "gpu", "nvcc", "for_cuda"),
    [
        ("demo", False, False, False),
        ("demo", False, True, False),
        ("demo", True, False, True),
        ("setup", False, False, False),
        ("setup", False, True, True),
        ("setup", True, False, True),
    ],
)
def test_cuda_is_fetched_and_compiled_only_where_it_has_a_use(target, gpu, nvcc, for_cuda, tmp_path):
    commands = commands_of(target, tmp_path, gpu, nvcc)
    (install,) = [line for line in commands if line.startswith("pip")]
    assert (CPU_INDEX not in install) == for_cuda
    if target == "demo":
        assert any(f"-DDISCOSPHERE_CUDA={'AUTO' if for_cuda else 'OFF'}" in line for line in commands)


def test_behind_a_mirror_pytorch_comes_from_pips_own_index(tmp_path):
    first, second = [line for line in commands_of("demo", tmp_path, index_answers=False) if "pip" in line]
    assert CPU_INDEX in first
    assert second == "pip install torch>=2.11"


def test_the_demos_pytorch_is_replaced_once_cuda_is_wanted(tmp_path):
    commands_of("demo", tmp_path, nvcc=True)
    _, *later = [line for line in commands_of("setup", tmp_path, nvcc=True) if "pip" in line]
    assert later == ["pip uninstall --yes torch", "pip install torch>=2.11"]
