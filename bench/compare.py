"""Runs the workloads through discosphere and torch-harmonics in one run, checks that they agree, and prints
times and memory. docs/performance.md describes the method."""

import argparse
import json
import re
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from chart import draw_chart
from remote import MIB, Figures, Remote, load_workloads, print_table, take_turns

TOLERANCE = 1e-4
GPU_TOLERANCE = 5e-3  # torch-harmonics' convolutions use TF32 by default
CONV_VARIANTS = ["auto", "direct", "spectral", "bfloat16", "one thread"]


def largest_difference(first: str, second: str) -> float:
    pairs = zip(torch.load(first), torch.load(second), strict=True)
    return float(
        torch.stack([(a - b).square().sum().sqrt() / b.square().sum().sqrt() for a, b in pairs]).max()
    )


def measure(workload: Figures, options: argparse.Namespace) -> Figures:
    with (
        tempfile.TemporaryDirectory() as folder,
        Remote("discosphere", workload, options.device) as ours,
        Remote("torch_harmonics", workload, options.device, options.peer_python) as peer,
    ):
        result: Figures = {"name": workload["name"], "ours": ours("about"), "peer": peer("about")}
        result["ours"] |= ours("start", results=f"{folder}/ours.pt")
        result["peer"] |= peer("start", results=f"{folder}/peer.pt")
        result["difference"] = largest_difference(f"{folder}/ours.pt", f"{folder}/peer.pt")
        sides = {"ours": partial(ours, "time"), "peer": partial(peer, "time")}
        for name, figures in take_turns(sides, options.rounds, seconds=10).items():
            result[name] |= figures
        if options.variants and "Conv" in workload["layer"]:
            variants = {variant: partial(ours, "time", variant=variant) for variant in CONV_VARIANTS}
            result |= take_turns(variants | {"floor": partial(ours, "floor")}, options.rounds, seconds=15)
    return result


def speedup(result: Figures, key: str) -> float:
    return float(result["peer"][key] / result["ours"][key])


def print_comparison(results: list[Figures]) -> None:
    def both(result: Figures, key: str, unit: float, digits: int = 0) -> str:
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
    for family, attention in (("convolution", False), ("attention", True)):
        members = [result for result in results if result["name"].startswith("attn") == attention]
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
    workloads = [workload for name, workload in load_workloads().items() if re.search(options.only, name)]
    if not workloads or options.rounds < 1:
        parser.error(
            f"expected --rounds of 1 or more, and --only to match one of {', '.join(load_workloads())}"
        )

    results = []
    for workload in workloads:
        results.append(measure(workload, options))
        print(f"{workload['name']}: a step is {speedup(results[-1], 'step'):.1f}× faster", file=sys.stderr)
    for name, side in (("discosphere", "ours"), ("torch-harmonics", "peer")):
        print("{} {version} ({build}), PyTorch {torch}, {threads} threads".format(name, **results[0][side]))
    print_comparison(results)
    if options.variants:
        print_variants(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.chart:
        draw_chart(results, options.device, options.chart)

    tolerance = TOLERANCE if options.device == "cpu" else GPU_TOLERANCE
    problems = [
        f"{r['name']}: results differ by {r['difference']:.1e}"
        for r in results
        if not r["difference"] <= tolerance
    ]
    if options.device == "cpu" and results[0]["peer"]["threads"] > 1:
        problems += [
            f"{r['name']}: torch-harmonics ran on one core" for r in results if r["peer"]["cores"] < 1.1
        ]
    print(*problems, sep="\n", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
