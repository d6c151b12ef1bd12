"""Our layers that might equal a foreign one, likeliest first. Theirs record no grids or normalisation."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from . import _memory, _native
from ._foreign import convention_to_try, is_theirs
from ._layer import GridLayer
from .attention import AttentionS2, NeighborhoodAttentionS2
from .disco import DiscreteContinuousConvS2, DiscreteContinuousConvTransposeS2
from .filter_basis import FilterBasis
from .quadrature import Grid, precompute_longitudes
from .resample import ResampleS2

_GRIDS = ("equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal", "equidistant")
_BASES = {
    "PiecewiseLinearFilterBasis": "piecewise linear",
    "MorletFilterBasis": "morlet",
    "IsotropicMorletFilterBasis": "isotropic morlet",
    "HarmonicFilterBasis": "harmonic",
    "ZernikeFilterBasis": "zernike",
    "FourierBesselFilterBasis": "fourier-bessel",
}
TABLE_PARTS = ("psi_ker_idx", "psi_row_idx", "psi_col_idx", "psi_vals")


def grid_pairs(old: Any) -> Iterator[tuple[Grid, Grid]]:
    pairs = sorted(itertools.product(_GRIDS, repeat=2), key=lambda pair: max(map(_GRIDS.index, pair)))
    for first, second in pairs:
        yield Grid(first, old.nlat_in, old.nlon_in), Grid(second, old.nlat_out, old.nlon_out)


def has_weights(grid: Grid, log_weights: torch.Tensor) -> bool:
    """Up to a common factor, and to float32's rounding."""
    return bool((grid.weights.log() - log_weights.to("cpu", torch.float64)).std() < 1e-4)


def _geometries(old: Any, transposed: bool = False) -> Iterator[tuple[Grid, Grid, float | None]]:
    """Grids and a cutoff. Older releases do not record it: it is the default, or as far as the table goes."""
    for first, second in grid_pairs(old):
        yield first, second, getattr(old, "theta_cutoff", None)
    for first, second in () if hasattr(old, "theta_cutoff") else grid_pairs(old):
        centres, points = (second, first) if not transposed else (first, second)
        columns = old.psi_col_idx.cpu()
        a, b = centres.colatitudes[old.psi_row_idx.cpu()], points.colatitudes[columns // points.nlon]
        east = precompute_longitudes(points.nlon)[columns % points.nlon]
        distance = (a.cos() * b.cos() + a.sin() * b.sin() * east.cos()).clamp(-1, 1).acos().max()
        yield first, second, float(distance) / 1.001 + 1e-7  # a disk reaches 1.001 cutoffs


def _unknown_functions(size: int, u: torch.Tensor, phi: torch.Tensor) -> torch.Tensor:
    return u.new_zeros(len(u), size)


def _basis_of(old: Any) -> FilterBasis:
    theirs = old.filter_basis
    name = _BASES.get(type(theirs).__name__) if is_theirs(type(theirs)) else None
    if name == "harmonic" and getattr(theirs, "_l2_norms", None) is None:
        name = "morlet"
    if name and (basis := FilterBasis(name, theirs.kernel_shape)).kernel_size == old.kernel_size:
        return basis
    return FilterBasis.custom(old.kernel_size, partial(_unknown_functions, old.kernel_size))


def _convolutions(old: Any, convention: str, **options: Any) -> Iterator[GridLayer]:
    cls = DiscreteContinuousConvTransposeS2 if "Transpose" in type(old).__name__ else DiscreteContinuousConvS2
    geometries, basis = list(_geometries(old, cls._transposed)), _basis_of(old)
    parts = [getattr(old, name).to("cpu", torch.float64).contiguous() for name in TABLE_PARTS]
    found = _native.take_over(
        [(first._native, second._native, cutoff) for first, second, cutoff in geometries],
        basis._native,
        convention,
        cls._transposed,
        [_memory.memory_of(part) for part in parts],
    )
    if found is None:
        raise ValueError("its table reaches past theta_cutoff on every known grid")
    plan, index, normalization = found
    grid_in, grid_out, cutoff = geometries[index]
    layer = cls(
        old.weight.shape[1] * old.groups,
        old.weight.shape[0],
        grid_in.shape,
        grid_out.shape,
        None,
        basis,
        normalization,
        old.groups,
        grid_in.name,
        grid_out.name,
        old.bias is not None,
        cutoff,
        convention=convention,
        **options,
    )
    layer._set_plan(plan)
    # An option that equals its default may well have been left to it, and another release's may differ.
    default = _native.TableOptions(
        grid_in._native,
        grid_out._native,
        FilterBasis("zernike", 1)._native,
        None,
        None,
        "legacy",
        convention,
        cls._transposed,
    )
    same = {
        "cutoff": math.isclose(layer.theta_cutoff, default.cutoff),
        "normalization": normalization == default.normalization,
    }
    layer._defaults = [option for option in same if same[option]]
    yield layer


def _attentions(old: Any, convention: str, **options: Any) -> Iterator[GridLayer]:
    options |= {
        name: getattr(old, name)
        for name in ("in_channels", "num_heads", "k_channels", "out_channels", "scale")
    }
    options |= {
        "bias": old.q_bias is not None,
        "use_qknorm": getattr(old, "q_norm_weights", None) is not None,
        "convention": convention,
    }
    options |= {"in_shape": (old.nlat_in, old.nlon_in), "out_shape": (old.nlat_out, old.nlon_out)}
    if type(old).__name__ == "AttentionS2":
        # Random data would average out over the sphere, so the weights tell the one grid that matters.
        theirs = old.log_quad_weights.view(old.nlat_in, -1)[:, 0]
        for name in _GRIDS:
            if has_weights(Grid(name, old.nlat_in, 1), theirs):
                yield AttentionS2(grid_in=name, grid_out=name, drop_rate=old.drop_rate, **options)
        return
    refusals = []
    for first, second, cutoff in (geometries := list(_geometries(old))):
        try:
            layer = NeighborhoodAttentionS2(
                grid_in=first.name, grid_out=second.name, theta_cutoff=cutoff, **options
            )
        except ValueError as refusal:  # such as a point with no neighbour on these grids
            refusals.append(refusal)
            continue
        if isinstance(layer.scale, float) and math.isclose(layer.scale, layer._default_scale):
            layer._defaults += ("scale",)
        with contextlib.suppress(ValueError):  # then the default was not in use
            default = _native.local_attention_plan(first._native, second._native, None, convention)
            layer._defaults += ("cutoff",) if math.isclose(layer.theta_cutoff, default.cutoff) else ()
        yield layer
    if len(refusals) == len(geometries):
        raise refusals[0]


def candidates(old: Any, memory_format: torch.memory_format, algorithm: str) -> Iterator[GridLayer]:
    """Serial layers. A convolution needs the whole of its table."""
    kind, convention = type(old).__name__, convention_to_try(type(old))
    if "Conv" in kind:
        yield from _convolutions(old, convention, memory_format=memory_format, algorithm=algorithm)
    elif "Attention" in kind:
        yield from _attentions(old, convention, memory_format=memory_format)
    else:
        sizes = old.nlat_in, old.nlon_in, old.nlat_out, old.nlon_out
        yield ResampleS2(*sizes, old.grid_in, old.grid_out, old.mode, memory_format=memory_format)
