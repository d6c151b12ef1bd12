"""Lets a constructor also take its grids first, in place of shapes, as torch-harmonics 1.0's do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ._grid_arguments import as_our_grid, is_grid
from .quadrature import Grid

# For each argument that takes a grid, those that take its shape, its nlat and its nlon.
_SIZES = {
    "grid_in": ("in_shape", "nlat_in", "nlon_in"),
    "grid_out": ("out_shape", "nlat_out", "nlon_out"),
    "grid": ("img_shape", "nlat", "nlon"),
}
_ALL_SIZES = {name for names in _SIZES.values() for name in names}

_Constructor = Callable[..., None]


def _is_grid_first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if args:
        return is_grid(args[0])
    return is_grid(kwargs.get("grid_in", kwargs.get("grid"))) and kwargs.keys().isdisjoint(_ALL_SIZES)


def grid_first(
    spacing_of: Callable[[Grid, Grid], Grid] | None = None,
) -> Callable[[_Constructor], _Constructor]:
    """The other arguments keep their order. `spacing_of` picks the grid that gives the default cutoff."""

    def decorate(constructor: _Constructor) -> _Constructor:
        parameters = inspect.signature(constructor).parameters
        names = [name for name in _SIZES if name in parameters]
        grids = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        others = [value for name, value in parameters.items() if name not in ("self", *names, *_ALL_SIZES)]
        signature = inspect.Signature(grids + others)

        @functools.wraps(constructor)
        def either_form(self: Any, *args: Any, **kwargs: Any) -> None:
            if not _is_grid_first(args, kwargs):
                return constructor(self, *args, **kwargs)

            given = dict(signature.bind(*args, **kwargs).arguments)
            for name in names:
                grid = given[name] = as_our_grid(given[name])
                if not isinstance(grid, Grid):
                    raise TypeError(f"{name} is {grid!r}; expected a Grid, as the other one is")
                sizes = zip(_SIZES[name], (grid.shape, grid.nlat, grid.nlon), strict=True)
                given |= {size: value for size, value in sizes if size in parameters}
            if spacing_of is not None and given.get("theta_cutoff") is None:
                given["theta_cutoff"] = spacing_of(given["grid_in"], given["grid_out"]).node_spacing
            return constructor(self, **given)

        return either_form

    return decorate
