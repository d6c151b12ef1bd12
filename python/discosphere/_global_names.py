"""The global names that refer to torch-harmonics' classes: in its own modules, and in the user's."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ._warnings import warn_the_caller


def _global_names(inside: bool) -> Iterator[tuple[ModuleType, str, Any]]:
    """Those of torch-harmonics' modules, or those of all others."""
    for title, module in list(sys.modules.items()):
        # Lazy modules import themselves when they are asked for anything.
        if type(module) is ModuleType and (title.partition(".")[0] == "torch_harmonics") == inside:
            yield from ((module, name, value) for name, value in list(vars(module).items()))


def rebind(pairs: list[tuple[Any, Any]]) -> None:
    """For each (old, new), every name of `old` inside torch-harmonics now means `new`."""
    successors = {id(old): new for old, new in pairs}
    for module, name, value in _global_names(inside=True):
        if id(value) in successors:
            setattr(module, name, successors[id(value)])


def warn_of_earlier_names(originals: list[type]) -> None:
    names = dict.fromkeys(
        f"{module.__name__}.{name}"
        for module, name, value in _global_names(inside=False)
        if issubclass(type(value), type) and any(base in originals for base in value.__mro__)
    )
    if names:
        warn_the_caller(
            "these were imported or defined before discosphere.patch(), and still build torch-harmonics' "
            f"layers: {', '.join(names)}. Patch earlier, or run `python -m discosphere run SCRIPT`"
        )
