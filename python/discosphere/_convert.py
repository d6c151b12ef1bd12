"""Swaps the torch-harmonics layers of a live model for ours.

Their layers do not record their grids or normalisation. So those are found by trying, and a replacement is
accepted only once it has given the original's output on random data.
"""

import contextlib
import copy
import itertools
import math
import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeVar

import torch

from . import _files, _native
from ._arguments import text, wants_contiguous
from ._layer import GridLayer, drawing
from ._warnings import quietly, warn_the_caller
from .attention import AttentionS2, NeighborhoodAttentionS2
from .disco import DiscreteContinuousConvS2, DiscreteContinuousConvTransposeS2
from .filter_basis import FilterBasis
from .quadrature import Grid, precompute_longitudes
from .resample import ResampleS2

_Model = TypeVar("_Model", bound=torch.nn.Module)
_GRIDS = ("equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal", "equidistant")
_RELEASES = ((0, 7, 4), (0, 8, 0), (0, 9, 0), (0, 9, 1), (0, 9, 2), (0, 9, 3))
_BASES = {
    "PiecewiseLinearFilterBasis": "piecewise linear",
    "MorletFilterBasis": "morlet",
    "HarmonicFilterBasis": "harmonic",
    "ZernikeFilterBasis": "zernike",
    "FourierBesselFilterBasis": "fourier-bessel",
}
# Of the largest difference, relative to the output's largest value.
_TOLERANCE = 1e-4


def _is_theirs(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "torch_harmonics"


def is_foreign_layer(module: torch.nn.Module) -> bool:
    """Also for subclasses and the distributed layers."""
    kinds = "DiscreteContinuousConv|AttentionS2|ResampleS2"
    return any(_is_theirs(cls) and re.search(kinds, cls.__name__) for cls in type(module).__mro__)


def _convention() -> str:
    version = tuple(
        map(int, re.findall(r"\d+", getattr(sys.modules["torch_harmonics"], "__version__", ""))[:3])
    )
    release = max((known for known in _RELEASES if known <= version), default=_RELEASES[-1])
    return "torch-harmonics-{}.{}.{}".format(*release)


def _grid_pairs(old: Any) -> Iterator[tuple[Grid, Grid]]:
    """The likeliest first."""
    pairs = sorted(itertools.product(_GRIDS, repeat=2), key=lambda pair: max(map(_GRIDS.index, pair)))
    for first, second in pairs:
        yield Grid(first, old.nlat_in, old.nlon_in), Grid(second, old.nlat_out, old.nlon_out)


def _geometries(old: Any, transposed: bool = False) -> Iterator[tuple[Grid, Grid, float | None]]:
    """Grids and a cutoff. Older releases do not record it: it is the default, or as far as the table goes."""
    for first, second in _grid_pairs(old):
        yield first, second, getattr(old, "theta_cutoff", None)
    for first, second in () if hasattr(old, "theta_cutoff") else _grid_pairs(old):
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
    name = _BASES.get(type(theirs).__name__) if _is_theirs(type(theirs)) else None
    if name == "harmonic" and getattr(theirs, "_l2_norms", None) is None:
        name = "morlet"
    if name and (basis := FilterBasis(name, theirs.kernel_shape)).kernel_size == old.kernel_size:
        return basis
    return FilterBasis.custom(old.kernel_size, partial(_unknown_functions, old.kernel_size))


def _convolutions(old: Any, **options: Any) -> Iterator[GridLayer]:
    cls = DiscreteContinuousConvTransposeS2 if "Transpose" in type(old).__name__ else DiscreteContinuousConvS2
    geometries, basis = list(_geometries(old, cls._transposed)), _basis_of(old)
    parts = [
        getattr(old, f"psi_{name}").to("cpu", torch.float64).contiguous()
        for name in ("ker_idx", "row_idx", "col_idx", "vals")
    ]
    found = _native.take_over(
        [(first._native, second._native, cutoff) for first, second, cutoff in geometries],
        basis._native,
        _convention(),
        cls._transposed,
        [_files.memory_of(part) for part in parts],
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
        convention=_convention(),
        **options,
    )
    layer._hold(plan)
    # An option that equals its default may well have been left to it, and another release's may differ.
    default = _native.TableOptions(
        grid_in._native,
        grid_out._native,
        FilterBasis("zernike", 1)._native,
        None,
        None,
        "legacy",
        _convention(),
        cls._transposed,
    )
    same = {
        "cutoff": math.isclose(layer.theta_cutoff, default.cutoff),
        "normalization": normalization == default.normalization,
    }
    layer._defaults = [option for option in same if same[option]]
    yield layer


def _attentions(old: Any, **options: Any) -> Iterator[GridLayer]:
    options |= {
        name: getattr(old, name)
        for name in ("in_channels", "num_heads", "k_channels", "out_channels", "scale")
    }
    options |= {
        "bias": old.q_bias is not None,
        "use_qknorm": getattr(old, "q_norm_weights", None) is not None,
        "convention": _convention(),
    }
    options |= {"in_shape": (old.nlat_in, old.nlon_in), "out_shape": (old.nlat_out, old.nlon_out)}
    if type(old).__name__ == "AttentionS2":
        # Random data would average out over the sphere, so the weights tell the one grid that matters.
        theirs = old.log_quad_weights.to("cpu", torch.float64).view(old.nlat_in, -1)[:, 0]
        for name in _GRIDS:
            if (Grid(name, old.nlat_in, 1).weights.log() - theirs).std() < _TOLERANCE:
                yield AttentionS2(grid_in=name, grid_out=name, drop_rate=old.drop_rate, **options)
        return
    for first, second, cutoff in _geometries(old):
        try:
            layer = NeighborhoodAttentionS2(
                grid_in=first.name, grid_out=second.name, theta_cutoff=cutoff, **options
            )
        except ValueError:  # on these grids, some point has no neighbour
            continue
        if isinstance(layer.scale, float) and math.isclose(layer.scale, layer._default_scale):
            layer._defaults += ("scale",)
        with contextlib.suppress(ValueError):  # then the default was not in use
            default = _native.local_attention_plan(first._native, second._native, None, _convention())
            layer._defaults += ("cutoff",) if math.isclose(layer.theta_cutoff, default.cutoff) else ()
        yield layer


def _resamplings(old: Any, **options: Any) -> Iterator[GridLayer]:
    yield ResampleS2(
        old.nlat_in, old.nlon_in, old.nlat_out, old.nlon_out, old.grid_in, old.grid_out, old.mode, **options
    )


_CANDIDATES = {
    "DiscreteContinuousConvS2": _convolutions,
    "DiscreteContinuousConvTransposeS2": _convolutions,
    "NeighborhoodAttentionS2": _attentions,
    "AttentionS2": _attentions,
    "ResampleS2": _resamplings,
}


def _take_state(new: torch.nn.Module, old: torch.nn.Module) -> None:
    """The very objects, so that optimizers and whatever hangs on them stay valid."""
    for name in list(new._parameters):
        if name not in old._parameters:  # a buffer, None, or computed by a hook
            delattr(new, name)
            if name not in old._buffers:
                setattr(new, name, getattr(old, name, None))
    new._parameters = copy.copy(old._parameters)
    for name, buffer in old._buffers.items():
        persistent = name not in old._non_persistent_buffers_set
        if persistent or name in ("weight", "bias", "scale"):
            vars(new).pop(name, None)
            new.register_buffer(name, buffer, persistent)
    new._modules = copy.copy(old._modules)
    new.training = old.training


def _take_hooks(new: torch.nn.Module, old: torch.nn.Module) -> None:
    vars(new).update({name: hooks for name, hooks in vars(old).items() if "_hook" in name})
    for hook in new._load_state_dict_pre_hooks.values():
        if getattr(hook, "with_module", False):
            vars(hook)["module"] = weakref.ref(new)


def _probe(old: Any) -> tuple[torch.nn.Module, list[torch.Tensor], torch.Tensor]:
    """A float32 CPU twin with random weights, since real ones may be zero; its inputs; and its output."""
    twin = copy.copy(old)
    twin._parameters, twin._buffers = {}, {}
    for name, tensor in (old._parameters | old._buffers | vars(old)).items():
        if isinstance(tensor, torch.Tensor):
            tensor = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None)
            if (
                name.endswith(("weight", "bias", "_weights"))
                and "quad" not in name
                and not name.startswith(("lat_", "lon_"))
            ):
                tensor = torch.randn_like(tensor) / tensor[0].numel() ** 0.5
        if name in old._parameters or name in old._buffers or isinstance(tensor, torch.Tensor):
            vars(twin)[name] = tensor
    twin.training = False
    if hasattr(old, "q_weights"):
        source = torch.randn(1, old.in_channels, old.nlat_in, old.nlon_in)
        inputs = [torch.randn(1, old.in_channels, old.nlat_out, old.nlon_out), source, source]
    else:
        inputs = [
            torch.randn(
                1, old.weight.shape[1] * old.groups if hasattr(old, "weight") else 2, old.nlat_in, old.nlon_in
            )
        ]
    inputs = [field.float() for field in inputs]
    return twin, inputs, twin.forward(*inputs)


def _replacement(old: torch.nn.Module, memory_format: torch.memory_format, algorithm: str) -> GridLayer:
    if not _is_theirs(type(old)) or type(old).__name__ not in _CANDIDATES or "forward" in vars(old):
        raise ValueError(
            "it is not one of torch-harmonics' own serial layers, and may compute something else"
        )
    twin, inputs, expected = _probe(old)
    candidates = _CANDIDATES[type(old).__name__]
    options = {"algorithm": algorithm} if candidates is _convolutions else {}
    for new in candidates(old, memory_format=memory_format, **options):
        weights = {name: getattr(twin, name) for name, _ in new.named_parameters()}
        if isinstance(scale := getattr(twin, "scale", None), torch.Tensor):
            weights["scale"] = scale
        found = torch.func.functional_call(new.eval(), weights, tuple(inputs))
        if (found - expected).abs().max() <= _TOLERANCE * expected.abs().max():
            _take_state(new, old)
            _take_hooks(new, old)
            return new
    raise ValueError("on no known grid does discosphere give its output")


def _report(found: int, swapped: list[GridLayer]) -> None:
    if not found:
        warn_the_caller(
            "convert found no torch-harmonics convolution, attention or resampling layer, and changed "
            "nothing. Pass the module that holds them as submodules, and convert it only once"
        )
        return
    for cutoff in sorted({getattr(layer, "theta_cutoff", 0.0) for layer in swapped}):
        warn_the_caller(_native.cutoff_warning(cutoff))
    kinds = ", ".join(
        f"{count} {kind}" for kind, count in Counter(type(layer).__name__ for layer in swapped).items()
    )
    line = f"discosphere swapped {len(swapped)} of {found} torch-harmonics layers"
    print(f"{line}: {kinds}" if kinds else line, file=sys.stderr)


def convert(
    model: _Model, *, memory_format: torch.memory_format = torch.channels_last, algorithm: str = "auto"
) -> _Model:
    """Replaces the model's torch-harmonics layers in place, keeping their parameter objects, and returns it.

    A layer that cannot be reproduced stays, with a warning that says why. If `model` is itself such a layer,
    its replacement is returned. `algorithm` goes to the convolutions. A line on stderr says what was swapped.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    wants_contiguous(memory_format)
    _native.check_algorithm(text("algorithm", algorithm))
    foreign = {name: part for name, part in model.named_modules() if is_foreign_layer(part)}
    replacements: dict[torch.nn.Module, Any] = {}
    for name, old in foreign.items():
        try:
            with (
                drawing,
                quietly(),  # most candidates are dropped, and the one that stays has the original's output
                torch.no_grad(),
                torch.random.fork_rng(devices=[]),
                torch.device("cpu"),
                torch.autocast("cpu", enabled=False),
            ):
                torch.default_generator.manual_seed(0)
                replacements[old] = _replacement(old, memory_format, algorithm)
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            warn_the_caller(f'discosphere left layer "{name}" ({type(old).__name__}) in place: {error}')
    _report(len(foreign), list(replacements.values()))
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child in replacements:
                parent._modules[name] = replacements[child]
    result: _Model = replacements.get(model, model)
    return result
