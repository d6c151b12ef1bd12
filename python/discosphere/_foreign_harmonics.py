"""Our harmonic layer for a foreign one. Unlike their other layers, these record their options."""

from typing import Any

import torch

from . import _probe
from ._foreign import COUNTERPARTS, convention_to_try
from ._layer import Layer
from .sht import QuadratureS2
from .spectral_convolution import SpectralConvS2

_NORMS = ("ortho", "schmidt")  # torch-harmonics takes any other name for "four-pi"


def _transform(old: Any, memory_format: torch.memory_format) -> tuple[Layer, torch.Tensor]:
    cls: Any = COUNTERPARTS[type(old).__name__]
    new = cls(
        *(old.nlat, old.nlon, old.lmax, old.mmax, old.grid),
        old.norm if old.norm in _NORMS else "four-pi",
        old.csphase,
        convention=convention_to_try(type(old)),
        memory_format=memory_format,
    )
    vars(new)["norm"] = old.norm
    if new._inverse:
        return new, torch.randn(1, 2, old.lmax, old.mmax, dtype=torch.complex64)
    return new, torch.randn(1, 2, old.nlat, old.nlon, dtype=torch.float32)


def _quadrature(old: Any) -> tuple[Layer, torch.Tensor]:
    """The integral of random data hardly depends on the weights, so each channel has another polar cap."""
    nlat, nlon = old.quad_weight.shape[-2:]
    rings = torch.linspace(0, nlat - 1, min(nlat, 16)).long()
    fields = torch.rand(len(rings), nlat, nlon) * (torch.arange(nlat) <= rings[:, None])[..., None]
    return QuadratureS2((nlat, nlon), old.grid, old.normalize), fields[None].float()


def _convolution(old: Any, reference: Any, memory_format: torch.memory_format) -> tuple[Layer, torch.Tensor]:
    """Their transforms are compared one by one, so here both sides use ours, and few channels."""
    sht, isht, groups = old.sht, old.isht, old.num_groups
    new = SpectralConvS2(
        *((sht.nlat, sht.nlon), (isht.nlat, isht.nlon), old.in_channels, old.out_channels, groups),
        *(sht.grid, isht.grid, hasattr(old, "spectral_bias")),
        lmax=old.lmax,
        convention=convention_to_try(type(old)),
        memory_format=memory_format,
    )
    weight = torch.randn(old.weight[:, :2, :2].shape, dtype=torch.complex64)
    channels = groups * weight.shape[1]
    vars(reference).update(_modules=new._modules, weight=weight, out_channels=groups * weight.shape[2])
    if hasattr(old, "spectral_bias"):
        reference.spectral_bias = torch.randn(1, channels, old.lmax, old.mmax, dtype=torch.complex64)
    return new, torch.randn(1, channels, sht.nlat, sht.nlon, dtype=torch.float32)


def equal_layer(old: Any, memory_format: torch.memory_format) -> Layer:
    """Raises ValueError unless it gives the output of `old` on random data."""
    reference = _probe.copy_with_random_weights(old)
    if type(old).__name__ == "SpectralConvS2":
        new, x = _convolution(old, reference, memory_format)
    else:
        new, x = _quadrature(old) if type(old).__name__ == "QuadratureS2" else _transform(old, memory_format)
        table = next(getattr(old, name) for name in new._their_tables if hasattr(old, name))
        new.to(table.device, table.dtype)
    with torch.compiler.set_stance("force_eager"):  # their convolution compiles a part of itself
        expected = reference.forward(x)
    if not _probe.agree(_probe.output_with_weights_of(reference, new, [x]), expected):
        raise ValueError(
            "with its options discosphere gives another output. Its table may have been changed, or rounded "
            "to 16 bits"
        )
    new._converted = True
    return new
