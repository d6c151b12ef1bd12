"""Runs clang-tidy on the project's files in build/compile_commands.json."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"


def sources() -> list[str]:
    files = {Path(entry["file"]) for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    # A .cxx file is one in which CMake joins several of ours.
    ours = (
        file for file in files if file.suffix in (".cpp", ".cxx") and not file.is_relative_to(BUILD / "_deps")
    )
    return sorted(map(str, ours))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("files", nargs="*", help="by default all")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_intermixed_args()

    def passes(file: str) -> bool:
        # Kernels have the same source for every instruction set, so one is enough.
        flags = ["--extra-arg=-DHWY_COMPILE_ONLY_STATIC", "--extra-arg=-Wno-unknown-warning-option"]
        command = [options.clang_tidy, "-p", str(BUILD), "--quiet", *flags, file]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(passes, options.files or sources()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
