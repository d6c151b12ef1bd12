"""Without a command, prints what is installed and checks that it computes correctly on each device."""

import argparse
import platform
import sys
from pathlib import Path

import torch

from . import _commands, _files, _library, _native, _run, _self_check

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


def _report() -> int:
    print(f"discosphere {_library.VERSION}, built against PyTorch {_library.BUILT_WITH_TORCH}")
    print(f"PyTorch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}")
    print(f"instruction set: {_native.instruction_set()}; threads: {torch.get_num_threads()}")
    print(f"CUDA: {_cuda_status()}")
    torch.manual_seed(0)
    gpus = torch.cuda.device_count() if _library.cuda_kernels_is_available() else 0
    devices = [torch.device("cpu"), *(torch.device("cuda", index) for index in range(gpus))]
    failures = [device for device in devices if not _passes(device)]
    return 1 if failures else 0


def _print_cmake_dir() -> None:
    folder = Path(__file__).absolute().with_name("cmake")
    if not (folder / "discosphere-config.cmake").exists():
        sys.exit(
            f"{folder.parent} has no CMake package, as pip did not build it. Install discosphere with pip, "
            "or run `cmake --install` on the build and put its prefix in CMAKE_PREFIX_PATH."
        )
    print(folder)


def main() -> int:
    if sys.argv[1:2] == ["run"]:  # parsed apart, so that all of the script's own flags reach it
        _run.run(sys.argv[2:])
        return 0
    parser = argparse.ArgumentParser(prog="python -m discosphere", description=__doc__)
    commands = parser.add_subparsers(metavar="COMMAND")
    commands.add_parser("run", help=_run.PURPOSE)
    for name, run, purpose in (
        ("list", _commands.list_layers, "list a checkpoint's layers and conventions"),
        ("verify", _commands.verify, "check that a checkpoint is whole"),
        ("to-safetensors", _commands.to_safetensors, "turn a pickled checkpoint into safetensors"),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(run=run)
        command.add_argument("path", metavar="FILE")
        command.add_argument("--key", help="where a pickle holds the model, if that is not evident")
        if name == "to-safetensors":
            command.add_argument("output", metavar="NEW_FILE")
    purpose = "print the folder of the CMake package, for discosphere_DIR"
    commands.add_parser("cmake-dir", help=purpose, description=purpose).set_defaults(run=_print_cmake_dir)
    arguments = vars(parser.parse_args())
    if not arguments:
        return _report()
    try:
        arguments.pop("run")(**arguments)
    except (OSError, ValueError) as error:
        print(f"{_files.shown(arguments['path'])}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
