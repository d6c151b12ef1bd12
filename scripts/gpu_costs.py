"""Reads and writes the headers in gpu/costs/, which hold a card's picoseconds for each kind of work."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "gpu" / "costs"
COLUMNS = 110


def read_costs(path: Path) -> dict[str, float]:
    _, _, costs = path.read_text().partition(".picoseconds{")
    return {kind: float(value) for kind, value in re.findall(r"\.(\w+) = ([^,]+),", costs)}


def header_text(architecture: int, costs: Mapping[str, float], remarks: Sequence[str]) -> str:
    """Each remark is a paragraph of the first comment."""
    comment = [f"// {line}" for remark in remarks for line in textwrap.wrap(remark, COLUMNS - 3)]
    lines = [
        *comment,
        "#pragma once",
        "",
        "#include <discosphere/gpu/costs.h>",
        "",
        "namespace discosphere::detail::gpu {",
        "",
        f"inline constexpr Costs kSm{architecture}{{",
        f"    .architecture = {architecture},",
        "    .picoseconds{",
        *(f"        .{kind} = {value:.3g}," for kind, value in costs.items()),
        "    },",
        "};",
        "",
        "}  // namespace discosphere::detail::gpu",
    ]
    return "\n".join(lines) + "\n"
