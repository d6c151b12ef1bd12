"""What the comparisons with torch-harmonics share: which workloads they take, and when results agree."""

import argparse
import re
import subprocess

import torch
from remote import Figures, load_workloads

TOLERANCE = 1e-4
GPU_TOLERANCE = 5e-3  # torch-harmonics' convolutions use TF32 by default
GPU_PATIENCE = 60  # seconds for one step or set-up
NO_PEER = 77  # the exit status that test runners take for a skip


def shared_workloads(device: str) -> dict[str, Figures]:
    """torch-harmonics has no pooling."""
    return {name: work for name, work in load_workloads(device).items() if "Pool" not in work["layer"]}


def matching(workloads: dict[str, Figures], only: str, parser: argparse.ArgumentParser) -> list[Figures]:
    try:
        return [workload for name, workload in workloads.items() if re.search(only, name)]
    except re.error as error:
        parser.error(f"--only is {only!r}; expected a regular expression, but: {error}")


def import_status(python: str) -> int:
    """0 if that Python imports torch-harmonics. Else it prints why not, and gives the status to exit with."""
    probe = subprocess.run([python, "-c", "import torch_harmonics"], capture_output=True, text=True)
    if probe.returncode == 0:
        return 0
    reason = probe.stderr.strip().rpartition("\n")[2]
    print(f"torch-harmonics does not import ({reason}); put a working one on PYTHONPATH")
    return NO_PEER if reason.endswith("No module named 'torch_harmonics'") else 1


def tolerance_of(workload: Figures, on_gpu: bool) -> float:
    rounding = 4 * torch.finfo(getattr(torch, workload.get("type", "float32"))).eps
    return max(GPU_TOLERANCE if on_gpu else TOLERANCE, rounding)


def largest_difference(first: str, second: str) -> float:
    pairs = zip(torch.load(first), torch.load(second), strict=True)
    return float(
        torch.stack([(a - b).square().sum().sqrt() / b.square().sum().sqrt() for a, b in pairs]).max()
    )


def describe(name: str, about: Figures, device: str) -> str:
    kernels = f"{device.partition(':')[0].upper()} kernels"
    if lacking := [module for module in ("disco", "attention") if module not in about["kernels"]]:
        kernels = f"NO {kernels} for {' or '.join(lacking)}, so it runs as plain PyTorch code"
    return "{} {version} ({build}), PyTorch {torch}, {threads} threads, {}".format(name, kernels, **about)
