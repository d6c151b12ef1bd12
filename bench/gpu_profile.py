"""Profiles the kernels that take most of a training step's time, with Nsight Compute.

For each workload, with the fused kernels on and off, one run times every launch of a warm step. After all of
those, the longest launch of each of the top kernels gets a run of its own, with the counters.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from remote import load_workloads, print_table

DEFAULT_WORKLOADS = "^(fcn3-processor|fcn3-decoder|wide-decoder|conv-1deg-wide|attn-1deg-wide)$"
DURATION = "gpu__time_duration.sum"
SECTIONS = [
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "MemoryWorkloadAnalysis",
    "ComputeWorkloadAnalysis",
    "WarpStateStats",
]
# The card's clocks stay as they are, and so does L2, where one kernel leaves its matrix for the next.
NCU = ["ncu", "--profile-from-start", "off", "--clock-control", "none", "--cache-control", "none"]
Kernel = tuple[str, list[tuple[float, int]]]  # its name, and each launch's nanoseconds and number


@dataclass(frozen=True)
class Step:
    workload: str
    type: str
    switch: str

    def __str__(self) -> str:
        return f"{self.workload}, {self.type}, switch {self.switch}"

    def under_ncu(self, options: list[str]) -> subprocess.CompletedProcess[str]:
        command = [*NCU, *options, sys.executable, __file__, "--step", self.workload, self.type]
        environment = os.environ | {"DISCOSPHERE_FUSED_KERNELS": "1" if self.switch == "on" else "0"}
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)


def steps_of(names: list[str]) -> list[Step]:
    """Tiled attention needs tensor cores, which float32 may not use by default, so it gets bfloat16."""
    steps = []
    for switch in ("on", "off"):
        for name in names:
            workload = load_workloads("cuda")[name]
            tiled = switch == "on" and workload["layer"] == "NeighborhoodAttentionS2"
            steps.append(Step(name, workload.get("type", "bfloat16" if tiled else "float32"), switch))
    return steps


def take_a_step(name: str, dtype: str) -> None:
    import torch  # only the profiled process needs it
    from worker import Worker

    worker = Worker("discosphere", "cuda")
    worker.start(load_workloads("cuda")[name] | {"type": dtype})
    with torch.cuda.profiler.profile():
        worker.step()


def launches_by_kernel(table: str) -> list[Kernel]:
    """From ncu's raw page, the largest total first."""
    kernels = defaultdict(list)
    for row in csv.DictReader(line for line in table.splitlines() if line.startswith('"')):
        if row["ID"]:  # the second row holds the units
            kernels[row["Kernel Name"]].append((float(row[DURATION].replace(",", "")), int(row["ID"])))
    return sorted(kernels.items(), key=lambda item: -sum(time for time, _ in item[1]))


def short_name(kernel: str) -> str:
    return re.sub(r"^void |(\w+|<unnamed>|\(anonymous namespace\))::", "", kernel)[:90]


def rank_kernels(step: Step) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "launches.csv")
        form = ["--csv", "--page", "raw", "--print-units", "base", "--log-file", str(path)]
        status = step.under_ncu(["--metrics", DURATION, *form]).returncode
        table = path.read_text() if path.exists() else ""
    if status != 0 or not (kernels := launches_by_kernel(table)):
        raise RuntimeError(f"ncu timed no step, and ended with status {status}: {table[-500:]}")

    totals = [sum(time for time, _ in launches) for _, launches in kernels]
    print(f"\n{step}: {sum(totals) / 1e6:.3f} ms in {sum(len(launches) for _, launches in kernels)} launches")
    print_table(
        ["ms", "%", "launches", "kernel"],
        [
            [f"{total / 1e6:.3f}", f"{100 * total / sum(totals):.0f}", str(len(launches)), short_name(kernel)]
            for total, (kernel, launches) in zip(totals[:10], kernels, strict=False)
        ],
    )
    sys.stdout.flush()
    return kernels


def read_counters(step: Step, kernel: Kernel) -> None:
    nanoseconds, number = max(kernel[1])
    print(f"\n{step}, launch {number}, which took {nanoseconds / 1e3:.1f} us: {short_name(kernel[0])}")
    sections = [word for section in SECTIONS for word in ("--section", section)]
    report = step.under_ncu([*sections, "--launch-skip", str(number), "--launch-count", "1"])
    print(report.stdout, flush=True)
    if report.returncode != 0 or "Section: " not in report.stdout:
        raise RuntimeError(
            f"ncu read no counters of launch {number}, and ended with status {report.returncode}"
        )


def profile(steps: list[Step], top: int) -> bool:
    """The most telling comes first, in case time runs out. Says whether all of it worked."""
    worked = True

    @contextmanager
    def past_a_failure(step: Step) -> Iterator[None]:
        nonlocal worked
        try:
            yield
        except RuntimeError as error:
            print(f"FAILED: {step}: {error}", flush=True)
            worked = False

    ranked = {}
    for step in steps:
        with past_a_failure(step):
            ranked[step] = rank_kernels(step)
    for rank in range(top):
        for step, kernels in ranked.items():
            if rank < len(kernels):
                with past_a_failure(step):
                    read_counters(step, kernels[rank])
    return worked


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="REGEX", help=f"the workloads; by default {DEFAULT_WORKLOADS}"
    )
    parser.add_argument("--top", type=int, default=1, help="how many kernels of each get the counters")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        take_a_step(*options.step)
        return 0
    names = [name for name in load_workloads("cuda") if re.search(options.only or DEFAULT_WORKLOADS, name)]
    if not names:
        parser.error(f"expected --only to match one of {', '.join(load_workloads('cuda'))}")
    try:
        return 0 if profile(steps_of(names), options.top) else 1
    except FileNotFoundError:
        sys.exit("error: ncu is not on PATH; it comes with the CUDA Toolkit's Nsight Compute")


if __name__ == "__main__":
    sys.exit(main())
