"""Lets a constructor also take its grids first, in place of shapes, as torch-harmonics 1.0's do.

A call that fits neither form is told of both.
"""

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


def _required(signature: inspect.Signature) -> list[str]:
    return [name for name, parameter in signature.parameters.items() if parameter.default is parameter.empty]


def _check_order(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The layers take their sizes in different orders, so a shape or a grid easily lands on a count."""
    given = dict(zip(signature.parameters, args, strict=False)) | kwargs
    for name in _required(signature):
        value = given.get(name)
        is_count = signature.parameters[name].annotation is int
        if is_count and (isinstance(value, tuple | list | str) or is_grid(value)):
            raise TypeError(f"{name} is {value!r}; expected an integer")


def _remedy(layer: object, with_sizes: inspect.Signature, with_grids: inspect.Signature) -> str:
    # A user's subclass may have arguments of its own.
    name = next(cls.__name__ for cls in type(layer).__mro__ if cls.__module__.startswith(f"{__package__}."))
    first, second = (f"{name}({', '.join(_required(form))}, ...)" for form in (with_sizes, with_grids))
    return f"Call {first}, or with Grid objects {second}"


def grid_first(
    spacing_of: Callable[[Grid, Grid], Grid] | None = None,
) -> Callable[[_Constructor], _Constructor]:
    """The other arguments keep their order. `spacing_of` picks the grid that gives the default cutoff."""

    def decorate(constructor: _Constructor) -> _Constructor:
        _self, *listed = inspect.signature(constructor).parameters.values()
        with_sizes = inspect.Signature(listed)
        parameters = with_sizes.parameters
        names = [name for name in _SIZES if name in parameters]
        grids = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        others = [value for value in listed if value.name not in (*names, *_ALL_SIZES)]
        with_grids = inspect.Signature(grids + others)

        @functools.wraps(constructor)
        def either_form(self: Any, *args: Any, **kwargs: Any) -> None:
            signature = with_grids if _is_grid_first(args, kwargs) else with_sizes
            try:
                _check_order(signature, args, kwargs)
                given = dict(signature.bind(*args, **kwargs).arguments)
            except TypeError as error:
                raise TypeError(f"{error}. {_remedy(self, with_sizes, with_grids)}") from None
            if signature is with_sizes:
                return constructor(self, **given)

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
