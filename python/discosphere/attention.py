"""Attention on the sphere, over a disk around each query or over all points."""

from typing import Any

import torch
from torch._subclasses import FakeTensor

from . import _native
from ._arguments import Integers, convention_name, integer, number, optional_number
from ._docstrings import with_arguments
from ._grid_first import grid_first
from ._layer import GridLayer, LearnedLayer, placement
from ._library import cuda_kernels_is_available, optimized_kernels_is_available
from ._masks import checked_mask
from ._warnings import warn_the_caller
from .quadrature import Grid

__all__ = [
    "AttentionS2",
    "NeighborhoodAttentionS2",
    "cuda_kernels_is_available",
    "optimized_kernels_is_available",
]

_Scale = float | torch.Tensor | None


def _checked_scale(scale: _Scale) -> _Scale:
    if scale is None or isinstance(scale, torch.Tensor):
        return scale
    value = number("scale", scale)
    _native.check_scale(value)
    return value


def _scale_values(scale: float | torch.Tensor) -> tuple[float, ...]:
    """Empty for a tensor without values."""
    if not isinstance(scale, torch.Tensor):
        return (scale,)
    return () if scale.is_meta or isinstance(scale, FakeTensor) else tuple(scale.flatten().tolist())


def _with_fewer_points(grid_in: Grid, grid_out: Grid) -> Grid:
    return grid_in if grid_in.npoints < grid_out.npoints else grid_out


@with_arguments(
    in_channels="the number of channels of the query, the key and the value.",
    num_heads="the number of heads. It divides `k_channels` and `out_channels`.",
    scale="the factor of the scores: a number, or a tensor, which is learned if it is a Parameter. None "
    "means 1 / sqrt(k_channels / num_heads).",
    use_qknorm="whether to divide each head's queries and keys by their root mean square, and multiply "
    "them by 1 + their norm weights.",
    bias="whether the four projections have biases.",
    k_channels="the number of channels of the projected queries and keys, over all heads. None means "
    "`in_channels`.",
    out_channels="the number of channels of the projected values and of the output. None means "
    "`in_channels`.",
)
class _Attention(LearnedLayer):
    _plan: _native.AttentionPlan
    scale: _Scale
    _scale_start: tuple[float, ...] = ()  # of a learned one; older pickles lack it
    q_weights: torch.nn.Parameter
    k_weights: torch.nn.Parameter
    v_weights: torch.nn.Parameter
    proj_weights: torch.nn.Parameter
    q_bias: torch.nn.Parameter | None
    k_bias: torch.nn.Parameter | None
    v_bias: torch.nn.Parameter | None
    proj_bias: torch.nn.Parameter | None
    q_norm_weights: torch.nn.Parameter | None
    k_norm_weights: torch.nn.Parameter | None
    convention: str
    drop_rate = 0.0
    _defaults: tuple[str, ...] = ()
    _their_tables = ("psi_", "quad_weights", "log_quad_weights")
    _fixed = (
        *GridLayer._fixed,
        *("in_channels", "k_channels", "out_channels", "num_heads"),
        *("use_qknorm", "theta_cutoff", "convention"),
    )

    def _set_widths(
        self, in_channels: int, k_channels: int | None, out_channels: int | None, heads: int
    ) -> None:
        self.in_channels = integer("in_channels", in_channels)
        self.k_channels = self.in_channels if k_channels is None else integer("k_channels", k_channels)
        self.out_channels = (
            self.in_channels if out_channels is None else integer("out_channels", out_channels)
        )
        self.num_heads = integer("num_heads", heads)
        _native.check_attention_widths(self.in_channels, self.k_channels, self.out_channels, self.num_heads)

    def _build(self, plan: _native.AttentionPlan, scale: _Scale, bias: bool, use_qknorm: bool) -> None:
        self._set_plan(plan)
        self._default_scale = plan.default_scale(self.k_channels, self.num_heads)
        if isinstance(scale, torch.nn.Parameter):
            self._scale_start = _scale_values(scale) or (self._default_scale,)
        # Optimizers save their state in the order of registration, so it is torch-harmonics'. There the scale
        # comes first in global attention, and after the projections' weights in neighbourhood attention.
        described = self._describe(bool(bias), bool(use_qknorm), False, ()).parameters
        parameters = [spec for spec in described if spec.name != "scale"]
        before_scale = [spec for spec in parameters if plan.cutoff > 0 and spec.start == "uniform"]
        self._add_parameters(before_scale)
        self.scale = self._default_scale if scale is None and plan.cutoff > 0 else _checked_scale(scale)
        self._add_parameters(parameters[len(before_scale) :])

    def _weights(self) -> list[torch.Tensor]:
        return [self.q_weights, self.k_weights, self.v_weights, self.proj_weights]

    def _biases(self) -> list[torch.Tensor | None]:
        return [self.q_bias, self.k_bias, self.v_bias, self.proj_bias]

    def _describe(
        self, bias: bool, use_qknorm: bool, learns_scale: bool, scale: tuple[float, ...]
    ) -> _native.LayerDescription:
        widths = self.in_channels, self.k_channels, self.out_channels, self.num_heads
        return self._plan.describe(*widths, bias, use_qknorm, learns_scale, scale, self._defaults)

    def _computes_scale(self) -> bool:
        """From tensors in its state: by a parametrization, or by the hook of pruning or of weight norm."""
        hooked = self._parameters.keys() & {"scale_orig", "scale_v"}
        return bool(hooked) or "scale" in getattr(self, "parametrizations", ())

    def _description(self) -> _native.LayerDescription:
        in_state = "scale" in self._parameters.keys() | (
            self._buffers.keys() - self._non_persistent_buffers_set
        )
        if in_state and self.scale is not None:
            scale = True, self._scale_start
        elif self._computes_scale():
            scale = False, ()
        else:
            scale = False, _scale_values(self._default_scale if self.scale is None else self.scale)
        return self._describe(self.q_bias is not None, self.q_norm_weights is not None, *scale)

    def _implied_options(self) -> dict[str, Any]:
        return super()._implied_options() | {"use_qknorm": self._parameters.get("q_norm_weights") is not None}

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor | None = None,
        value: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Returns (batch, out_channels, *out_shape).

        Args:
            query: (batch, in_channels, *out_shape).
            key, value: (batch, in_channels, *in_shape). A missing one is the query.
            mask: boolean, and broadcasts to (batch, 1, *in_shape). Keys and values are never read where it is
                false. If `key` is missing, the queries count as 0 there.
        """
        scale = self._default_scale if self.scale is None else self.scale
        return self._laid_out(
            self._attend(
                checked_mask(mask),
                key is None,
                [query, query if key is None else key, query if value is None else value],
                self._weights(),
                self._biases(),
                self.q_norm_weights,
                self.k_norm_weights,
                scale if isinstance(scale, torch.Tensor) else None,
                self._spec,
                self.num_heads,
                1.0 if isinstance(scale, torch.Tensor) else scale,
            ),
            query,
        )

    def _attend(
        self,
        mask: torch.Tensor | None,
        hides_query: bool,
        fields: list[torch.Tensor],
        weights: list[torch.Tensor],
        *arguments: object,
    ) -> torch.Tensor:
        # Fields that are one tensor stay so, and are projected together.
        query = self._with_two_axes(fields[0], "query", self._out_length)
        shaped = [query]
        for name, field in (("key", fields[1]), ("value", fields[2])):
            if field is fields[0] and self._in_length == self._out_length:
                shaped.append(query)
            elif name == "value" and field is fields[1]:
                shaped.append(shaped[1])
            else:
                shaped.append(self._with_two_axes(field, f"{name} (by default the query)", self._in_length))

        weights = [self._after_loading_points(weights[0]), *weights[1:]]
        dropout = self.drop_rate if self.training else 0.0
        if mask is None:
            return self._with_grid_axes(
                torch.ops.discosphere.attention_layer(shaped, weights, *arguments, dropout)
            )
        return self._with_grid_axes(
            torch.ops.discosphere.masked_attention_layer(
                mask, hides_query, shaped, weights, *arguments, dropout
            )
        )

    def extra_repr(self) -> str:
        """The options, for printing."""
        return (
            f"{self.in_channels}, {self._grids_repr()}, num_heads={self.num_heads}, "
            f"k_channels={self.k_channels}, out_channels={self.out_channels}, convention={self.convention!r}"
        )


@with_arguments(
    theta_cutoff="the radius of a query's disk, in radians. None means the spacing of the coarser grid: "
    "its `node_spacing` if the layer is built grid first or has a flat grid, and otherwise "
    "the widest gap between its rings, or π / (nlat - 1) under a convention before 0.9.3.",
)
class NeighborhoodAttentionS2(_Attention):
    """Each query attends to the input points within `theta_cutoff` of it, weighted by their area.

    Conventions before 0.9.1 scale the query before its projection, by default by 1 / sqrt(k_channels).

    Also built grid first, as (grid_in, grid_out, in_channels, num_heads, ...).

    Shapes:
        query: (batch, in_channels, *out_shape)
        key, value: (batch, in_channels, *in_shape)
        output: (batch, out_channels, *out_shape)
        q_weights, k_weights: (k_channels, in_channels, 1, 1)
        v_weights: (out_channels, in_channels, 1, 1)
        proj_weights: (out_channels, out_channels, 1, 1)
        q_bias, k_bias: (k_channels,), or None
        v_bias, proj_bias: (out_channels,), or None
        q_norm_weights, k_norm_weights: (k_channels / num_heads,), or None
        scale, if a tensor: broadcasts to (batch, *out_shape, k_channels)
    """

    @grid_first(_with_fewer_points)
    def __init__(
        self,
        in_channels: int,
        in_shape: Integers,
        out_shape: Integers,
        grid_in: str | Grid = "equiangular",
        grid_out: str | Grid = "equiangular",
        num_heads: int = 1,
        scale: _Scale = None,
        use_qknorm: bool = False,
        bias: bool = True,
        theta_cutoff: float | None = None,
        k_channels: int | None = None,
        out_channels: int | None = None,
        optimized_kernel: bool = True,
        *,
        convention: str | None = None,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(in_shape, out_shape, grid_in, grid_out, memory_format)
        self._set_widths(in_channels, k_channels, out_channels, num_heads)
        self.convention = convention_name(convention)
        self.optimized_kernel = optimized_kernel
        plan = _native.local_attention_plan(
            self._in._native,
            self._out._native,
            optional_number("theta_cutoff", theta_cutoff),
            self.convention,
        )
        self.theta_cutoff = plan.cutoff
        warn_the_caller(_native.cutoff_warning(self.theta_cutoff))
        given = {"cutoff": theta_cutoff, "scale": scale}
        self._defaults = tuple(option for option, value in given.items() if value is None)
        self._build(plan, scale, bias, use_qknorm)

    def extra_repr(self) -> str:
        """The options, and on a GPU the choice of kernels, for printing."""
        plan = self._printed_plan()
        text = f"{super().extra_repr()}, theta_cutoff={self.theta_cutoff:g}"
        return text if plan is None else f"{text}\n{plan}"

    def _printed_plan(self) -> str | None:
        return self._plan.gpu_plan(self.num_heads, self.k_channels, self.out_channels, *placement(self))


@with_arguments(
    drop_rate="the probability with which an attention weight is dropped in training.",
)
class AttentionS2(_Attention):
    """Each query attends to all input points, weighted by their area.

    Also built grid first, as (grid_in, grid_out, in_channels, num_heads, ...).

    Shapes:
        query: (batch, in_channels, *out_shape)
        key, value: (batch, in_channels, *in_shape)
        output: (batch, out_channels, *out_shape)
        q_weights, k_weights: (k_channels, in_channels, 1, 1)
        v_weights: (out_channels, in_channels, 1, 1)
        proj_weights: (out_channels, out_channels, 1, 1)
        q_bias, k_bias: (k_channels,), or None
        v_bias, proj_bias: (out_channels,), or None
        q_norm_weights, k_norm_weights: (k_channels / num_heads,), or None
        scale, if a tensor: broadcasts to (batch, num_heads, output points, k_channels / num_heads)
    """

    @grid_first()
    def __init__(
        self,
        in_channels: int,
        num_heads: int,
        in_shape: Integers,
        out_shape: Integers,
        grid_in: str | Grid = "equiangular",
        grid_out: str | Grid = "equiangular",
        scale: _Scale = None,
        use_qknorm: bool = False,
        bias: bool = True,
        k_channels: int | None = None,
        out_channels: int | None = None,
        drop_rate: float = 0.0,
        *,
        convention: str | None = None,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(in_shape, out_shape, grid_in, grid_out, memory_format)
        self._set_widths(in_channels, k_channels, out_channels, num_heads)
        self.convention = convention_name(convention)
        self.drop_rate = number("drop_rate", drop_rate)
        _native.check_dropout(self.drop_rate)
        plan = _native.global_attention_plan(self._in._native, self._out._native, self.convention)
        self._build(plan, scale, bias, use_qknorm)

    def extra_repr(self) -> str:
        """The options, for printing."""
        return f"{super().extra_repr()}, drop_rate={self.drop_rate:g}"
