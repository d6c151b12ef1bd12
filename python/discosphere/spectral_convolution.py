"""Global convolution, through spherical harmonics."""

import math
from collections.abc import Callable
from typing import Any

import torch

from . import _native
from ._arguments import Integers, convention_name, integer
from ._docstrings import with_arguments
from ._grid_first import grid_first
from ._layer import GridLayer, random_lock
from .quadrature import Grid
from .sht import InverseRealSHT, QuadratureS2, RealSHT

__all__ = ["SpectralConvS2"]


def _transformed(transform: Any, x: torch.Tensor, contiguous: bool) -> torch.Tensor:
    """In the layout that suits the next step, unless the user has hooked or replaced the transform."""
    is_plain = type(transform) in (RealSHT, InverseRealSHT) and not (
        transform._forward_hooks
        or transform._forward_pre_hooks
        or transform._backward_hooks
        or transform._backward_pre_hooks
    )
    output: torch.Tensor = transform._transform(x, contiguous) if is_plain else transform(x)
    return output


@with_arguments(
    num_groups="the number of blocks of channels that are mixed apart. It divides both channel counts.",
    bias="whether to learn `spectral_bias`, which is added to the input's coefficients, times their "
    "channel's integral.",
    lmax="the number of degrees that are kept. None means the smallest of RealSHT's default `lmax` and "
    "`mmax` on the two grids.",
)
class SpectralConvS2(GridLayer):
    """A global convolution: RealSHT, one learned complex matrix on the channels for each degree, and back.

    Unlike in a DISCO layer, the shapes come before the channels. Also built grid first, as (grid_in,
    grid_out, in_channels, out_channels, num_groups, bias).

    Shapes:
        input: (batch, in_channels, *in_shape)
        output: (batch, out_channels, *out_shape), in the input's type
        weight: (num_groups, in_channels / num_groups, out_channels / num_groups, lmax), complex
        spectral_bias: (1, in_channels, lmax, lmax), complex, and only with `bias`
    """

    _plan: _native.HarmonicPlan
    _fixed = (*GridLayer._fixed, "in_channels", "out_channels", "num_groups", "lmax", "mmax", "convention")

    @grid_first()
    def __init__(
        self,
        in_shape: Integers,
        out_shape: Integers,
        in_channels: int,
        out_channels: int,
        num_groups: int = 1,
        grid_in: str | Grid = "equiangular",
        grid_out: str | Grid = "equiangular",
        bias: bool = False,
        *,
        lmax: int | None = None,
        convention: str | None = None,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(in_shape, out_shape, grid_in, grid_out, memory_format)
        self.in_channels = integer("in_channels", in_channels)
        self.out_channels = integer("out_channels", out_channels)
        self.num_groups = groups = integer("num_groups", num_groups)
        _native.check_spectral_groups(self.in_channels, self.out_channels, groups)
        self.convention = convention_name(convention)
        given = 0 if lmax is None else integer("lmax", lmax)
        self.lmax = self.mmax = _native.shared_degrees(
            self._in._native, self._out._native, given, self.convention
        )

        self.sht, self.isht = (
            cls(
                grid.nlat,
                grid.nlon,
                self.lmax,
                self.mmax,
                name,
                convention=self.convention,
                memory_format=memory_format,
            )
            for cls, grid, name in (
                (RealSHT, self._in, self.grid_in),
                (InverseRealSHT, self._out, self.grid_out),
            )
        )
        shape = groups, self.in_channels // groups, self.out_channels // groups, self.lmax
        self.weight = torch.nn.Parameter(torch.empty(shape, dtype=torch.complex64))
        # As in torch-harmonics, these two are no attributes without a bias.
        if bias:
            shape = 1, self.in_channels, self.lmax, self.mmax
            self.spectral_bias = torch.nn.Parameter(torch.empty(shape, dtype=torch.complex64))
            self.quadrature = QuadratureS2(self._in.shape, self.grid_in)
        self._set_plan(self.sht._plan)
        SpectralConvS2.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Draws the weight anew, and puts the bias back to zero."""
        deviations = torch.full_like(self.weight[0, 0, 0], math.sqrt(self.num_groups / self.in_channels))
        deviations[0] *= math.sqrt(2)  # only the real part of degree 0 counts
        with random_lock, torch.no_grad():
            self.weight.normal_().mul_(deviations)
            if (bias := self._bias()) is not None:
                bias.zero_()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """`to` with a real type would drop the imaginary parts. Here it only moves the parameters."""

        def keeping_complex(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_complex() or (cast := fn(tensor.new_empty(0, 0, 0, 0))).is_complex():
                return fn(tensor)
            return tensor.to(cast.device)

        return super()._apply(keeping_complex, recurse)  # type: ignore[no-untyped-call]

    def _bias(self) -> torch.Tensor | None:
        return getattr(self, "spectral_bias", None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From `x`, (batch, in_channels, *in_shape), to (batch, out_channels, *out_shape)."""
        bias = self._bias()
        integral = None if bias is None else self.quadrature(x)
        coefficients = _transformed(self.sht, x, contiguous=False)
        mixed = torch.ops.discosphere.spectral_filter(coefficients, self.weight, bias, integral)
        return self._laid_out(_transformed(self.isht, mixed, self._asks_for_contiguous(x)), x).to(x.dtype)

    def _description(self) -> _native.LayerDescription:
        has_bias = "quadrature" in self._modules
        return self._plan.describe_conv(self.in_channels, self.out_channels, self.num_groups, has_bias)

    def extra_repr(self) -> str:
        """The options, for printing."""
        return (
            f"{self.in_channels}, {self.out_channels}, num_groups={self.num_groups}, "
            f"bias={'quadrature' in self._modules}"
        )
