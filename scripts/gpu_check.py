"""Builds once for this machine's GPU, and then tests, times and profiles on it. Needs no network.

Settings come from the environment:
  GPU_STAGES     some of "tests python bench peer harmonics tune profile sanitizer", or "build"; else all
  GPU_WORKLOADS  a regular expression for the workloads to time, tune and profile
  GPU_SECONDS    a limit for the whole command. Each stage also has its own.
  GPU_LOGS       the folder for the logs; by default build-gpu/logs
  GPU_DEVICE     "cpu" rehearses without a GPU
  CUDAARCHS      what to build for; by default this machine's first GPU
  JOBS           how many files compile at once
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_summary import summary
from stage_runner import FAILED, OUT_OF_TIME, PASSED, SKIP_STATUS, SKIPPED, Command, excerpt, run_together

ROOT = Path(__file__).resolve().parents[1]
BUILD, DEPENDENCIES = ROOT / "build-gpu", ROOT / "build-gpu-deps"
RESULTS = BUILD / "results"  # of all calls since the sources last changed
PREVIOUS = BUILD / "previous"  # the logs from before that
VERDICTS = RESULTS / "verdicts.json"
WORKLOAD_FILES = [ROOT / "bench/workloads.json", ROOT / "bench/gpu_workloads.json"]
SOURCE = re.compile(r".*\.(h|hpp|cpp|cu|cuh|cmake|in|py|sh|a|so[.0-9]*)|CMakeLists\.txt|.*workloads\.json")
REHEARSAL = "No GPU: a rehearsal on the CPU, whose figures mean nothing"
STAGES = ("tests", "python", "bench", "peer", "harmonics", "tune", "profile", "sanitizer")
STAGES_ON_WORKLOADS = ("bench", "peer", "tune", "profile")
STAGE_SECONDS = 360
BUILD_SECONDS = 3600
FIT_SECONDS = 10
SWITCH = "DISCOSPHERE_FUSED_KERNELS"
# The logs of these stages are joined into checks.log, since a GPU machine may send only eight files back.
CHECKS = ("build", "tests", "python", "harmonics", "sanitizer")
MAX_JOINED_BYTES = 3 << 20  # of each
TUNING_FILES = ("tune.jsonl", "sm_*.h.new", "sm_*.h.rehearsal")


@dataclass
class Step:
    """A stage is one or more of these, in turn."""

    commands: list[Command]  # they run side by side
    spare_seconds: float = 0  # of the stage's time, which it leaves to the next step


@dataclass
class Machine:
    description: str
    card: str
    architecture: str


def build_steps(architectures: str, jobs: int) -> list[Command]:
    options = {
        "Python_EXECUTABLE": sys.executable,
        "CMAKE_PREFIX_PATH": DEPENDENCIES / "usr",
        "CMAKE_CUDA_ARCHITECTURES": architectures,
        "DISCOSPHERE_SANITIZED_TESTS": "OFF",
        **{f"DISCOSPHERE_{part}": "ON" for part in ("CUDA", "TESTS", "EXAMPLES", "PYTHON")},
    }
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    targets = ["device_gpu_tests", "discosphere_gpu_bench", "_native", "demo"]
    return [
        Command(
            [
                "cmake",
                "-S",
                ROOT,
                "-B",
                BUILD,
                *generator,
                *(f"-D{key}={value}" for key, value in options.items()),
            ]
        ),
        Command(["cmake", "--build", BUILD, "--parallel", str(jobs), "--target", *targets]),
    ]


def sanitizer_run(tool: str, sums: str, tests: str, kernels: str = "") -> Command:
    # Libraries probe CUDA with calls that fail by design, and we check our own. Without the caching
    # allocator, every tensor ends where its allocation does.
    flags = [
        "--tool",
        tool,
        "--error-exitcode",
        "1",
        "--report-api-errors",
        "no",
        "--kernel-name",
        "kns=run_kernel",
    ]
    return Command(
        ["compute-sanitizer", *flags, BUILD / "tests/cuda/device_gpu_tests", f"--gtest_filter={tests}"],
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


def date_by_content(root: Path, record: Path) -> bool:
    """Dates each source by when its content last changed, and says whether any did.

    Copying the tree to this machine may date every file anew, which would rebuild everything, or give a
    changed file an old date, which would not rebuild it.
    """
    before = json.loads(record.read_text()) if record.exists() else {}
    after = {}
    for folder, inner, names in os.walk(root):
        inner[:] = [
            name for name in inner if name == DEPENDENCIES.name or not re.match(r"\.|build|dist$|__", name)
        ]
        for path in (Path(folder, name) for name in names if SOURCE.fullmatch(name)):
            if path.is_file() and not path.is_symlink():
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                old_digest, date = before.get(str(path), ("", 0))
                date = date if digest == old_digest else time.time_ns()
                after[str(path)] = [digest, date]
                os.utime(path, ns=(date, date))
    record.write_text(json.dumps(after))
    return after != before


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


def join_log(log: Path) -> None:
    """Takes a stage's log out of its folder, and into checks.log there, beside the latest of the others."""
    text = log.read_bytes()
    if len(text) > MAX_JOINED_BYTES:
        text = text[: MAX_JOINED_BYTES // 2] + b"\n...\n" + text[-MAX_JOINED_BYTES // 2 :]
    (RESULTS / log.name).write_bytes(f"==== {log.stem} ====\n".encode() + text)
    log.unlink()
    parts = (RESULTS / f"{name}.log" for name in CHECKS)
    log.with_name("checks.log").write_bytes(b"\n".join(part.read_bytes() for part in parts if part.exists()))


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


def put_logs_aside(stage_names: list[str], logs: Path) -> None:
    """Installing tuned constants changes a source, and must not destroy the timings behind them."""
    patterns = ["summary.log", *(f"{'checks' if name in CHECKS else name}.log" for name in stage_names)]
    PREVIOUS.mkdir(exist_ok=True)
    for pattern in [*patterns, *(TUNING_FILES if "tune" in stage_names else ())]:
        for path in logs.glob(pattern):
            shutil.move(path, PREVIOUS / path.name)


def earlier_record(machine: str, logs: Path) -> dict[str, Any]:
    """The verdicts and failures of the calls with these sources on this machine. Drops all else."""
    BUILD.mkdir(exist_ok=True)
    record: dict[str, Any] = json.loads(VERDICTS.read_text()) if VERDICTS.exists() else {}
    if date_by_content(ROOT, BUILD / "sources.json") or record.get("machine") != machine:
        if record:
            print(f"The sources or the machine have changed, so the earlier logs move to {PREVIOUS}.")
            put_logs_aside(list(record["verdicts"]), logs)
        record = {"machine": machine, "verdicts": {}, "failures": []}
        shutil.rmtree(RESULTS, ignore_errors=True)
    RESULTS.mkdir(exist_ok=True)
    return record


def open_failures(failures: list[list[str]], stage: str, workloads: str, verdict: str) -> list[list[str]]:
    """Each stage that failed, and on which workloads. A pass on other workloads does not undo that."""
    if stage not in STAGES_ON_WORKLOADS or verdict not in (PASSED, FAILED):
        return failures
    others = [[name, own] for name, own in failures if name != stage or workloads not in ("", own)]
    return [*others, [stage, workloads]] if verdict == FAILED else others


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    start = time.monotonic()
    settings = read_settings()
    machine = find_machine(settings.device)
    record = earlier_record(machine.description, settings.logs)
    earlier = record["verdicts"]
    architectures = os.environ.get("CUDAARCHS") or machine.architecture
    steps = {"build": [Step([command]) for command in build_steps(architectures, settings.jobs)]}
    steps |= stages(settings.device, settings.workloads, machine, settings.logs)

    os.chdir(ROOT)
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")  # where pip puts CMake and ninja
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that stages stop, and the summary is written
    now: dict[str, list[Any]] = {name: ["NOT REACHED", 0] for name in ["build", *settings.stages]}

    def note(name: str, verdict: str, seconds: float) -> None:
        now[name] = earlier[name] = [verdict, round(seconds)]
        record["failures"] = open_failures(record["failures"], name, settings.workloads, verdict)
        VERDICTS.write_text(json.dumps(record))

    with suppress(KeyboardInterrupt):
        for name in now:
            began, log = time.monotonic(), settings.logs / f"{name}.log"
            deadline = min(
                began + (BUILD_SECONDS if name == "build" else STAGE_SECONDS), start + settings.seconds
            )
            if name != "build" and (now["build"][0] != PASSED or began >= deadline):
                break
            print(f"{name} ...", flush=True)
            note(name, "INTERRUPTED", 0)  # unless it ends
            try:
                verdict = run_stage(name, steps[name], log, deadline, settings.device)
                note(name, verdict, time.monotonic() - began)
                if verdict != PASSED:
                    kept = log.with_name("checks.log") if name in CHECKS else log
                    print(f"{name}: {verdict}. From {kept}:\n{excerpt(log)}", flush=True)
            finally:
                if name in CHECKS:
                    join_log(log)
    text = summary(machine.description, ["build", *STAGES], now, earlier, RESULTS, WORKLOAD_FILES[1])
    for name, workloads in record["failures"]:
        text += f"\n{name} {FAILED} on {workloads or 'all workloads'}, and has not passed there since."
    for path in settings.logs.glob("sm_*.h.new"):
        text += f"\nTo install the constants that tune.log describes: cp {path} gpu/costs/{path.stem}"
        text += "".join(
            re.findall(r"\nWARNING: .*", (settings.logs / "tune.log").read_text(errors="replace"))
        )
    (settings.logs / "summary.log").write_text(text + "\n")
    print(f"\n{text}")
    return 0 if {verdict for verdict, _ in now.values()} <= {PASSED, SKIPPED} else 1


if __name__ == "__main__":
    sys.exit(main())
