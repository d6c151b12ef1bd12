"""Fits the GPU cost model's constants to the timings of `discosphere_gpu_bench tune`, and writes them as a
replacement for a header in gpu/costs/."""

import argparse
import itertools
import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gpu_costs import FOLDER, header_text, read_costs
from numpy.typing import NDArray
from scipy.optimize import nnls  # type: ignore[import-untyped]

PASSES = ("forward", "backward")
PULL = 0.1  # doubling a constant weighs as much as an error of 10% in one timing
LEAST_RATIO = 0.05  # of a new constant to the old one; work that is free would always be chosen
POOR_ERROR = 0.3  # a median error beyond this cannot tell close candidates apart
Timing = Mapping[str, Any]  # of one candidate on one workload
Costs = Mapping[str, float]


def is_timing(record: Any) -> bool:
    try:
        return (
            all(isinstance(record[key], str) for key in ("name", "setting", "candidate", "plan", "device"))
            and isinstance(record["agrees"], bool)
            and (FOLDER / f"sm_{record['costs']}.h").exists()
            and all(0 < record[name]["milliseconds"] < math.inf for name in PASSES)
            and all(0 <= count < math.inf for name in PASSES for count in record[name]["work"].values())
            and record["forward"]["work"].keys() == record["backward"]["work"].keys()
        )
    except (KeyError, TypeError, AttributeError):
        return False


def read_timings(paths: Sequence[Path]) -> list[Timing]:
    """The latest of each. A folder stands for the tune-*.jsonl in it."""
    timings = {}
    files = (sorted(path.glob("tune-*.jsonl")) if path.is_dir() else [path] for path in paths)
    for path in itertools.chain(*files):
        for number, line in enumerate(path.read_text(errors="replace").splitlines(keepends=True), 1):
            try:
                timing = json.loads(line)
            except ValueError:
                timing = None
                if line.isspace() or (line.startswith("{") and not line.endswith("\n")):
                    continue  # a run that was cut short may end in part of a line
            if not is_timing(timing):
                sys.exit(f"error: {path}:{number} is not a timing; expected a line that the tune stage wrote")
            timings[timing["name"], timing["setting"], timing["plan"]] = timing
    return list(timings.values())


def shares_of_time(timings: Sequence[Timing], costs: Costs) -> NDArray[np.float64]:
    """For each pass, each kind's estimated time over the pass's measured time. A perfect row sums to 1.

    Candidates that differ in one pass repeat the other, which counts once.
    """
    repeats = defaultdict(list)
    for timing in timings:
        for name in PASSES:
            counts = tuple(timing[name]["work"][kind] for kind in costs)
            repeats[timing["name"], timing["setting"], name, counts].append(timing[name]["milliseconds"])
    rates = np.array([np.divide(key[-1], statistics.median(times)) for key, times in repeats.items()])
    return np.asarray(1e-9 * rates * list(costs.values()), dtype=np.float64)


def fit(timings: Sequence[Timing], old: Costs) -> dict[str, float]:
    """Least squares on the relative error. The unknowns are the ratios to `old`, less LEAST_RATIO."""
    shares = shares_of_time(timings, old)
    matrix = np.vstack([shares, PULL * np.eye(len(old))])
    wanted = np.concatenate([np.ones(len(shares)), np.full(len(old), PULL)])
    ratios = LEAST_RATIO + nnls(matrix, wanted - LEAST_RATIO * matrix.sum(axis=1), maxiter=10_000)[0]
    return {kind: float(f"{old[kind] * ratio:.3g}") for kind, ratio in zip(old, ratios, strict=True)}


def measured_step(timing: Timing) -> float:
    return float(sum(timing[name]["milliseconds"] for name in PASSES))


def pick(candidates: Sequence[Timing], costs: Costs) -> Timing:
    def estimate(timing: Timing) -> float:
        return float(sum(timing[name]["work"][kind] * costs[kind] for name in PASSES for kind in costs))

    return min(candidates, key=estimate)


def print_constants(timings: Sequence[Timing], old: Costs, new: Costs) -> None:
    print(f"\n{'picoseconds for one':<24} {'old':>9} {'new':>9} {'ratio':>6}  largest share of a timing")
    for kind, share in zip(old, shares_of_time(timings, new).max(axis=0), strict=True):
        ratio = new[kind] / old[kind]
        remark = f"{share:.0%}" if share >= 0.01 else "<1%" if share else "none"
        remark += "; at its lower limit" if ratio < 1.01 * LEAST_RATIO else ""
        print(f"{kind:<24} {old[kind]:>9.3g} {new[kind]:>9.3g} {ratio:>6.2f}  {remark}")


def print_errors(timings: Sequence[Timing], old: Costs, new: Costs) -> None:
    print()
    for name, costs in (("old", old), ("new", new)):
        errors = np.abs(shares_of_time(timings, costs).sum(axis=1) - 1)
        print(
            f"Error of the {name} constants over {len(errors)} passes: median {np.median(errors):.0%}, "
            f"root mean square {np.sqrt(np.mean(errors**2)):.0%}, largest {errors.max():.0%}"
        )
    if np.median(errors) > POOR_ERROR:
        print("WARNING: the new constants fit the timings poorly. Time them again on an idle card.")


def print_picks(timings: Sequence[Timing], old: Costs, new: Costs) -> None:
    contests = defaultdict(list)
    for timing in timings:
        contests[timing["name"], timing["setting"]].append(timing)
    print("\nThe step of the timed candidate that each set of constants would pick, over the fastest step.")
    print(f"{'workload':<22} {'setting':<9} {'fastest, ms':>11} {'old':>6} {'new':>6}  fastest; new pick")
    ratios = []
    for (name, setting), candidates in contests.items():
        fastest, picks = min(candidates, key=measured_step), [pick(candidates, costs) for costs in (old, new)]
        before, after = (measured_step(picked) / measured_step(fastest) for picked in picks)
        ratios.append((before, after))
        names = "; ".join(dict.fromkeys([fastest["candidate"], picks[1]["candidate"]]))
        print(
            f"{name:<22} {setting:<9} {measured_step(fastest):>11.3f} {before:>6.2f} {after:>6.2f}  {names}"
        )
    for name, own in zip(("old", "new"), zip(*ratios, strict=True), strict=True):
        print(f"The {name} picks: geometric mean {statistics.geometric_mean(own):.2f}, worst {max(own):.2f}")
    if statistics.geometric_mean(after / before for before, after in ratios) > 1.01:
        print("WARNING: the new constants pick slower candidates than the old ones. Keep the old ones.")


def write_header(timings: Sequence[Timing], new: Costs, options: argparse.Namespace) -> None:
    architecture = timings[0]["costs"]
    name = f"sm_{architecture}.h"
    if any(timing["device"] != "cuda" for timing in timings):
        path = options.into / f"{name}.rehearsal"
        text = header_text(architecture, new, ["From a rehearsal without a GPU. These numbers mean nothing."])
        path.write_text(f'{text}#error "These constants come from a rehearsal."\n')
        print(f"\nThese timings are not a GPU's, so {path} means nothing, and refuses to compile.")
        return
    remarks = [f"Measured on {options.card}. The GPU check's tuning stage writes this file anew."]
    shares = shares_of_time(timings, new).max(axis=0)
    if unmeasured := [kind for kind, share in zip(new, shares, strict=True) if not share]:
        remarks.append(f"In no timing, and so kept as they were: {', '.join(unmeasured)}.")
    path = options.into / f"{name}.new"
    path.write_text(header_text(architecture, new, remarks))
    print()
    if options.architecture not in (None, architecture):
        print(f"sm_{options.architecture} has no constants of its own, and uses those of {name}.")
    print(f"To install the constants: cp {path} gpu/costs/{name}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", nargs="+", type=Path, metavar="FILE.jsonl", help="the latest last")
    parser.add_argument("--card", required=True, help="the name of the card that was timed")
    parser.add_argument("--architecture", type=int, help="the card's, such as 89")
    parser.add_argument("--into", type=Path, default=Path(), metavar="FOLDER", help="gets the header")
    parser.add_argument("--keep", type=Path, metavar="FILE.jsonl", help="gets the latest of each timing")
    options = parser.parse_args()
    try:
        everything = read_timings(options.timings)
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    if not options.into.is_dir():
        parser.error(f"--into is {options.into}; expected a folder that exists")
    if options.keep:
        options.keep.write_text("".join(json.dumps(timing) + "\n" for timing in everything))
    timings = [timing for timing in everything if timing["agrees"]]
    if not timings:
        print("There are no timings to fit, so no constants are written.")
        return 1 if everything else 0
    if len(headers := {f"sm_{timing['costs']}.h" for timing in timings}) > 1:
        sys.exit(f"error: the timings belong to {' and '.join(sorted(headers))}; expected those of one card")
    old = read_costs(FOLDER / headers.pop())
    if others := {kind for timing in timings for kind in old.keys() ^ timing["forward"]["work"].keys()}:
        sys.exit(f"error: the timings and gpu/costs/ differ in {', '.join(sorted(others))}; time them anew")

    new = fit(timings, old)
    print_picks(timings, old, new)
    print_constants(timings, old, new)
    print_errors(timings, old, new)
    write_header(timings, new, options)
    if wrong := len(everything) - len(timings):
        print(f"FAILED: candidates left out for wrong results: {wrong}. The planner can still pick them.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
