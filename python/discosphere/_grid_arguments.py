"""Turns what a layer is given for a grid, such as a name and a shape, into a Grid."""

import math
from typing import Any

from ._arguments import Integers, array, integers, text
from .quadrature import Grid, _named_native


def is_grid(value: Any) -> bool:
    """Ours, or one with the attributes of torch-harmonics 1.0's."""
    return isinstance(value, Grid) or all(
        hasattr(value, name) for name in ("quad_weights", "coords", "shape")
    )


def as_our_grid(value: Any) -> Any:
    """Another library's grid as ours, regular or HEALPix if its points are. Anything else stays as it is."""
    if isinstance(value, Grid) or not is_grid(value):
        return value
    shape = integers("the grid's shape", value.shape)
    coords, areas = (
        array("the grid's coords", value.coords),
        array("the grid's quad_weights", value.quad_weights),
    )
    if coords.shape[-1:] != (2,) or not coords.numel() == 2 * areas.numel() == 2 * math.prod(shape):
        raise ValueError(
            f"the grid has shape {tuple(shape)}, coords of shape {tuple(coords.shape)} "
            f"and quad_weights of shape {tuple(areas.shape)}; "
            "expected a colatitude, a longitude and an area for each point"
        )
    points = Grid.from_points(*(numbers.reshape(shape) for numbers in (*coords.unbind(-1), areas)))
    return Grid._from_native(points._native.recognized())


def required_grid(value: Any) -> Grid:
    if not isinstance(grid := as_our_grid(value), Grid):
        raise TypeError(f'grid is {grid!r}; expected a Grid, such as Grid("equiangular", nlat, nlon)')
    return grid


def shape_on(grid: str | Grid, nlat: int, nlon: int) -> tuple[int, ...]:
    """For a layer that takes these two numbers in place of a shape."""
    return grid.shape if isinstance(grid, Grid) and (grid.nlat, grid.nlon) == (nlat, nlon) else (nlat, nlon)


def layer_grid(side: str, grid: str | Grid, shape: Integers) -> Grid:
    """From a layer's `grid_in` and `in_shape`, `grid_out` and `out_shape`, or `grid` and `img_shape`."""
    grid_name, shape_name = (f"grid_{side}", f"{side}_shape") if side else ("grid", "img_shape")
    if is_grid(shape):
        raise TypeError(f"{shape_name} is {shape}; expected a shape. Grids go first, before the channels")
    sizes = tuple(integers(shape_name, shape))
    if not isinstance(grid, Grid):
        if len(sizes) != 2:
            raise ValueError(
                f"{shape_name} is {shape!r}; expected (nlat, nlon), or a flat Grid as {grid_name}"
            )
        return Grid._from_native(_named_native(text(grid_name, grid), *sizes))
    if grid.shape != sizes:
        raise ValueError(
            f"{grid_name} is {grid} and the shape given for it is {sizes}; expected {grid.shape}"
        )
    return grid
