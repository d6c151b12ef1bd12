"""Loads the compiled library, or says why it cannot be."""

import json
from pathlib import Path
from typing import Any

import torch
import torch.compiler.config
from torch._subclasses import FakeTensorMode

_REBUILD = (
    "To build discosphere against the PyTorch that you have, run in its source folder:\n"
    "  pip install scikit-build-core cmake ninja\n"
    "  pip install --no-build-isolation --no-deps --force-reinstall ."
)

try:
    _build = json.loads(Path(__file__).with_name("build.json").read_text())
except FileNotFoundError:
    raise ImportError(
        f"{Path(__file__).parent} holds discosphere's source, not a build. {_REBUILD}"
    ) from None

VERSION: str = _build["version"]
BUILT_WITH_TORCH: str = _build["torch"]

_needed = BUILT_WITH_TORCH.partition("+")[0]
if torch.__version__.partition("+")[0] != _needed:
    raise ImportError(
        f"discosphere was built against PyTorch {BUILT_WITH_TORCH}, and this is PyTorch {torch.__version__}. "
        f"Run `pip install torch=={_needed}`, or keep this PyTorch. {_REBUILD}"
    )

try:
    from . import _native  # noqa: F401  (loading it registers the operators)
except ImportError as error:
    raise ImportError(
        f"discosphere was built against PyTorch {BUILT_WITH_TORCH}, and does not load with this build of it, "
        f"{torch.__version__}: {error}. {_REBUILD}"
    ) from error

# torch.compile finds a backward graph on disk by its forward graph alone, and would keep an older release's.
torch.compiler.config.cache_key_tag += f"discosphere-{VERSION}"


def _without_table(mode: FakeTensorMode, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Tracing demands one device for all tensors. A stored table stays on the CPU, and decides no shape."""
    return mode.__torch_dispatch__(operator, types, (*args[:4], None, *args[5:]), kwargs)


for _operator in ("discosphere::disco_conv", "discosphere::disco_conv_backward"):
    torch.library.register_torch_dispatch(_operator, FakeTensorMode, _without_table)


def cuda_kernels_is_available() -> bool:
    """Whether this build holds CUDA kernels. `torch.cuda.is_available()` says whether there is a GPU."""
    return torch._C._dispatch_has_kernel_for_dispatch_key("discosphere::disco_conv", "CUDA")


def optimized_kernels_is_available() -> bool:
    """Always true: there is no slow path to fall back on."""
    return True
