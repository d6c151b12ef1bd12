"""Lists a layer's arguments in its docstring, so that one which several layers take is explained once."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)
_ENTRY = textwrap.TextWrapper(100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)

_GRID = 'a Grid, or the name of a regular one: "equiangular", "legendre-gauss", "lobatto" and others in Grid.'
# What the arguments mean for each class and its subclasses.
_meanings: dict[type, dict[str, str]] = {
    object: {
        "in_channels": "the number of channels of the input.",
        "out_channels": "the number of channels of the output.",
        "in_shape": "the input grid's shape: (nlat, nlon), or `grid_in.shape` for a Grid.",
        "out_shape": "the output grid's shape: (nlat, nlon), or `grid_out.shape` for a Grid.",
        "grid": f"where the points lie: {_GRID}",
        "grid_in": f"where the input's points lie: {_GRID}",
        "grid_out": "the same for the output.",
        "optimized_kernel": "accepted as in torch-harmonics, and changes nothing.",
        "convention": 'the release whose numbers and defaults to reproduce, from "torch-harmonics-0.7.4" to '
        '"torch-harmonics-0.9.3". None means the latter.',
        "memory_format": "the output's layout in memory: torch.channels_last, torch.contiguous_format, or "
        "torch.preserve_format for that of the input.",
    }
}


def with_arguments(**meanings: str) -> Callable[[_Class], _Class]:
    """Ends a class's docstring with its constructor's arguments. Subclasses inherit these meanings."""

    def decorate(cls: _Class) -> _Class:
        _meanings[cls] = meanings
        known = {name: text for base in cls.__mro__[::-1] for name, text in _meanings.get(base, {}).items()}
        entries = [
            _ENTRY.fill(f"{name}: {known[name]}")
            for name in inspect.signature(cls).parameters
            if name in known
        ]
        if cls.__doc__:  # private bases have none, and under `python -OO` no class has
            cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__), "", "Args:", *entries])
        return cls

    return decorate
