"""What the GPU check is asked to do, on which machine, and where it works."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD, DEPENDENCIES = ROOT / "build-gpu", ROOT / "build-gpu-deps"
RESULTS = BUILD / "results"  # of all calls since the sources last changed
WORKLOAD_FILES = [ROOT / "bench/workloads.json", ROOT / "bench/gpu_workloads.json"]
STAGES = ("tests", "python", "bench", "peer", "harmonics", "tune", "profile", "sanitizer")
REHEARSAL = "No GPU: a rehearsal on the CPU, whose figures mean nothing"


@dataclass
class Settings:
    device: str
    stages: list[str]
    workloads: str
    seconds: int
    jobs: int
    logs: Path


def read_settings() -> Settings:
    """Refuses bad ones now, and not after the build."""

    def count(name: str, default: int) -> int:
        text = os.environ.get(name) or str(default)
        if not text.isdecimal() or int(text) == 0:
            sys.exit(f"{name} is {text!r}; expected a positive whole number")
        return int(text)

    device = os.environ.get("GPU_DEVICE") or "cuda"
    if device not in ("cuda", "cpu"):
        sys.exit(f"GPU_DEVICE is {device!r}; expected cuda or cpu. CUDA_VISIBLE_DEVICES picks a card.")
    known = list(STAGES)
    chosen = os.environ.get("GPU_STAGES", "").replace(",", " ").split()
    if unknown := set(chosen) - {"all", "build", *known}:
        sys.exit(f"GPU_STAGES holds {', '.join(sorted(unknown))}; expected some of: build {' '.join(known)}")
    workloads = os.environ.get("GPU_WORKLOADS", "")
    common, more = (json.loads(path.read_text()) for path in WORKLOAD_FILES)
    names = [workload["name"] for workload in common + more["workloads"]]
    try:
        matches = [name for name in names if re.search(workloads, name)]
    except re.error as error:
        sys.exit(f"GPU_WORKLOADS is {workloads!r}; expected a regular expression, but: {error}")
    if not matches:
        sys.exit(f"GPU_WORKLOADS is {workloads!r}; expected it to match one of: {' '.join(names)}")
    # Spelled out, since C++ has another dialect of regular expressions.
    workloads = workloads and f"^({'|'.join(matches)})$"
    seconds, jobs = count("GPU_SECONDS", 10**6), count("JOBS", len(os.sched_getaffinity(0)))
    logs = Path(os.environ.get("GPU_LOGS") or BUILD / "logs").absolute()
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"GPU_LOGS is {str(logs)!r}; expected a folder that can be written, but: {error.strerror}")
    return Settings(
        device, known if "all" in chosen or not chosen else chosen, workloads, seconds, jobs, logs
    )


@dataclass
class Machine:
    description: str
    card: str
    architecture: str


def ask_the_driver(fields: str) -> str:
    command = ["nvidia-smi", "--id=0", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (FileNotFoundError, subprocess.CalledProcessError):
        sys.exit(
            "nvidia-smi finds no GPU. Without one, run `make cuda-proof`, or rehearse with GPU_DEVICE=cpu."
        )


def find_machine(device: str) -> Machine:
    if device == "cpu":
        return Machine(REHEARSAL, "no card", "90")
    architecture = ask_the_driver("compute_cap").replace(".", "")
    return Machine(ask_the_driver("name,driver_version"), ask_the_driver("name"), architecture)
