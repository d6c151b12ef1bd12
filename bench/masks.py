"""What a mask adds to a training step, on a field with NaN over land."""

import argparse
from functools import partial

from remote import Remote, load_workloads, print_table, take_turns

NAMES = ("conv-1deg-wide", "conv-depthwise", "attn-1deg-wide")
VARIANTS = ("auto", "mask", "mask by channel")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("land", help="a .npy file of 180 x 360 booleans that are true on land")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    rows = []
    with Remote("discosphere", options.device) as layer:
        for name in NAMES:
            layer("start", workload=load_workloads()[name])
            layer("add_masks", land=options.land)
            wanted = VARIANTS[: 2 if name.startswith("attn") else 3]
            figures = take_turns({key: partial(layer, "time", variant=key) for key in wanted}, 5, seconds=10)
            plain, *masked = (own["step"] for own in figures.values())
            rows.append([name, f"{1e3 * plain:.1f}", *(f"{step / plain:.2f}" for step in masked), ""][:4])
    print_table(["workload", "no mask, ms", "one mask ÷ none", "a mask per channel ÷ none"], rows)


if __name__ == "__main__":
    main()
