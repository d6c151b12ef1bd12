"""Attention on the sphere, over a disk around each query or over all points."""

import json
from typing import Any

import torch

from . import _native
from ._arguments import Integers, convention_name, integer, number, optional_number
from ._layer import GridLayer, drawing
from ._library import cuda_kernels_is_available, optimized_kernels_is_available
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


class _Attention(GridLayer):
    """Parameters are registered in torch-harmonics' order, by which optimizers save their state."""

    scale: _Scale
    q_bias: torch.nn.Parameter | None
    k_bias: torch.nn.Parameter | None
    v_bias: torch.nn.Parameter | None
    proj_bias: torch.nn.Parameter | None
    q_norm_weights: torch.nn.Parameter | None
    k_norm_weights: torch.nn.Parameter | None
    convention: str
    drop_rate = 0.0
    _defaults: tuple[str, ...] = ()
    _rescaled = "q_bias"
    _fixed = (
        *GridLayer._fixed,
        *(
            "in_channels",
            "k_channels",
            "out_channels",
            "num_heads",
            "use_qknorm",
            "theta_cutoff",
            "convention",
        ),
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

    def _set_neighborhood(self, neighborhood: _native.Neighborhood) -> None:
        self._spec = neighborhood.spec
        self._default_scale = neighborhood.default_scale(self.k_channels, self.num_heads)

    def _add_weights(self) -> None:
        self.q_weights = torch.nn.Parameter(torch.empty(self.k_channels, self.in_channels, 1, 1))
        self.k_weights = torch.nn.Parameter(torch.empty(self.k_channels, self.in_channels, 1, 1))
        self.v_weights = torch.nn.Parameter(torch.empty(self.out_channels, self.in_channels, 1, 1))
        self.proj_weights = torch.nn.Parameter(torch.empty(self.out_channels, self.out_channels, 1, 1))

    def _add_offsets(self, bias: bool, use_qknorm: bool) -> None:
        head_width = self.k_channels // self.num_heads
        for name, wanted, size in (
            ("q_bias", bias, self.k_channels),
            ("k_bias", bias, self.k_channels),
            ("v_bias", bias, self.out_channels),
            ("proj_bias", bias, self.out_channels),
            ("q_norm_weights", use_qknorm, head_width),
            ("k_norm_weights", use_qknorm, head_width),
        ):
            self.register_parameter(name, torch.nn.Parameter(torch.empty(size)) if wanted else None)

    def _weights(self) -> list[torch.Tensor]:
        return [self.q_weights, self.k_weights, self.v_weights, self.proj_weights]

    def _biases(self) -> list[torch.Tensor | None]:
        return [self.q_bias, self.k_bias, self.v_bias, self.proj_bias]

    def _description(self) -> _native.LayerDescription:
        widths = ("in_channels", "k_channels", "out_channels", "num_heads")
        numbers: dict[str, float] = {name: getattr(self, name) for name in widths}
        numbers |= {"use_qknorm": self.q_norm_weights is not None, "bias": self.q_bias is not None}
        if "scale" not in self.state_dict():
            scale = self._default_scale if self.scale is None else self.scale
            values = scale.flatten().tolist() if isinstance(scale, torch.Tensor) else [scale]
            numbers |= {
                f"scale[{i}]" if len(values) > 1 else "scale": value for i, value in enumerate(values)
            }
        return _native.LayerDescription(self._spec, numbers, list(self._defaults), None)

    def _switch_to(self, spec: str) -> None:
        vars(self).update(_spec=spec, convention=json.loads(spec)["convention"], _defaults=())

    def _implied_options(self) -> dict[str, Any]:
        return super()._implied_options() | {"use_qknorm": self._parameters.get("q_norm_weights") is not None}

    def reset_parameters(self) -> None:
        """Leaves a learned scale as it is: its starting value is the caller's."""
        with drawing:
            for weight in self._weights():
                torch.nn.init.xavier_uniform_(weight)
        for offset in (*self._biases(), self.q_norm_weights, self.k_norm_weights):
            if offset is not None:
                torch.nn.init.zeros_(offset)

    def forward(
        self, query: torch.Tensor, key: torch.Tensor | None = None, value: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The query lies on the output grid, key and value on the input grid. A missing one is the query."""
        scale = self._default_scale if self.scale is None else self.scale
        return self._laid_out(
            self._attend(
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

    def _attend(self, fields: list[torch.Tensor], *arguments: object) -> torch.Tensor:
        dropout = self.drop_rate if self.training else 0.0
        output: torch.Tensor = torch.ops.discosphere.attention_layer(fields, *arguments, dropout)
        return output

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self._grids_repr()}, num_heads={self.num_heads}, "
            f"k_channels={self.k_channels}, out_channels={self.out_channels}, convention={self.convention!r}"
        )


class NeighborhoodAttentionS2(_Attention):
    """Each query attends to the input points within `theta_cutoff` of it, weighted by their area."""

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
        neighborhood = _native.local_neighborhood(
            self._in._native,
            self._out._native,
            optional_number("theta_cutoff", theta_cutoff),
            self.convention,
        )
        self._set_neighborhood(neighborhood)
        self.theta_cutoff = neighborhood.cutoff
        warn_the_caller(_native.cutoff_warning(self.theta_cutoff))
        given = {"cutoff": theta_cutoff, "scale": scale}
        self._defaults = tuple(option for option, value in given.items() if value is None)
        self._add_weights()
        self.scale = self._default_scale if scale is None else _checked_scale(scale)
        self._add_offsets(bias, use_qknorm)
        _Attention.reset_parameters(self)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, theta_cutoff={self.theta_cutoff:g}"


class AttentionS2(_Attention):
    """Each query attends to all input points, weighted by their area."""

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
        self._set_neighborhood(
            _native.global_neighborhood(self._in._native, self._out._native, self.convention)
        )
        self.scale = _checked_scale(scale)
        self._add_weights()
        self._add_offsets(bias, use_qknorm)
        _Attention.reset_parameters(self)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, drop_rate={self.drop_rate:g}"
