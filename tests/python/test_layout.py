"""The rules of docs/architecture.md for includes."""

import re

from support import ROOT

LEVELS = [
    ["runtime"],
    ["basis"],
    ["runtime/cuda"],
    ["disco", "attention", "resample"],
    ["checkpoint"],
    ["distributed"],
]
LEVEL_OF = {part: level for level, parts in enumerate(LEVELS) for part in parts}


def part_of(path):
    return "runtime/cuda" if path.startswith("runtime/cuda/") else path.partition("/")[0]


def test_includes_flow_one_way():
    files = {path for part in LEVEL_OF for path in (ROOT / part).rglob("*.*")}
    edges = {
        (part_of(str(path.relative_to(ROOT))), part_of(included))
        for path in files
        for included in re.findall(r"#include <discosphere/(.*)>", path.read_text())
    }
    assert ("disco", "basis") in edges
    assert [(user, used) for user, used in edges if user != used and LEVEL_OF[used] >= LEVEL_OF[user]] == []
