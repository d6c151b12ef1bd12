"""DISCO convolution, plain and transposed."""

from typing import Any, ClassVar

import torch

from . import _native
from ._arguments import Integers, convention_name, integer, optional_number, optional_text, text
from ._docstrings import with_arguments
from ._grid_first import grid_first
from ._layer import GridLayer, LearnedLayer, placement
from ._library import cuda_kernels_is_available, optimized_kernels_is_available
from ._masks import zero_where_hidden
from ._warnings import warn_the_caller
from .filter_basis import FilterBasis, get_filter_basis
from .quadrature import Grid

__all__ = [
    "DiscreteContinuousConvS2",
    "DiscreteContinuousConvTransposeS2",
    "cuda_kernels_is_available",
    "optimized_kernels_is_available",
]


def _layer_basis(kernel_shape: Integers | None, basis_type: str | FilterBasis) -> FilterBasis:
    if isinstance(basis_type, FilterBasis):
        if kernel_shape is not None:
            raise ValueError(f"kernel_shape is {kernel_shape!r}; {basis_type} has its own, so leave it out")
        if type(basis_type).compute_support_vals is not FilterBasis.compute_support_vals:
            raise ValueError(
                f"basis_type is a {type(basis_type).__name__} with its own compute_support_vals, which "
                "layers do not call; pass your functions to FilterBasis.custom"
            )
        return basis_type
    if kernel_shape is None:
        raise TypeError(f"kernel_shape is missing; basis_type {basis_type!r} needs one, such as (3, 4)")
    return get_filter_basis(kernel_shape, basis_type)


@with_arguments(
    kernel_shape="the size of the basis, as one or two integers; see FilterBasis. It decides K, the number"
    " of functions. Required unless `basis_type` is a FilterBasis.",
    basis_type='"piecewise linear", "morlet", "isotropic morlet", "harmonic", "zernike", "fourier-bessel",'
    " or a FilterBasis.",
    basis_norm_mode='what each function is divided by: "nodal" (the integral of its absolute value, ring '
    'by ring), "mean" (the mean of that over the rings), "modal" (as "nodal", once '
    'anisotropic functions have lost their mean), "support" (the area of its support), '
    '"geometric" (half that of the disk) or "none". None means "nodal", or "mean" under a '
    "convention before 0.9.1.",
    groups="the number of blocks of channels that are convolved apart. It divides both channel counts.",
    bias="whether to learn a number that is added to each output channel.",
    theta_cutoff="the radius of a filter, in radians. None means the spacing of the grid on which the "
    "filters are centred: its `node_spacing` if the layer is built grid first or has a flat "
    "grid, and otherwise the widest gap between its rings, or π / (nlat - 1) under a "
    "convention before 0.9.3.",
    fused="accepted as in torch-harmonics, and changes nothing.",
    zero_support='whether the normalisation counts places where a piecewise linear function is 0: "legacy"'
    ' (as torch-harmonics does), "include" (the whole disk) or "exclude" (not the rings that '
    "it misses).",
    algorithm='"direct" sums over each disk, and alone keeps exact zeros and signs. "spectral" takes FFTs '
    'along the rings, and needs regular grids. "auto" picks the faster for each band of rings.',
)
class _Convolution(LearnedLayer):
    _transposed: ClassVar[bool]
    _plan: _native.ConvPlan
    _their_tables = ("psi_",)
    _fixed = (
        *GridLayer._fixed,
        *("in_channels", "out_channels", "groups", "groupsize", "out_per_group"),
        *("basis_type", "filter_basis", "kernel_shape", "kernel_size"),
        *("theta_cutoff", "basis_norm_mode", "zero_support", "convention"),
    )
    weight: torch.nn.Parameter
    bias: torch.nn.Parameter | None

    @grid_first(lambda grid_in, grid_out: grid_out)
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        in_shape: Integers,
        out_shape: Integers,
        kernel_shape: Integers | None = None,
        basis_type: str | FilterBasis = "piecewise linear",
        basis_norm_mode: str | None = None,
        groups: int = 1,
        grid_in: str | Grid = "equiangular",
        grid_out: str | Grid = "equiangular",
        bias: bool = True,
        theta_cutoff: float | None = None,
        optimized_kernel: bool = True,
        fused: bool = False,
        *,
        convention: str | None = None,
        zero_support: str = "legacy",
        algorithm: str = "auto",
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(in_shape, out_shape, grid_in, grid_out, memory_format)
        self.in_channels = integer("in_channels", in_channels)
        self.out_channels = integer("out_channels", out_channels)
        self.groups = integer("groups", groups)
        _native.check_groups(self.in_channels, self.out_channels, self.groups)
        self.groupsize = self.in_channels // self.groups
        self.out_per_group = self.out_channels // self.groups
        self.filter_basis = _layer_basis(kernel_shape, basis_type)
        self.kernel_shape = self.filter_basis.kernel_shape if kernel_shape is None else kernel_shape
        self.kernel_size = self.filter_basis.kernel_size
        self.convention = convention_name(convention)
        self.zero_support = text("zero_support", zero_support)
        self.algorithm = text("algorithm", algorithm)
        _native.check_algorithm(self.algorithm)
        self.optimized_kernel, self.fused = optimized_kernel, fused

        given = {"cutoff": theta_cutoff, "normalization": basis_norm_mode}
        self._defaults = [option for option, value in given.items() if value is None]
        options = _native.TableOptions(
            self._in._native,
            self._out._native,
            self.filter_basis._native,
            optional_number("theta_cutoff", theta_cutoff),
            optional_text("basis_norm_mode", basis_norm_mode),
            self.zero_support,
            self.convention,
            self._transposed,
        )
        self.theta_cutoff, self.basis_norm_mode = options.cutoff, options.normalization
        self._set_plan(options.plan())
        for warning in options.warnings():
            warn_the_caller(warning)

        self._add_parameters(self._describe(bool(bias)).parameters)

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """From `x`, (batch, in_channels, *in_shape), to (batch, out_channels, *out_shape).

        The boolean `mask` broadcasts to `x`. Where it is false, `x` counts as 0 and is never read.
        """
        return self._laid_out(
            self._convolve(
                mask, x, self.weight, self.bias, self._spec, self._values, self.groups, self.algorithm
            ),
            x,
        )

    def _convolve(
        self, mask: torch.Tensor | None, x: torch.Tensor, weight: torch.Tensor, *arguments: object
    ) -> torch.Tensor:
        field = self._with_two_axes(zero_where_hidden(x, mask), "input", self._in_length)
        return self._with_grid_axes(
            torch.ops.discosphere.disco_conv(
                field, self._after_loading_points(weight), *arguments, self._asks_for_contiguous(x)
            )
        )

    def extra_repr(self) -> str:
        """The options, and which kernel takes which rings, for printing."""
        return (
            f"{self.in_channels}, {self.out_channels}, {self._grids_repr()}, {self.filter_basis}, "
            f"basis_norm_mode={self.basis_norm_mode!r}, theta_cutoff={self.theta_cutoff:g}, "
            f"groups={self.groups}, bias={self.bias is not None}, convention={self.convention!r}, "
            f"zero_support={self.zero_support!r}"
            f"{'' if self._values is None else ', with a stored table'}\n{self._schedule(*placement(self))}"
        )

    def _implied_options(self) -> dict[str, Any]:
        return super()._implied_options() | {"basis_type": self.filter_basis.basis_type}

    def _schedule(self, device: str, dtype: str) -> str:
        return self._plan.schedule(
            self.in_channels, self.out_channels, self.groups, self.algorithm, device, dtype
        )

    def _set_plan(self, plan: _native.ConvPlan) -> None:
        super()._set_plan(plan)
        # Values that the spec cannot rebuild go along with each call, into exported programs too. Never as a
        # buffer: casting a module would round them, and data parallelism would broadcast them.
        self._values: torch.Tensor | None = None
        if values := plan.stored_values():
            with torch.inference_mode(False):
                self._values = torch.frombuffer(values, dtype=torch.float64)
        self._schedule("cpu", "float32")  # builds the table, and refuses an impossible algorithm

    def _describe(self, bias: bool) -> _native.LayerDescription:
        return self._plan.describe(self.in_channels, self.out_channels, self.groups, bias, self._defaults)

    def _description(self) -> _native.LayerDescription:
        return self._describe(self.bias is not None)

    def _switch_to(self, plan: _native.ConvPlan) -> None:
        super()._switch_to(plan)
        vars(self).update(zero_support=plan.zero_support)


@with_arguments()
class DiscreteContinuousConvS2(_Convolution):
    """A convolution on the sphere, whose filters are centred on the output points.

    A filter is a learned sum of K basis functions on a disk, so the two grids may differ. Also built grid
    first, as (grid_in, grid_out, in_channels, out_channels, kernel_shape, ...).

    Shapes:
        input: (batch, in_channels, *in_shape)
        output: (batch, out_channels, *out_shape)
        weight: (out_channels, in_channels / groups, K), where K is the attribute `kernel_size`
        bias: (out_channels,), or None
    """

    _transposed = False


@with_arguments()
class DiscreteContinuousConvTransposeS2(_Convolution):
    """A convolution on the sphere, whose filters are centred on the input points. That suits upsampling.

    Also built grid first, as (grid_in, grid_out, in_channels, out_channels, kernel_shape, ...).

    Shapes:
        input: (batch, in_channels, *in_shape)
        output: (batch, out_channels, *out_shape)
        weight: (out_channels, in_channels / groups, K), where K is the attribute `kernel_size`
        bias: (out_channels,), or None
    """

    _transposed = True

    @grid_first(lambda grid_in, grid_out: grid_in)
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        in_shape: Integers,
        out_shape: Integers,
        kernel_shape: Integers | None = None,
        basis_type: str | FilterBasis = "piecewise linear",
        basis_norm_mode: str | None = None,
        groups: int = 1,
        grid_in: str | Grid = "equiangular",
        grid_out: str | Grid = "equiangular",
        bias: bool = True,
        theta_cutoff: float | None = None,
        optimized_kernel: bool = True,
        *,
        convention: str | None = None,
        zero_support: str = "legacy",
        algorithm: str = "auto",
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            in_shape,
            out_shape,
            kernel_shape,
            basis_type,
            basis_norm_mode,
            groups,
            grid_in,
            grid_out,
            bias,
            theta_cutoff,
            optimized_kernel,
            convention=convention,
            zero_support=zero_support,
            algorithm=algorithm,
            memory_format=memory_format,
        )
