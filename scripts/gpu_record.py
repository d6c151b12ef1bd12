"""What the GPU check keeps from one call to the next: the sources' dates, the verdicts and the logs."""

import hashlib
import json
import os
import re
import shutil
import time
from pathlib import Path
from typing import Any

from gpu_settings import BUILD, DEPENDENCIES, RESULTS, ROOT
from stage_runner import FAILED, PASSED

PREVIOUS = BUILD / "previous"  # the logs from before the sources last changed
VERDICTS = RESULTS / "verdicts.json"
SOURCE = re.compile(r".*\.(h|hpp|cpp|cu|cuh|cmake|in|py|sh|a|so[.0-9]*)|CMakeLists\.txt|.*workloads\.json")
STAGES_ON_WORKLOADS = ("bench", "peer", "tune", "profile")
# The logs of these stages are joined into checks.log, since a GPU machine may send only eight files back.
CHECKS = ("build", "tests", "python", "harmonics", "sanitizer")
MAX_JOINED_BYTES = 3 << 20  # of each
TUNING_FILES = ("tune.jsonl", "sm_*.h.new", "sm_*.h.rehearsal")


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


def join_log(log: Path) -> None:
    """Takes a stage's log out of its folder, and into checks.log there, beside the latest of the others."""
    text = log.read_bytes()
    if len(text) > MAX_JOINED_BYTES:
        text = text[: MAX_JOINED_BYTES // 2] + b"\n...\n" + text[-MAX_JOINED_BYTES // 2 :]
    (RESULTS / log.name).write_bytes(f"==== {log.stem} ====\n".encode() + text)
    log.unlink()
    parts = (RESULTS / f"{name}.log" for name in CHECKS)
    log.with_name("checks.log").write_bytes(b"\n".join(part.read_bytes() for part in parts if part.exists()))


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
