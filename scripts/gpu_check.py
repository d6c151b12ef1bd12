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
import json
import os
import re
import signal
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_record import CHECKS, VERDICTS, earlier_record, join_log, open_failures
from gpu_settings import RESULTS, ROOT, STAGES, WORKLOAD_FILES, find_machine, read_settings
from gpu_stages import build_steps, run_stage, stages
from gpu_summary import summary
from stage_runner import FAILED, PASSED, SKIPPED, excerpt

STAGE_SECONDS = 360
BUILD_SECONDS = 3600


def closing_remarks(failures: list[list[str]], logs: Path) -> str:
    text = ""
    for name, workloads in failures:
        text += f"\n{name} {FAILED} on {workloads or 'all workloads'}, and has not passed there since."
    for path in logs.glob("sm_*.h.new"):
        text += f"\nTo install the constants that tune.log describes: cp {path} gpu/costs/{path.stem}"
        text += "".join(re.findall(r"\nWARNING: .*", (logs / "tune.log").read_text(errors="replace")))
    return text


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    start = time.monotonic()
    settings = read_settings()
    machine = find_machine(settings.device)
    record = earlier_record(machine.description, settings.logs)
    earlier = record["verdicts"]
    architectures = os.environ.get("CUDAARCHS") or machine.architecture
    steps = {"build": build_steps(architectures, settings.jobs)}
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
    text += closing_remarks(record["failures"], settings.logs)
    (settings.logs / "summary.log").write_text(text + "\n")
    print(f"\n{text}")
    return 0 if {verdict for verdict, _ in now.values()} <= {PASSED, SKIPPED} else 1


if __name__ == "__main__":
    sys.exit(main())
