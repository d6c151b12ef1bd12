"""What a step costs when a third of the input is NaN."""

import argparse
from functools import partial

from remote import Remote, load_workloads, print_table, take_turns

NAMES = ("conv-1deg-wide", "conv-down", "fcn3-decoder", "wide-encoder-6deg", "attn-1deg-wide", "attn-heads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    rows = []
    with Remote("discosphere", parser.parse_args().device) as layer:
        for name in NAMES:
            layer("start", workload=load_workloads()[name])
            variants = {
                variant: partial(layer, "time", variant=variant) for variant in ("auto", "missing data")
            }
            clean, missing = (figures["step"] for figures in take_turns(variants, 3, seconds=4).values())
            rows.append([name, f"{1e3 * clean:.0f}", f"{missing / clean:.1f}"])
    print_table(["workload", "clean, ms", "missing ÷ clean"], rows)


if __name__ == "__main__":
    main()
