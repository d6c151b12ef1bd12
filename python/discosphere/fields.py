"""Preparing real fields: filling their holes, and turning winds into smooth components."""

from typing import Any

import torch

from . import _native
from ._arguments import number
from ._grid_arguments import required_grid
from ._layer import GridLayer, after_loading_points
from ._masks import checked_mask
from ._warnings import warn_the_caller
from .quadrature import Grid

__all__ = ["FillS2", "from_cartesian", "to_cartesian"]


class FillS2(GridLayer):
    """Extends a field into its holes, so that a filter sees no cliff at their edge.

    Takes (batch, channels, *grid.shape) and a boolean mask that broadcasts to it. Where that is true, a point
    stays. Any other gets the area-weighted mean of the valid points within `theta_cutoff`, or else 0.
    """

    _plan: _native.FillPlan
    _fixed = (*GridLayer._fixed, "grid", "theta_cutoff")

    def __init__(
        self, grid: Grid, theta_cutoff: float, *, memory_format: torch.memory_format = torch.channels_last
    ) -> None:
        grid = required_grid(grid)
        super().__init__(grid.shape, grid.shape, grid, grid, memory_format)
        self.grid = grid
        self.theta_cutoff = number("theta_cutoff", theta_cutoff)
        self._set_plan(_native.fill_plan(grid._native, self.theta_cutoff))
        warn_the_caller(_native.cutoff_warning(self.theta_cutoff))

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if mask is None:
            raise TypeError("mask is None; FillS2 needs one that is true at the valid points: x.isfinite()")
        return self._laid_out(self._fill(x, checked_mask(mask)), x)

    def _fill(self, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        output: torch.Tensor = torch.ops.discosphere.fill(self._after_loading_points(x), mask, self._spec)
        return output

    def _set_plan(self, plan: Any) -> None:
        super()._set_plan(plan)
        self._out_points = None  # the spec has one grid
        self._build_table(plan)

    def _build_table(self, plan: _native.FillPlan) -> None:
        plan.prepare()

    def extra_repr(self) -> str:
        return f"{self.grid}, theta_cutoff={self.theta_cutoff:g}"


def _check_components(**components: torch.Tensor) -> None:
    for name, component in components.items():
        if not isinstance(component, torch.Tensor | torch.fx.Proxy):
            raise TypeError(f"{name} is a {type(component).__name__}; expected a tensor. The grid comes last")


def to_cartesian(
    u: torch.Tensor, v: torch.Tensor, grid: Grid
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """(x, y, z) of the wind with `u` to the east and `v` to the north. Each is (..., *grid.shape).

    Unlike u and v, these are smooth across the poles. x points to 0°N 0°E, and z to the north pole.
    """
    _check_components(u=u, v=v)
    grid = required_grid(grid)
    u = after_loading_points(u, grid._user_points, grid._wind_spec, "in")
    x, y, z = torch.ops.discosphere.to_cartesian(u, v, grid._wind_spec)
    return x, y, z


def from_cartesian(
    x: torch.Tensor, y: torch.Tensor, z: torch.Tensor, grid: Grid
) -> tuple[torch.Tensor, torch.Tensor]:
    """(u, v): the inverse of `to_cartesian`. The part of the vector that points up is dropped."""
    _check_components(x=x, y=y, z=z)
    grid = required_grid(grid)
    x = after_loading_points(x, grid._user_points, grid._wind_spec, "in")
    u, v = torch.ops.discosphere.from_cartesian(x, y, z, grid._wind_spec)
    return u, v
