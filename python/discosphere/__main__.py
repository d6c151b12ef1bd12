"""`python -m discosphere`: what is installed, and whether it computes correctly on each device."""

import argparse
import platform
import sys

import torch

from . import _library, _native, _self_check

_TOLERANCE = 1e-4


def _cuda_status() -> str:
    if not _library.cuda_kernels_is_available():
        return "not in this build; to add it, build again with nvcc on the PATH and a CUDA build of PyTorch"
    count = torch.cuda.device_count()
    names = ", ".join(torch.cuda.get_device_name(index) for index in range(count))
    return f"in this build; {names or 'PyTorch sees no GPU'}"


def _passes(device: torch.device) -> bool:
    passed = True
    for name in _self_check.CHECKS:
        try:
            error = _self_check.relative_error(name, device)
            verdict = f"{'ok' if error <= _TOLERANCE else 'FAILED'}, relative error {error:.0e}"
        except RuntimeError as failure:
            verdict = f"FAILED: {failure}"
        print(f"{device}: {name}: {verdict}")
        passed &= verdict.startswith("ok")
    return passed


def main() -> int:
    argparse.ArgumentParser(prog="python -m discosphere", description=__doc__).parse_args()
    print(f"discosphere {_library.VERSION}, built against PyTorch {_library.BUILT_WITH_TORCH}")
    print(f"PyTorch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}")
    print(f"instruction set: {_native.instruction_set()}; threads: {torch.get_num_threads()}")
    print(f"CUDA: {_cuda_status()}")
    torch.manual_seed(0)
    gpus = torch.cuda.device_count() if _library.cuda_kernels_is_available() else 0
    devices = [torch.device("cpu"), *(torch.device("cuda", index) for index in range(gpus))]
    failures = [device for device in devices if not _passes(device)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
