"""The commands of each stage of the GPU check, and how they add up to its verdict."""

import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from gpu_settings import BUILD, DEPENDENCIES, RESULTS, ROOT, WORKLOAD_FILES, Machine
from stage_runner import FAILED, OUT_OF_TIME, PASSED, SKIP_STATUS, SKIPPED, Command, run_together

FIT_SECONDS = 10
SWITCH = "DISCOSPHERE_FUSED_KERNELS"


@dataclass
class Step:
    """A stage is one or more of these, in turn."""

    commands: list[Command]  # they run side by side
    spare_seconds: float = 0  # of the stage's time, which it leaves to the next step


def build_steps(architectures: str, jobs: int) -> list[Step]:
    options = {
        "Python_EXECUTABLE": sys.executable,
        "CMAKE_PREFIX_PATH": DEPENDENCIES / "usr",
        "CMAKE_CUDA_ARCHITECTURES": architectures,
        "DISCOSPHERE_SANITIZED_TESTS": "OFF",
        **{f"DISCOSPHERE_{part}": "ON" for part in ("CUDA", "TESTS", "EXAMPLES", "PYTHON")},
    }
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    targets = ["device_gpu_tests", "discosphere_gpu_bench", "_native", "demo"]
    definitions = [f"-D{key}={value}" for key, value in options.items()]
    return [
        Step([Command(["cmake", "-S", ROOT, "-B", BUILD, *generator, *definitions])]),
        Step([Command(["cmake", "--build", BUILD, "--parallel", str(jobs), "--target", *targets])]),
    ]


def sanitizer_run(tool: str, sums: str, tests: str, kernels: str = "") -> Command:
    # Libraries probe CUDA with calls that fail by design, and we check our own. Without the caching
    # allocator, every tensor ends where its allocation does.
    flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    only_ours = ["--kernel-name", "kns=run_kernel"]
    program = BUILD / "tests/cuda/device_gpu_tests"
    return Command(
        ["compute-sanitizer", *flags, *only_ours, program, f"--gtest_filter={tests}"],
        f"{tool}, {kernels or 'default'} kernels, {sums} sums",
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1", "DISCOSPHERE_TEST_SUMS": sums}
        | ({"DISCOSPHERE_TEST_KERNELS": kernels} if kernels else {SWITCH: "0"}),
    )


def sanitizer_steps() -> list[Step]:
    """Memory comes first, and has its verdict even if the far slower search for races runs out of time."""
    all_kernels = "GpuConv.*:GpuAttention.*:GpuResample.*:Harmonics.*"
    with_barriers = "GpuConv.LongRuns*:GpuAttention.LongRuns*:GpuResample.AnyTwoGrids:Harmonics.Channels*"
    memory = [
        sanitizer_run("memcheck", "vector", all_kernels),
        sanitizer_run("memcheck", "gather", all_kernels),
        sanitizer_run("memcheck", "vector", "GpuFused*.*:GpuConv.*:GpuAttention.*", "fused"),
        sanitizer_run("memcheck", "vector", "GpuConv.*", "folded"),
    ]
    barriers = [
        sanitizer_run(tool, "gather", tests, kernels)
        for tool in ("racecheck", "synccheck")
        for tests, kernels in (
            (with_barriers, ""),
            ("GpuFused*.*:GpuConv.LongRuns*:GpuAttention.LongRuns*", "fused"),
            ("GpuConv.LongRuns*", "folded"),
        )
    ]
    return [Step(memory), Step(barriers)]


def pytest_runs(device: str, environment: dict[str, str]) -> list[Command]:
    flags = ["-v", "--tb=short", "-p", "no:cacheprovider", f"--device={device}"]
    compiling = "tests/python/test_tracing.py"  # takes as long as all the others
    return [
        Command(
            [sys.executable, "-m", "pytest", *flags, files],
            f"{name}, switch {switch}",
            environment | {"OMP_NUM_THREADS": "2", SWITCH: value},
        )
        for switch, value in (("off", "0"), ("on", "1"))
        for name, files in (("tracing", compiling), ("others", f"--ignore={compiling}"))
    ]


def tuning_steps(timing: Command, machine: Machine, logs: Path) -> list[Step]:
    """The fit takes the timings of earlier calls too, and runs even if this call's were cut short."""
    card = ["--card", machine.card, "--architecture", machine.architecture]
    fit: list[str | Path] = [sys.executable, "scripts/gpu_fit.py", RESULTS, *card]
    return [
        Step([timing], FIT_SECONDS),
        Step([Command([*fit, "--into", logs, "--keep", logs / "tune.jsonl"])]),
    ]


def stages(device: str, workloads: str, machine: Machine, logs: Path) -> dict[str, list[Step]]:
    python_path = [str(BUILD / "python"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    python = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, python_path))),
        "DISCOSPHERE_DEMO": str(BUILD / "examples/demo"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    ctest = ["--verbose", "--no-tests=error", "--parallel", "4", "--label-regex", "^gpu_(device|binaries)$"]
    # Each call adds its own figures.
    bench, peer, tune = (RESULTS / f"{name}-{time.time_ns()}.jsonl" for name in ("bench", "peer", "tune"))
    benchmark = BUILD / "tests/cuda/discosphere_gpu_bench"
    only = ["--only", workloads]
    rehearse = ["--rehearse"] if device == "cpu" else []
    commands = {
        "tests": Command(["ctest", "--test-dir", BUILD, *ctest], "", {SWITCH: "0"}),
        "bench": Command([benchmark, device, *WORKLOAD_FILES, workloads, bench]),
        "peer": Command(
            [sys.executable, "bench/gpu_peer.py", "--device", device, *only, "--json", peer], "", python
        ),
        "harmonics": Command(
            [sys.executable, "bench/harmonics.py", "--device", device, *rehearse], "", python
        ),
        "profile": Command([sys.executable, "bench/gpu_profile.py", *only], "", python),
    }
    timing = Command([benchmark, "tune", device, *WORKLOAD_FILES, workloads, tune])
    listed = {name: [Step([command])] for name, command in commands.items()} | {
        "python": [Step(pytest_runs(device, python))],
        "tune": tuning_steps(timing, machine, logs),
        "sanitizer": sanitizer_steps(),
    }
    skip = [Step([Command(["bash", "-c", f"echo This stage needs a GPU.; exit {SKIP_STATUS}"])])]
    return listed | ({"profile": skip, "sanitizer": skip} if device == "cpu" else {})


def run_stage(name: str, steps: list[Step], log: Path, deadline: float, device: str) -> str:
    log.write_text("")
    verdicts: list[str] = []
    for step in steps:
        end = deadline - step.spare_seconds
        if time.monotonic() >= end:
            verdicts.append(OUT_OF_TIME)
            continue
        verdicts.append(run_together(step.commands, log, end))
        if name == "build" and verdicts[-1] != PASSED:
            break
    verdict = min(verdicts, key=[FAILED, OUT_OF_TIME, SKIPPED, PASSED].index)
    if verdict == PASSED and name == "tests" and "***Skipped" in log.read_text(errors="replace"):
        verdict = SKIPPED
    # On a GPU, only the peer may be absent.
    return FAILED if verdict == SKIPPED and device != "cpu" and name != "peer" else verdict
