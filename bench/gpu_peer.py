"""Times the workloads with the fused kernels off and on, taking turns with torch-harmonics, and checks both
against its results. The peer, which takes most of the time, runs once for both."""

import argparse
import json
import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from peer import (
    GPU_PATIENCE,
    NO_PEER,
    describe,
    import_status,
    largest_difference,
    matching,
    shared_workloads,
    tolerance_of,
)
from remote import Figures, Remote, WorkerError, load_workloads, take_turns

SWITCH = {"off": "0", "on": "1"}
TURN_SECONDS = 0.5


class Side:
    """A worker that gets a new process after a failure, which may have spoilt its CUDA context."""

    def __init__(self, name: str, device: str) -> None:
        self.name, self.device = name, device
        self.library = "discosphere" if name in SWITCH else "torch_harmonics"
        self.process = ExitStack()
        self.start()

    def start(self) -> None:
        os.environ["DISCOSPHERE_FUSED_KERNELS"] = SWITCH.get(self.name, "0")
        patience = None if self.device == "cpu" else GPU_PATIENCE
        self.remote = self.process.enter_context(Remote(self.library, self.device, patience=patience))

    def __call__(self, method: str, **arguments: Any) -> Figures:
        try:
            return self.remote(method, **arguments)
        except WorkerError as error:
            self.process.close()
            self.start()
            raise SideFailed(self.name, str(error)) from error


class SideFailed(Exception):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(problem if name == "peer" else f"with the switch {name}, {problem}")
        self.name = name


def measure(workload: Figures, sides: dict[str, Side], problems: list[str]) -> dict[str, Figures]:
    """The figures of each side that gave any. Those of ours include the difference from the peer."""
    started: dict[str, Side] = {}
    differences = {}

    def drop(failure: SideFailed) -> None:
        print(f"{workload['name']}: no figure, because {failure}", flush=True)
        started.pop(failure.name, None)
        if failure.name != "peer":  # the largest workloads may be too much for it on any card
            problems.append(f"{workload['name']}: {failure}")

    with tempfile.TemporaryDirectory() as folder:
        for name in ("peer", *SWITCH):
            try:
                sides[name]("start", workload=workload, results=f"{folder}/{name}.pt")
            except SideFailed as failure:
                drop(failure)
                if name == "peer":
                    return {}
            else:
                started[name] = sides[name]
                differences[name] = largest_difference(f"{folder}/{name}.pt", f"{folder}/peer.pt")
    figures: dict[str, Figures] = {}
    while "peer" in started and not figures:
        try:
            figures = take_turns(
                {name: partial(side, "time") for name, side in started.items()}, 3, TURN_SECONDS
            )
        except SideFailed as failure:
            drop(failure)
    for side in started.values():
        with suppress(SideFailed):
            side("release")
    return {name: own | {"difference": differences[name]} for name, own in figures.items()}


def compare(workloads: list[Figures], sides: dict[str, Side], options: argparse.Namespace) -> list[str]:
    """Prints and writes figures as they come, in case the run is cut short. Returns the problems."""
    about = sides["peer"]("about")
    print(describe("discosphere", sides["off"]("about"), options.device))
    print(describe("torch-harmonics", about, options.device))
    print(f"{'workload':<22} {'switch':<6} {'forward':>9} {'backward':>9} {'peer forward':>12}", end=" ")
    print(f"{'backward':>9} {'step ×':>7} {'difference':>10}; times in ms", flush=True)
    problems: list[str] = []
    lines = 0
    for workload in workloads:
        name = workload["name"]
        if "Neighborhood" in workload["layer"] and "attention" not in about["kernels"]:
            print(f"{name}: left out, since the peer's plain code would take hours")
            continue
        figures = measure(workload, sides, problems)
        peer = figures.pop("peer", {}) | about
        tolerance = tolerance_of(workload, on_gpu=True)
        for switch, ours in figures.items():
            print(
                f"{name:<22} {switch:<6} {1e3 * ours['forward']:>9.3f} {1e3 * ours['backward']:>9.3f}",
                f"{1e3 * peer['forward']:>12.3f} {1e3 * peer['backward']:>9.3f}",
                f"{peer['step'] / ours['step']:>7.1f} {ours['difference']:>10.0e}",
                flush=True,
            )
            if not (agrees := ours["difference"] <= tolerance):
                problems.append(
                    f"{name}: with the switch {switch}, results differ by {ours['difference']:.1e}"
                )
            line = {"name": name, "switch": switch, "agrees": agrees, "ours": ours, "peer": peer}
            with options.json.open("a") as file:
                print(json.dumps(line), file=file)
            lines += 1
    return problems if lines else [*problems, "no workload gave a figure"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads whose names match")
    parser.add_argument(
        "--json", type=Path, default=Path(os.devnull), metavar="FILE.jsonl", help="is added to"
    )
    options = parser.parse_args()
    known = shared_workloads(options.device)
    workloads = matching(known, options.only, parser)
    if not workloads and matching(load_workloads("cuda"), options.only, parser):
        print("Nothing to compare: the peer has no pooling, and a rehearsal no GPU-only workload")
        return NO_PEER
    if not workloads:
        parser.error(f"expected --only to match one of {', '.join(known)}")
    if status := import_status(sys.executable):
        return status

    sides = {name: Side(name, options.device) for name in ("peer", *SWITCH)}
    try:
        problems = compare(workloads, sides, options)
    except SideFailed as failure:
        problems = [str(failure)]
    finally:
        for side in sides.values():
            side.process.close()
    for problem in problems:
        print(f"FAILED: {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
