"""Changing resolution: interpolation between any two grids, and average pooling weighted by area."""

from typing import ClassVar

import torch

from . import _native
from ._arguments import Integers, integer, integers, text
from ._docstrings import with_arguments
from ._grid_arguments import as_our_grid, required_grid, shape_on
from ._grid_first import grid_first
from ._layer import GridLayer, Layer
from ._masks import checked_mask
from .quadrature import Grid

__all__ = ["AvgPool1dS2", "AvgPool2dS2", "AvgPool3dS2", "ResampleS2"]


@with_arguments(
    nlat_in="the number of the input's rings; `grid_in.nlat` for a Grid.",
    nlon_in="the number of the input's longitudes; `grid_in.nlon` for a Grid.",
    nlat_out="the number of the output's rings.",
    nlon_out="the number of the output's longitudes.",
    mode='"bilinear"; "bilinear-spherical" for values that are angles in radians; or "conservative", which'
    " averages over cells, keeps the integral, and needs rings on both grids.",
)
class ResampleS2(GridLayer):
    """Interpolates a field from a grid with rings to any grid. It has no parameters.

    Also built grid first, as (grid_in, grid_out, mode).

    Shapes:
        input: (..., nlat_in, nlon_in), or (..., *grid_in.shape) for a Grid
        output: (..., nlat_out, nlon_out), or (..., *grid_out.shape) for a Grid
    """

    _fixed = (*GridLayer._fixed, "mode")
    _their_tables = ("lat_idx", "lat_weights", "lon_idx_", "lon_weights")

    @grid_first()
    def __init__(
        self,
        nlat_in: int,
        nlon_in: int,
        nlat_out: int,
        nlon_out: int,
        grid_in: str | Grid = "equiangular",
        grid_out: str | Grid = "equiangular",
        mode: str = "bilinear",
        *,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        grid_in, grid_out = as_our_grid(grid_in), as_our_grid(grid_out)
        in_shape = shape_on(grid_in, integer("nlat_in", nlat_in), integer("nlon_in", nlon_in))
        out_shape = shape_on(grid_out, integer("nlat_out", nlat_out), integer("nlon_out", nlon_out))
        super().__init__(in_shape, out_shape, grid_in, grid_out, memory_format)
        self.mode = text("mode", mode)
        self._set_plan(_native.interpolation_plan(self._in._native, self._out._native, self.mode))

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """From `x`, (..., the input grid's shape), to (..., the output grid's shape).

        The boolean `mask` broadcasts to `x`. With it, an output is the weighted mean of the points where it
        is true, or 0 if there are none.
        """
        return self._laid_out(self._interpolate(checked_mask(mask), x), x)

    def _interpolate(self, mask: torch.Tensor | None, x: torch.Tensor) -> torch.Tensor:
        field = self._after_loading_points(x)
        operators = torch.ops.discosphere
        output: torch.Tensor = (
            operators.resample(field, self._spec)
            if mask is None
            else operators.masked_resample(mask, field, self._spec)
        )
        return output

    def extra_repr(self) -> str:
        """The options, for printing."""
        return f"{self._grids_repr()}, mode={self.mode!r}"


@with_arguments(
    kernel_size="the size of a window, in points: one integer, or one for each pooled axis.",
    stride="the step between windows, in the same form. None means `kernel_size`.",
    padding="the points added at both ends of an axis, in the same form. Longitude wraps around; on other "
    "axes they do not count in the mean.",
    grid="whose areas weight the mean: the input's Grid, the name of a regular one of any size, or None "
    "for equal weights.",
)
class _AvgPool(Layer):
    _dimensions: ClassVar[int]
    _plan: _native.PoolPlan
    _fixed = (*Layer._fixed, "kernel_size", "stride", "padding", "grid")

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        grid: str | Grid | None = "equiangular",
        *,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(memory_format)
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.grid = grid = as_our_grid(grid)
        plan = _native.pool_plan(
            self._dimensions,
            integers("kernel_size", kernel_size),
            integers("stride", self.stride),
            integers("padding", padding),
            grid._native if isinstance(grid, Grid) else None if grid is None else text("grid", grid),
        )
        self._set_plan(plan)

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """From `x`, (batch, channels, ...), to (batch, channels, ...) with the class's pooled axes.

        The boolean `mask` broadcasts to `x`. With it, an output is the weighted mean of the points where it
        is true, or 0 if there are none.
        """
        if mask is None:
            return self._laid_out(torch.ops.discosphere.avg_pool(x, self._spec), x)
        return self._laid_out(torch.ops.discosphere.masked_avg_pool(checked_mask(mask), x, self._spec), x)

    def pooled_grid(self, grid: Grid) -> Grid:
        """Where the output's points lie for an input on `grid`: what the next layer needs."""
        return Grid._from_native(self._plan.pooled_grid(required_grid(grid)._native))

    def extra_repr(self) -> str:
        """The options, for printing."""
        weights = f", grid={self.grid!r}" if self._dimensions > 1 else ""
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}{weights}"


@with_arguments()
class AvgPool1dS2(_AvgPool):
    """Averages over windows along longitude.

    An axis of n points becomes (n + 2 * padding - kernel_size) // stride + 1 long. `pooled_grid` tells where
    those lie.

    Shapes:
        input: (batch, channels, nlon) or (batch, channels, nlat, nlon)
        output: (batch, channels, pooled nlon) or (batch, channels, nlat, pooled nlon)
    """

    _dimensions = 1

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        *,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(kernel_size, stride, padding, None, memory_format=memory_format)


@with_arguments()
class AvgPool2dS2(_AvgPool):
    """Averages over windows in latitude and longitude, weighted by area.

    An axis of n points becomes (n + 2 * padding - kernel_size) // stride + 1 long. `pooled_grid` tells where
    those lie. On a HEALPix `grid`, `kernel_size` is one factor that divides nside, there is no stride or
    padding, and the points keep their kind of order.

    Shapes:
        input: (batch, channels, nlat, nlon), or on HEALPix (batch, channels, npoints)
        output: (batch, channels, pooled nlat, pooled nlon), or (batch, channels, npoints / kernel_size²)
    """

    _dimensions = 2


@with_arguments()
class AvgPool3dS2(_AvgPool):
    """Averages over windows in level, latitude and longitude, weighted by area.

    An axis of n points becomes (n + 2 * padding - kernel_size) // stride + 1 long. `pooled_grid` tells where
    those lie.

    Shapes:
        input: (batch, channels, levels, nlat, nlon)
        output: (batch, channels, pooled levels, pooled nlat, pooled nlon)
    """

    _dimensions = 3
