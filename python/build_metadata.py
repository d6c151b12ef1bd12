"""The wheel's version and requirements, for scikit-build-core."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    (own_version,) = re.findall(r"project\(discosphere VERSION (\S+)", Path("CMakeLists.txt").read_text())
    # LibTorch's C++ interface changes between releases, so the wheel works with this one alone.
    torch_release = version("torch").partition("+")[0]
    return {"version": own_version, "dependencies": [f"torch=={torch_release}"]}
