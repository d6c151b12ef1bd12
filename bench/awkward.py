"""What a step costs on awkward inputs, beside the same step on their ordinary neighbours."""

import argparse
from functools import partial

from remote import Figures, Remote, load_workloads, print_table, take_turns

Side = tuple[Figures, str]  # a workload, and a variant of it


def conv(nlon_in: int = 360, nlon_out: int | None = None, nlat: int = 181, cutoff: float = 0.1) -> Figures:
    shapes = {"in_shape": [nlat, nlon_in], "out_shape": [nlat, nlon_out or nlon_in], "theta_cutoff": cutoff}
    args = {"in_channels": 16, "out_channels": 16, "kernel_shape": [3, 3], "basis_type": "morlet"}
    return {"layer": "DiscreteContinuousConvS2", "batch": 1, "args": args | shapes}


def global_attention(drop_rate: float) -> Figures:
    args = {"in_channels": 64, "num_heads": 4, "in_shape": [45, 90], "out_shape": [45, 90]}
    return {"layer": "AttentionS2", "batch": 1, "args": args | {"drop_rate": drop_rate}}


def contests() -> dict[str, tuple[Side, Side]]:
    def workloads(awkward: Figures, ordinary: Figures) -> tuple[Side, Side]:
        return (awkward, "auto"), (ordinary, "auto")

    def variant(name: str, workload: Figures) -> tuple[Side, Side]:
        return (workload, name), (workload, "auto")

    known = load_workloads()
    return {
        "contiguous ÷ channels-last": variant("contiguous", conv()),
        **{
            f"the same for {name}": variant("contiguous", known[name])
            for name in ("conv-1deg-wide", "conv-down", "conv-depthwise", "fcn3-decoder")
        },
        "359 longitudes ÷ 360": workloads(conv(359), conv()),
        "1,439 ÷ 1,440": workloads(conv(1439), conv(1440)),
        "65,521 ÷ 65,536, on 5 rings": workloads(conv(65521, nlat=5), conv(65536, nlat=5)),
        "360 → 359 ÷ 360 → 360": workloads(conv(360, 359), conv()),
        "subnormal input ÷ normal": variant("subnormal", conv()),
        "global attention, dropout ÷ none": workloads(global_attention(0.1), global_attention(0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    rows = []
    with Remote("discosphere", device) as first, Remote("discosphere", device) as second:
        for title, sides in contests().items():
            turns = {}
            for name, remote, (workload, variant) in zip(
                ("awkward", "ordinary"), (first, second), sides, strict=True
            ):
                remote("start", workload=workload)
                turns[name] = partial(remote, "time", variant=variant)
            awkward, ordinary = (figures["step"] for figures in take_turns(turns, 5, seconds=3).values())
            rows.append([title, f"{1e3 * ordinary:.0f}", f"{awkward / ordinary:.2f}"])
    print_table(["input", "ordinary step, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
