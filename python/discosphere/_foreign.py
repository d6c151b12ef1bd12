"""Recognises other libraries' spherical layers, and the release that they follow."""

import dis
import inspect
import re
import sys
from pathlib import Path

import torch

from . import distributed
from ._layer import Layer
from .attention import AttentionS2, NeighborhoodAttentionS2
from .disco import DiscreteContinuousConvS2, DiscreteContinuousConvTransposeS2
from .resample import ResampleS2
from .sht import InverseRealSHT, InverseRealVectorSHT, QuadratureS2, RealSHT, RealVectorSHT
from .spectral_convolution import SpectralConvS2

_HARMONIC_LAYERS = (
    RealSHT,
    InverseRealSHT,
    RealVectorSHT,
    InverseRealVectorSHT,
    SpectralConvS2,
    QuadratureS2,
)
HARMONIC_NAMES = {cls.__name__ for cls in _HARMONIC_LAYERS}
# Ours, by the names that they share with torch-harmonics.
COUNTERPARTS: dict[str, type[Layer]] = {
    cls.__name__: cls
    for cls in (
        DiscreteContinuousConvS2,
        DiscreteContinuousConvTransposeS2,
        NeighborhoodAttentionS2,
        AttentionS2,
        ResampleS2,
        distributed.DistributedDiscreteContinuousConvS2,
        distributed.DistributedDiscreteContinuousConvTransposeS2,
        distributed.DistributedNeighborhoodAttentionS2,
        distributed.DistributedResampleS2,
        *_HARMONIC_LAYERS,
    )
}
RELEASES = ("0.7.4", "0.8.0", "0.9.0", "0.9.1", "0.9.2", "0.9.3")
_FAMILIAR_NAME = re.compile("DiscreteContinuousConv|AttentionS2|ResampleS2|^(Inverse)?Real(Vector)?SHT$")


def installed_release() -> str:
    """Without the part after "+", in which wheels name the PyTorch that they were built for."""
    return str(getattr(sys.modules["torch_harmonics"], "__version__", "of no version")).partition("+")[0]


def _is_aces(cls: type) -> bool:
    """By its file, since `fme.core.disco` can be loaded under any name, without the rest of fme."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return Path(file).match("fme/core/disco/*") or Path(file).match("fme/sht_fix.py")


def is_theirs(cls: type) -> bool:
    """Whether torch-harmonics or ACE defines it. What `patch` puts there is ours."""
    return (cls.__module__.partition(".")[0] == "torch_harmonics" or _is_aces(cls)) and not issubclass(
        cls, Layer
    )


def convention_to_try(cls: type) -> str:
    """For an unknown release, that of the last known one before it. The caller compares the numbers."""
    if _is_aces(cls):
        return "torch-harmonics-0.8.0"

    def numbers(release: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", release)[:3]]

    earlier = [release for release in RELEASES if numbers(release) <= numbers(installed_release())]
    return f"torch-harmonics-{(earlier or RELEASES)[-1]}"


def is_foreign_layer(module: torch.nn.Module) -> bool:
    """Also for subclasses. Their examples, like many models, have a SpectralConvS2 of their own."""
    return any(
        (_FAMILIAR_NAME.search(cls.__name__) or cls.__name__ in HARMONIC_NAMES)
        and is_theirs(cls)
        and ".examples" not in cls.__module__
        for cls in type(module).__mro__
    )


def looks_replaceable(module: torch.nn.Module) -> bool:
    """Also for copies of their code in other packages, but not for a mere wrapper around such a layer."""
    if isinstance(module, Layer):
        return False
    tables = ("psi_idx", "psi_col_idx")
    if is_foreign_layer(module) or any(name in vars(module) or name in module._buffers for name in tables):
        return True
    return any(_FAMILIAR_NAME.search(cls.__name__) for cls in type(module).__mro__) and not any(
        isinstance(part, Layer) or looks_replaceable(part) for part in list(module.modules())[1:]
    )


def names_set_by(cls: type) -> set[str]:
    """The attributes and buffers that a class's own methods can set. Any other is the user's."""
    names = set()
    for base in filter(is_theirs, cls.__mro__):
        for method in filter(inspect.isfunction, vars(base).values()):
            steps = dis.get_instructions(inspect.unwrap(method))
            names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
            # Buffers are registered by a string. Theirs are tables, weights or indices.
            strings = (text for text in inspect.unwrap(method).__code__.co_consts if isinstance(text, str))
            names |= {text for text in strings if re.search("psi|weights|idx|pct|quad_weight", text)}
    return names
