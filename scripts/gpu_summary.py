"""The GPU check's last lines: each workload beside its floor and the peer, and each stage's verdict."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

STEP_COLUMNS = ["floor", "÷ floor", "peer", "peer ÷ ours", "published"]
HEADER = ["workload", "type", "switch", "forward", "backward", *STEP_COLUMNS]
SWITCH = ("off", "on")
Figures = Mapping[str, Any]
Verdicts = Mapping[str, Sequence[Any]]  # each stage's verdict and seconds


def _latest(results: Path, stage: str) -> dict[tuple[str, str], Figures]:
    """By workload and switch, under default flags. A call that was cut short may end in part of a line."""
    paths = sorted(results.glob(f"{stage}-*.jsonl"))
    found = (json.loads(line) for path in paths for line in path.read_text().split("\n")[:-1])
    return {(own["name"], own["switch"]): own for own in found if own.get("setting", "default") == "default"}


def _speedup(beside: Figures) -> float:
    return float(beside["peer"]["step"] / beside["ours"]["step"])


def _row(name: str, switch: str, own: Figures, beside: Figures, published: Figures) -> list[str]:
    """`own` is the bench stage's, in ms, and `beside` the peer stage's, in seconds. Either may be empty."""
    cells = {"workload": name, "switch": switch}
    if beside:
        cells |= {key: f"{1e3 * beside['ours'][key]:.3f}" for key in ("forward", "backward")}
        cells["peer"] = f"{1e3 * beside['peer']['step']:.3f}"
        cells["peer ÷ ours"] = f"{_speedup(beside):.1f}" if beside["agrees"] else "DIFFERS"
    if own:
        cells |= {key: f"{own[key]:.3f}" for key in ("forward", "backward", "floor")}
        cells |= {"type": own["type"], "÷ floor": f"{(own['forward'] + own['backward']) / own['floor']:.1f}"}
    if published:
        cells["published"] = f"{published['forward'] + published['backward']:g}"
    return [cells.get(column, "-") for column in HEADER]


def _peer_lines(beside: Mapping[tuple[str, str], Figures]) -> list[str]:
    peer = list(beside.values())[-1]["peer"]
    kernels = " and ".join(peer["kernels"]) or "NOTHING"
    lines = [f"The peer is torch-harmonics {peer['version']}, with kernels on this device for {kernels}."]
    for switch in SWITCH:
        own = [figures for figures in beside.values() if figures["switch"] == switch and figures["agrees"]]
        if own:
            mean, least = statistics.geometric_mean(map(_speedup, own)), min(own, key=_speedup)
            lines.append(
                f"Switch {switch}, peer ÷ ours: geometric mean {mean:.1f} of {len(own)}, "
                f"least {_speedup(least):.1f} on {least['name']}."
            )
    return lines


def _workload_lines(results: Path, settings: Path) -> list[str]:
    own, beside = _latest(results, "bench"), _latest(results, "peer")
    published = json.loads(settings.read_text())["torch_harmonics_on_h100"]
    rows = [
        _row(
            name, switch, own.get((name, switch), {}), beside.get((name, switch), {}), published.get(name, {})
        )
        for name in dict.fromkeys(name for name, _ in own | beside)
        for switch in SWITCH
    ]
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(HEADER, *rows, strict=True)]
    return [
        *(
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in [HEADER, *rows]
        ),
        "In ms, under PyTorch's default flags. The last five columns are of a step: forward and backward.",
        "The switch is DISCOSPHERE_FUSED_KERNELS.",
        '"peer ÷ ours" is from the peer stage\'s own timings of both.',
        '"published" is torch-harmonics\' own H100 figure of June 2026, for context only.',
        *(_peer_lines(beside) if beside else []),
        "",
    ]


def summary(
    machine: str, stages: Sequence[str], now: Verdicts, earlier: Verdicts, results: Path, settings: Path
) -> str:
    lines = [machine, *_workload_lines(results, settings)]
    for name in stages:
        verdict, seconds = now.get(name) or earlier.get(name) or ("not run", 0)
        remark = "in an earlier call" if name in earlier and name not in now else ""
        lines.append(f"{name:<10} {verdict:<12} {f'{seconds} s' if seconds else '':>6}  {remark}".rstrip())
    return "\n".join(lines)
