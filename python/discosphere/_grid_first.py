"""Lets a constructor also take its two grids first, in place of shapes, as torch-harmonics 1.0's do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .quadrature import Grid, _is_grid, _own_grid

_GRIDS = ("grid_in", "grid_out")
_SIZES = ("in_shape", "out_shape", "nlat_in", "nlon_in", "nlat_out", "nlon_out")

_Constructor = Callable[..., None]


def _is_grid_first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if args:
        return _is_grid(args[0])
    return _is_grid(kwargs.get("grid_in")) and kwargs.keys().isdisjoint(_SIZES)


def grid_first(
    spacing_of: Callable[[Grid, Grid], Grid] | None = None,
) -> Callable[[_Constructor], _Constructor]:
    """The other arguments keep their order. `spacing_of` picks the grid that gives the default cutoff."""

    def decorate(constructor: _Constructor) -> _Constructor:
        parameters = inspect.signature(constructor).parameters
        grids = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in _GRIDS]
        others = [value for name, value in parameters.items() if name not in ("self", *_GRIDS, *_SIZES)]
        signature = inspect.Signature(grids + others)

        @functools.wraps(constructor)
        def either_form(self: Any, *args: Any, **kwargs: Any) -> None:
            if not _is_grid_first(args, kwargs):
                return constructor(self, *args, **kwargs)

            given = dict(signature.bind(*args, **kwargs).arguments)
            for side in ("in", "out"):
                grid = given[f"grid_{side}"] = _own_grid(given[f"grid_{side}"])
                if not isinstance(grid, Grid):
                    raise TypeError(f"grid_{side} is {grid!r}; expected a Grid, as the other one is")
                sizes = {f"{side}_shape": grid.shape, f"nlat_{side}": grid.nlat, f"nlon_{side}": grid.nlon}
                given |= {name: size for name, size in sizes.items() if name in parameters}
            if spacing_of is not None and given.get("theta_cutoff") is None:
                given["theta_cutoff"] = spacing_of(given["grid_in"], given["grid_out"]).node_spacing
            return constructor(self, **given)

        return either_form

    return decorate
