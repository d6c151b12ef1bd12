"""What vmap and jvp cost, beside a plain forward pass."""

import argparse
from functools import partial

from remote import Remote, load_workloads, print_table, take_turns

NAMES = (
    *("conv-1deg", "conv-1deg-wide", "conv-down", "conv-up", "conv-depthwise", "fcn3-decoder"),
    *("attn-1deg", "attn-1deg-wide", "attn-heads", "attn-down", "attn-up", "attn-global-4deg"),
    *("resample-up", "pool-2d"),
)
RATIOS = {"vmap": "batch", "ensemble": "batch", "jvp": "forward", "jvp of all": "forward"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("workloads", nargs="*", default=NAMES)
    arguments = parser.parse_args()
    workloads = load_workloads("cuda")
    coarse = {"num_heads": 4, "in_shape": [45, 90], "out_shape": [45, 90]}
    workloads["attn-global-4deg"] = workloads["attn-global"] | {"args": {"in_channels": 64, **coarse}}
    rows = []
    with Remote("discosphere", arguments.device) as layer:
        for name in arguments.workloads:
            layer("start", workload=workloads[name])
            calls = {call: partial(layer, "transform", name=call) for call in ("forward", "batch", *RATIOS)}
            times = {call: figures["seconds"] for call, figures in take_turns(calls, 15, seconds=4).items()}
            ratios = (f"{times[call] / times[plain]:.2f}" for call, plain in RATIOS.items())
            rows.append([name, f"{1e3 * times['forward']:.0f}", *ratios])
    print_table(["workload", "forward, ms", *(f"{call} ÷ {plain}" for call, plain in RATIOS.items())], rows)


if __name__ == "__main__":
    main()
