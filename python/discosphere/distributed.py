"""Layers whose sphere is split across processes, with the contract of torch_harmonics.distributed.

Constructors take the whole grids' shapes. Each rank passes and gets its own block, and a mask for that.
The polar group splits the rings, and the azimuth group the longitudes. Call `init` before building a layer.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist

from . import _native
from ._arguments import REQUIRED, integer, refuse_unknown, value_or_alias
from ._docstrings import with_arguments
from ._layer import GridLayer
from ._masks import checked_mask
from ._process_groups import (
    azimuth_group,
    azimuth_group_rank,
    azimuth_group_size,
    finalize,
    group_names,
    init,
    is_distributed_azimuth,
    is_distributed_polar,
    is_initialized,
    polar_group,
    polar_group_rank,
    polar_group_size,
)
from .attention import NeighborhoodAttentionS2
from .disco import DiscreteContinuousConvS2, DiscreteContinuousConvTransposeS2, _Convolution
from .fields import FillS2
from .quadrature import Grid
from .resample import ResampleS2

__all__ = [
    "DistributedDiscreteContinuousConvS2",
    "DistributedDiscreteContinuousConvTransposeS2",
    "DistributedFillS2",
    "DistributedNeighborhoodAttentionS2",
    "DistributedResampleS2",
    "azimuth_group",
    "azimuth_group_rank",
    "azimuth_group_size",
    "compute_split_shapes",
    "finalize",
    "init",
    "is_distributed_azimuth",
    "is_distributed_polar",
    "is_initialized",
    "polar_group",
    "polar_group_rank",
    "polar_group_size",
    "split_tensor_along_dim",
    "sum_gradients",
]


def compute_split_shapes(size: int, parts: int = REQUIRED, **alias: Any) -> list[int]:
    """How many of `size` rings or longitudes each of `parts` ranks gets.

    The first `size % parts` get one more. `alias` takes torch-harmonics' name for `parts`, `num_chunks`.
    """
    parts = value_or_alias("parts", parts, alias, "num_chunks")
    refuse_unknown(alias)
    return _native.split_sizes(integer("size", size), integer("parts", parts))


def split_tensor_along_dim(tensor: torch.Tensor, dim: int, num_chunks: int) -> tuple[torch.Tensor, ...]:
    """Views of `tensor` for `num_chunks` ranks, cut along `dim` as `compute_split_shapes` says."""
    return tensor.split_with_sizes(compute_split_shapes(tensor.shape[dim], num_chunks), dim)


def sum_gradients(parameters: torch.nn.Module | Iterable[torch.Tensor]) -> None:
    """Sums the gradients of replicated parameters over both groups, in place.

    All ranks call it, once per optimizer step. `parameters` is a model, or its tensors. The groups are those
    of a model's split layers, or else those from `init`.
    """
    meshes = set()
    if isinstance(parameters, torch.nn.Module):
        meshes = {tuple(part._mesh) for part in parameters.modules() if isinstance(part, _Split)}
        parameters = parameters.parameters()
    if len(meshes) > 1:
        raise ValueError("the model's layers were built with different groups; sum each part by itself")
    if not meshes and not is_initialized() and dist.is_initialized():
        raise RuntimeError(
            "there are no groups to sum over; call discosphere.distributed.init, or pass the model"
        )
    listed = [parameters] if isinstance(parameters, torch.Tensor) else list(dict.fromkeys(parameters))
    if listed:
        torch.ops.discosphere._sum_gradients(listed, meshes.pop() if meshes else group_names())


class _Split(GridLayer):
    """Stands before a serial layer, whose arguments, parameters and checkpoints it keeps."""

    _share: _native.Split

    def _set_plan(self, plan: Any) -> None:
        self._called = False
        if not hasattr(self, "_mesh"):
            self._mesh = group_names()
            self.comm_size_polar, self.comm_rank_polar = polar_group_size(), polar_group_rank()
            self.comm_size_azimuth, self.comm_rank_azimuth = azimuth_group_size(), azimuth_group_rank()
        self._share = _native.split(
            plan,
            self.comm_size_polar,
            self.comm_rank_polar,
            self.comm_size_azimuth,
            self.comm_rank_azimuth,
        )
        self.lat_in_shapes, self.lon_in_shapes, self.nlat_in_local, self.nlon_in_local = self._blocks(
            self._in
        )
        self.lat_out_shapes, self.lon_out_shapes, self.nlat_out_local, self.nlon_out_local = self._blocks(
            self._out
        )
        super()._set_plan(plan)

    def _blocks(self, grid: Grid) -> tuple[list[int], list[int], int, int]:
        """The ranks' rows and columns, and this rank's. A 1-D grid is one row, cut for all ranks."""
        if len(grid.shape) == 1:
            points = compute_split_shapes(grid.npoints, self.comm_size_polar * self.comm_size_azimuth)
            return (
                [1],
                points,
                1,
                points[self.comm_rank_polar * self.comm_size_azimuth + self.comm_rank_azimuth],
            )
        rows = compute_split_shapes(grid.nlat, self.comm_size_polar)
        columns = compute_split_shapes(grid.nlon, self.comm_size_azimuth)
        return rows, columns, rows[self.comm_rank_polar], columns[self.comm_rank_azimuth]

    def _call(self, operator: Callable[..., torch.Tensor], *arguments: object) -> torch.Tensor:
        if torch.compiler.is_exporting():
            raise RuntimeError(
                f"{type(self).__name__} cannot be exported; load its weights into the serial layer"
            )
        if torch.compiler.is_compiling():
            operator = torch.compiler.disable(operator)
        output = operator(*arguments, self._mesh, not self._called)
        self._called = True
        return output

    def __getstate__(self) -> dict[str, Any]:
        """A copy belongs to the groups of the process that makes or unpickles it."""
        state = super().__getstate__()
        del state["_share"], state["_mesh"]
        return state


class _SplitConvolution(_Split, _Convolution):
    def _schedule(self, device: str, dtype: str) -> str:
        return f"plan: {self._share}"

    def _convolve(self, mask: torch.Tensor | None, *arguments: object) -> torch.Tensor:
        return self._call(torch.ops.discosphere._split_conv, checked_mask(mask), *arguments)


@with_arguments()
class DistributedDiscreteContinuousConvS2(_SplitConvolution, DiscreteContinuousConvS2):
    """DiscreteContinuousConvS2, split over the groups from `init`.

    The arguments describe the whole grids. The shapes in `forward` mean this rank's block, which on a grid of
    one dimension has only the last of its two axes. Parameters are the serial layer's, whole on each rank;
    see `sum_gradients`. The keyword `polar_mode`, "halo-exchange" or "reduce-scatter", is accepted and
    changes nothing.

    Shapes:
        input: (batch, in_channels, nlat_in_local, nlon_in_local)
        output: (batch, out_channels, nlat_out_local, nlon_out_local)
        weight: (out_channels, in_channels / groups, K)
        bias: (out_channels,), or None
    """

    @wraps(DiscreteContinuousConvS2.__init__)  # type: ignore[misc]
    def __init__(self, *arguments: Any, polar_mode: str = "halo-exchange", **options: Any) -> None:
        if polar_mode not in ("halo-exchange", "reduce-scatter"):
            raise ValueError(f'polar_mode is {polar_mode!r}; expected "halo-exchange" or "reduce-scatter"')
        super().__init__(*arguments, **options)
        self.polar_mode = polar_mode


@with_arguments()
class DistributedDiscreteContinuousConvTransposeS2(_SplitConvolution, DiscreteContinuousConvTransposeS2):
    """DiscreteContinuousConvTransposeS2, split over the groups from `init`.

    The arguments describe the whole grids. The shapes in `forward` mean this rank's block, which on a grid of
    one dimension has only the last of its two axes. Parameters are the serial layer's, whole on each rank;
    see `sum_gradients`.

    Shapes:
        input: (batch, in_channels, nlat_in_local, nlon_in_local)
        output: (batch, out_channels, nlat_out_local, nlon_out_local)
        weight: (out_channels, in_channels / groups, K)
        bias: (out_channels,), or None
    """


@with_arguments()
class DistributedNeighborhoodAttentionS2(_Split, NeighborhoodAttentionS2):
    """NeighborhoodAttentionS2, split over the groups from `init`.

    The arguments describe the whole grids. The shapes in `forward` mean this rank's block, which on a grid of
    one dimension has only the last of its two axes. Parameters are the serial layer's, whole on each rank;
    see `sum_gradients`.

    Shapes:
        query: (batch, in_channels, nlat_out_local, nlon_out_local)
        key, value: (batch, in_channels, nlat_in_local, nlon_in_local)
        output: (batch, out_channels, nlat_out_local, nlon_out_local)
        q_weights, k_weights: (k_channels, in_channels, 1, 1)
        v_weights: (out_channels, in_channels, 1, 1)
        proj_weights: (out_channels, out_channels, 1, 1)
        q_bias, k_bias: (k_channels,), or None
        v_bias, proj_bias: (out_channels,), or None
        q_norm_weights, k_norm_weights: (k_channels / num_heads,), or None
        scale, if a tensor: one number, or (k_channels,)
    """

    def _attend(
        self, mask: torch.Tensor | None, hides_query: bool, fields: list[torch.Tensor], *arguments: object
    ) -> torch.Tensor:
        return self._call(torch.ops.discosphere._split_attention, mask, hides_query, *fields, *arguments)

    def _printed_plan(self) -> str:
        return str(self._share)


@with_arguments()
class DistributedResampleS2(_Split, ResampleS2):
    """ResampleS2, split over the groups from `init`.

    The arguments describe the whole grids. The shapes in `forward` mean this rank's block, which on a grid of
    one dimension has only the last of its two axes.

    Shapes:
        input: (..., nlat_in_local, nlon_in_local)
        output: (..., nlat_out_local, nlon_out_local)
    """

    def _interpolate(self, mask: torch.Tensor | None, x: torch.Tensor) -> torch.Tensor:
        return self._call(torch.ops.discosphere._split_resample, mask, x, self._spec)

    def extra_repr(self) -> str:
        """The options, and this rank's part of the work, for printing."""
        return f"{super().extra_repr()}\n{self._share}"


@with_arguments()
class DistributedFillS2(_Split, FillS2):
    """FillS2, split over the groups from `init`.

    The arguments describe the whole grids. The shapes in `forward` mean this rank's block, which on a grid of
    one dimension has only the last of its two axes.

    Shapes:
        input, output: (batch, channels, nlat_in_local, nlon_in_local)
        mask: boolean, true at the valid points, and broadcasts to the input
    """

    def _fill(self, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        return self._call(torch.ops.discosphere._split_fill, x, mask, self._spec)

    def _build_table(self, plan: _native.FillPlan) -> None:
        """Its share has the part that it needs."""

    def extra_repr(self) -> str:
        """The options, and this rank's part of the work, for printing."""
        return f"{super().extra_repr()}\n{self._share}"
