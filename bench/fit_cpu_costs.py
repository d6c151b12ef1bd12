"""Times the CPU's convolution kernels on an idle machine, and fits the cost model's constants for one
instruction set. Build the timer first: make configure && cmake --build build --target kernel_times"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from remote import Figures, load_workloads, print_table
from scipy.optimize import nnls  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "disco/cpu_costs.cpp"
FLOATS = {"Avx512": 16, "Avx2": 8}
PULL = 0.1  # doubling a constant weighs as much as an error of 10% in one timing
LEAST_RATIO = 0.2  # of a new constant to the old one; work that is free would always be chosen
Vector = NDArray[np.float64]


def workloads() -> list[Figures]:
    """The benchmark's convolutions, and smaller ones between them in width, cutoff and ring length."""
    known = load_workloads()
    layers = [workload for workload in known.values() if "Conv" in workload["layer"]]
    base = known["conv-1deg-wide"]
    for channels in ((4, 4, 1), (16, 16, 1), (48, 8, 1), (8, 48, 1), (48, 48, 12)):
        for nlon, cutoff in ((360, 0.04), (360, 0.1), (359, 0.06)):
            args = dict(zip(("in_channels", "out_channels", "groups"), channels, strict=True))
            shapes = {"in_shape": [181, nlon], "out_shape": [181, nlon], "theta_cutoff": cutoff}
            name = "{}→{} in {}, {} longitudes, cutoff {}".format(*channels, nlon, cutoff)
            layers.append(base | {"name": name, "args": base["args"] | args | shapes})
    return layers


def fit(shares: Vector) -> Vector:
    """The constants' ratios to the old ones, by least squares on the relative error."""
    scale = 1 / np.median(shares.sum(axis=1))  # another machine is faster or slower at everything
    matrix = np.vstack([scale * shares, PULL * np.eye(shares.shape[1])])
    wanted = np.concatenate([np.ones(len(shares)), np.full(shares.shape[1], PULL)])
    return np.asarray(scale * (LEAST_RATIO + nnls(matrix, wanted - LEAST_RATIO * matrix.sum(axis=1))[0]))


def verdict(timings: list[Figures], constants: Vector) -> list[str]:
    """The estimates' median error, and the mean and the worst of the chosen kernel over the fastest."""
    ratios = np.array([constants @ t["counts"] / t["seconds"] for t in timings])
    contests = defaultdict(list)
    for timing in timings:
        contests[timing["name"], timing["rings"], timing["pass"]].append(timing)
    losses = [
        min(rivals, key=lambda t: constants @ t["counts"])["seconds"] / min(t["seconds"] for t in rivals)
        for rivals in contests.values()
    ]
    error = np.median(np.abs(ratios / np.median(ratios) - 1))
    return [f"{error:.0%}", f"{statistics.mean(losses):.3f}", f"{max(losses):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instructions", choices=FLOATS)
    parser.add_argument("--timer", type=Path, default=ROOT / "build/bench/kernel_times")
    parser.add_argument("--write", action="store_true", help=f"put the constants into {SOURCE.name}")
    options = parser.parse_args()
    if not options.timer.is_file():
        parser.error(f"--timer is {options.timer}, which does not exist; build the target kernel_times")
    timer = subprocess.run(
        [options.timer, str(FLOATS[options.instructions])],
        input=json.dumps(workloads()),
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"THP_MEM_ALLOC_ENABLE": "1"},
    )
    if timer.returncode != 0:
        sys.exit(timer.returncode)
    timings = [json.loads(line) for line in timer.stdout.splitlines()]

    text = SOURCE.read_text()
    (block,) = re.findall(rf"k{options.instructions}\{{.*?\}}", text, re.DOTALL)
    kinds, values = zip(*re.findall(r"\.(\w+) = ([\d.e+-]+)", block), strict=True)
    old = np.array(values, dtype=np.float64)
    # In nanoseconds of one core.
    shares = np.array([old * t["counts"] / (1e9 * t["seconds"] * t["threads"]) for t in timings])
    ratios = fit(shares)
    new, largest = old * ratios, (shares * ratios).max(axis=0)
    print_table(
        ["work", "old, ns", "new, ns", "largest share of a timing"],
        [[kind, f"{old[i]:.3g}", f"{new[i]:.3g}", f"{largest[i]:.0%}"] for i, kind in enumerate(kinds)],
    )
    print_table(
        [f"{len(timings)} timings", "median error", "chosen ÷ fastest, mean", "worst"],
        [["old", *verdict(timings, old)], ["new", *verdict(timings, new)]],
    )
    if options.write:
        lines = "".join(f"    .{kind} = {value:.3g},\n" for kind, value in zip(kinds, new, strict=True))
        SOURCE.write_text(text.replace(block, f"k{options.instructions}{{\n{lines}}}"))


if __name__ == "__main__":
    main()
