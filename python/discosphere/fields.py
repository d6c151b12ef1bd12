"""Preparing real fields: filling their holes, and turning winds into smooth components."""

from typing import Any

import torch

from . import _native
from ._arguments import number
from ._docstrings import with_arguments
from ._grid_arguments import required_grid
from ._layer import GridLayer, after_loading_points
from ._masks import checked_mask
from ._warnings import warn_the_caller
from .quadrature import Grid

__all__ = ["FillS2", "from_cartesian", "to_cartesian"]


@with_arguments(
    grid="the field's Grid.",
    theta_cutoff="the radius of the disk, in radians. Take that of the convolution that follows.",
)
class FillS2(GridLayer):
    """Extends a field into its holes, so that a filter sees no cliff at their edge.

    Valid points stay. Any other gets the area-weighted mean of the valid points in its disk, or else 0.

    Shapes:
        input, output: (batch, channels, *grid.shape)
        mask: boolean, true at the valid points, and broadcasts to the input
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
        """Returns `x`, (batch, channels, *grid.shape), filled where the boolean `mask` is false.

        The mask broadcasts to `x`. Values under a false one are never read.
        """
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
        """The options, for printing."""
        return f"{self.grid}, theta_cutoff={self.theta_cutoff:g}"


def _check_components(**components: torch.Tensor) -> None:
    for name, component in components.items():
        if not isinstance(component, torch.Tensor | torch.fx.Proxy):
            raise TypeError(f"{name} is a {type(component).__name__}; expected a tensor. The grid comes last")


def to_cartesian(
    u: torch.Tensor, v: torch.Tensor, grid: Grid
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The components (x, y, z) of a wind on `grid`, with `u` to the east and `v` to the north.

    All five have the shape (..., *grid.shape), and one unit. Unlike u and v, the results are smooth across
    the poles. x points to 0°N 0°E, y to 0°N 90°E, and z to the north pole.
    """
    _check_components(u=u, v=v)
    grid = required_grid(grid)
    u = after_loading_points(u, grid._user_points, grid._wind_spec, "in")
    x, y, z = torch.ops.discosphere.to_cartesian(u, v, grid._wind_spec)
    return x, y, z


def from_cartesian(
    x: torch.Tensor, y: torch.Tensor, z: torch.Tensor, grid: Grid
) -> tuple[torch.Tensor, torch.Tensor]:
    """The eastward and northward components (u, v) of the vector `x`, `y`, `z` on `grid`.

    All five have the shape (..., *grid.shape). This is the inverse of `to_cartesian`, which describes the
    axes. The part of the vector that points up is dropped.
    """
    _check_components(x=x, y=y, z=z)
    grid = required_grid(grid)
    x = after_loading_points(x, grid._user_points, grid._wind_spec, "in")
    u, v = torch.ops.discosphere.from_cartesian(x, y, z, grid._wind_spec)
    return u, v
