"""Runs the workloads through discosphere and torch-harmonics in one run, checks that they agree, and prints
times and memory. docs/performance.md describes the method."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from chart import draw_chart
from peer import (
    GPU_PATIENCE,
    describe,
    import_status,
    largest_difference,
    matching,
    shared_workloads,
    tolerance_of,
)
from remote import MIB, Figures, Remote, WorkerError, print_table, take_turns

CONV_VARIANTS = ["auto", "direct", "spectral", "bfloat16", "one thread"]
ATTENTION_VARIANTS = ["auto", "one thread"]


def measure(
    workload: Figures, ours: Remote, peer: Remote, about: Figures, options: argparse.Namespace
) -> Figures:
    result = {"name": workload["name"], "layer": workload["layer"]}
    with tempfile.TemporaryDirectory() as folder:
        result["ours"] = about["ours"] | ours("start", workload=workload, results=f"{folder}/ours.pt")
        result["peer"] = about["peer"] | peer("start", workload=workload, results=f"{folder}/peer.pt")
        result["difference"] = largest_difference(f"{folder}/ours.pt", f"{folder}/peer.pt")
    result["tolerance"] = tolerance_of(workload, on_gpu=options.device != "cpu")
    seconds = 10 if options.device == "cpu" else 0.5
    sides = {"ours": partial(ours, "time"), "peer": partial(peer, "time")}
    for name, figures in take_turns(sides, options.rounds, seconds).items():
        result[name] |= figures
    if options.variants and "type" not in workload and "Resample" not in workload["layer"]:
        is_conv = "Conv" in workload["layer"]
        names = CONV_VARIANTS if is_conv else ATTENTION_VARIANTS
        variants = {variant: partial(ours, "time", variant=variant) for variant in names}
        floor = {"floor": partial(ours, "floor")} if is_conv else {}
        result |= take_turns(variants | floor, options.rounds, (1.5 if is_conv else 0.5) * seconds)
    ours("release")
    peer("release")
    return result


def measure_each(
    workloads: list[Figures], options: argparse.Namespace, problems: list[str]
) -> Iterator[Figures]:
    """A CPU's memory figures need new processes for each workload; a GPU gets them only after a failure."""
    pending = workloads[::-1]
    on_gpu = options.device != "cpu"
    patience = GPU_PATIENCE if on_gpu else None
    while pending:
        with (
            Remote("discosphere", options.device, patience=patience) as ours,
            Remote("torch_harmonics", options.device, options.peer_python, patience) as peer,
        ):
            about = {"ours": ours("about"), "peer": peer("about")}
            if len(pending) == len(workloads):
                print(describe("discosphere", about["ours"], options.device))
                print(describe("torch-harmonics", about["peer"], options.device), flush=True)
            while pending:
                workload = pending.pop()
                if (
                    on_gpu
                    and "Neighborhood" in workload["layer"]
                    and "attention" not in about["peer"]["kernels"]
                ):
                    print(f"{workload['name']}: left out, since the peer's plain code would take hours")
                    continue
                try:
                    yield measure(workload, ours, peer, about, options)
                except WorkerError as error:
                    print(f"{workload['name']}: no figure, because {error}", flush=True)
                    # The largest workloads may be too much for the peer on any card.
                    if error.library == "discosphere" or not on_gpu:
                        problems.append(f"{workload['name']}: {error}")
                    break
                if not on_gpu:
                    break


def speedup(result: Figures, key: str) -> float:
    return float(result["peer"][key] / result["ours"][key])


def print_comparison(results: list[Figures]) -> None:
    def both(result: Figures, key: str, unit: float, digits: int = 0) -> str:
        digits = 2 if 0 < result["ours"][key] < unit and key in ("forward", "backward") else digits
        return f"{result['ours'][key] / unit:.{digits}f} / {result['peer'][key] / unit:.{digits}f}"

    def start(figures: Figures) -> float:
        return float(figures["set_up"] + figures["first_step"])

    print("\nEach pair is discosphere / torch-harmonics.")
    print_table(
        ["workload", "forward, ms", "×", "backward, ms", "×", "step ×", "difference"],
        [
            [
                result["name"],
                both(result, "forward", 1e-3),
                f"{speedup(result, 'forward'):.1f}",
                both(result, "backward", 1e-3),
                f"{speedup(result, 'backward'):.1f}",
                f"{speedup(result, 'step'):.1f}",
                f"{result['difference']:.0e}",
            ]
            for result in results
        ],
    )
    print_table(
        [
            "workload",
            "set-up, ms",
            "with first step ×",
            "step, MiB",
            "in + out, MiB",
            "tables, MiB",
            "cores busy",
        ],
        [
            [
                result["name"],
                both(result, "set_up", 1e-3),
                f"{start(result['peer']) / start(result['ours']):.1f}",
                both(result, "memory", MIB),
                f"{result['ours']['fields'] / MIB:.0f}",
                both(result, "tables", MIB),
                both(result, "cores", 1, 1),
            ]
            for result in results
        ],
    )
    print()
    for family, mark in (("convolution", "Conv"), ("attention", "NeighborhoodAttention")):
        members = [result for result in results if mark in result["layer"]]
        for key in ("forward", "step") if members else ():
            ratios = [speedup(result, key) for result in members]
            mean = statistics.geometric_mean(ratios)
            print(f"{family}, {key}: geometric mean {mean:.1f}×, least {min(ratios):.2f}×")


def print_variants(results: list[Figures]) -> None:
    def row(result: Figures) -> list[str]:
        floor = result["floor"]
        auto, direct, spectral, bfloat16, one_thread = (result[variant]["step"] for variant in CONV_VARIANTS)
        times = [f"{1e3 * seconds:.0f}" for seconds in (auto, direct, spectral)]
        ratios = [auto / min(direct, spectral), bfloat16 / auto, one_thread / auto, auto / floor["floor"]]
        planar = f"{auto / floor['planar']:.2f}" if "planar" in floor else ""
        return [result["name"], *times, *(f"{ratio:.2f}" for ratio in ratios), planar]

    print("\nA step of discosphere's convolutions.")
    print_table(
        ["workload", "auto, ms", "direct", "spectral", "auto ÷ better", "bfloat16 ÷ auto", "1 thread ÷ all"]
        + ["auto ÷ floor", "auto ÷ planar forward"],
        [row(result) for result in results if "floor" in result],
    )
    print("\nA step of its attention.")
    print_table(
        ["workload", "1 thread ÷ all"],
        [
            [result["name"], f"{result['one thread']['step'] / result['auto']['step']:.2f}"]
            for result in results
            if "one thread" in result and "floor" not in result
        ],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads whose names match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--variants", action="store_true", help="also forced paths, bfloat16, one thread, floors"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has torch-harmonics")
    parser.add_argument("--chart", type=Path, metavar="FILE.png")
    parser.add_argument("--json", type=Path, metavar="FILE.json", help="keep all figures")
    options = parser.parse_args()
    known = shared_workloads(options.device)
    workloads = matching(known, options.only, parser)
    if not workloads or options.rounds < 1:
        parser.error(f"expected --rounds of 1 or more, and --only to match one of {', '.join(known)}")
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error(f"--device is {options.device}, but PyTorch finds no GPU; use --device cpu")
    if status := import_status(options.peer_python):
        return status

    results: list[Figures] = []
    problems: list[str] = []
    for result in measure_each(workloads, options, problems):
        results.append(result)
        print(f"{result['name']}: a step is {speedup(result, 'step'):.1f}× faster", file=sys.stderr)
        if options.json:  # each time, in case the run is cut short
            options.json.write_text(json.dumps(results, indent=1))
    if not results:
        print("No workload gave a figure.")
        return 1
    print_comparison(results)
    if options.variants:
        print_variants(results)
    if options.chart:
        draw_chart(results, options.device, options.chart)

    problems += [
        f"{r['name']}: results differ by {r['difference']:.1e}"
        for r in results
        if not r["difference"] <= r["tolerance"]
    ]
    if options.device == "cpu" and results[0]["peer"]["threads"] > 1:
        problems += [
            f"{r['name']}: torch-harmonics ran on one core" for r in results if r["peer"]["cores"] < 1.1
        ]
    print(*problems, sep="\n", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WorkerError as error:
        sys.exit(str(error))
