"""`python -m discosphere run`: an unedited script, with torch-harmonics patched."""

import argparse
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

import torch

from ._patch import patch

PURPOSE = "run a script whose torch-harmonics layers become discosphere's"
_FORMATS = {
    "preserve": torch.preserve_format,
    "channels-last": torch.channels_last,
    "contiguous": torch.contiguous_format,
}


def run(command_line: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m discosphere run", description=PURPOSE)
    parser.add_argument("--algorithm", choices=["auto", "direct", "spectral"], default="auto")
    parser.add_argument(
        "--memory-format", choices=_FORMATS, default="preserve", help="of the layers' outputs"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("command", metavar="SCRIPT ...", nargs=argparse.REMAINDER, help="with its arguments")
    options = parser.parse_args(command_line)
    if not options.command:
        parser.error("SCRIPT is missing; name the Python file to run")
    script = options.command[0]
    if not options.is_module:
        if not os.path.isfile(script):
            parser.error(f"SCRIPT is {script!r}, and there is no such file; for a module, put -m before it")
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    sys.argv[:] = options.command
    try:
        patch(algorithm=options.algorithm, memory_format=_FORMATS[options.memory_format])
    except ImportError as error:
        parser.error(str(error))
    # runpy's public functions put the former __main__ back, and the script's threads and exit handlers could
    # then not pickle its classes.
    main = sys.modules["__main__"] = ModuleType("__main__")
    if options.is_module:
        runpy._run_module_as_main(script)  # type: ignore[attr-defined]
    else:
        main.__file__ = os.path.abspath(script)
        exec(compile(Path(script).read_bytes(), main.__file__, "exec"), vars(main))
