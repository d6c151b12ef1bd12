"""Convolution, attention and harmonic transforms on the sphere, with torch-harmonics' names."""

from . import _library  # isort: skip  (first: it checks PyTorch's version before anything is loaded)
from . import (
    _flops,  # noqa: F401
    attention,
    disco,
    distributed,
    fields,
    filter_basis,
    quadrature,
    resample,
    sht,
    spectral_convolution,
)
from ._checkpoint import LayerRecord, load, migrate, save
from ._convert import convert
from ._layer import clear_cache
from ._patch import patch, unpatch
from .attention import AttentionS2, NeighborhoodAttentionS2
from .disco import DiscreteContinuousConvS2, DiscreteContinuousConvTransposeS2
from .fields import FillS2, from_cartesian, to_cartesian
from .filter_basis import FilterBasis
from .quadrature import Grid
from .resample import AvgPool1dS2, AvgPool2dS2, AvgPool3dS2, ResampleS2
from .sht import InverseRealSHT, InverseRealVectorSHT, QuadratureS2, RealSHT, RealVectorSHT
from .spectral_convolution import SpectralConvS2

__version__ = _library.VERSION

__all__ = [
    "AttentionS2",
    "AvgPool1dS2",
    "AvgPool2dS2",
    "AvgPool3dS2",
    "DiscreteContinuousConvS2",
    "DiscreteContinuousConvTransposeS2",
    "FillS2",
    "FilterBasis",
    "Grid",
    "InverseRealSHT",
    "InverseRealVectorSHT",
    "LayerRecord",
    "NeighborhoodAttentionS2",
    "QuadratureS2",
    "RealSHT",
    "RealVectorSHT",
    "ResampleS2",
    "SpectralConvS2",
    "attention",
    "clear_cache",
    "convert",
    "disco",
    "distributed",
    "fields",
    "filter_basis",
    "from_cartesian",
    "load",
    "migrate",
    "patch",
    "quadrature",
    "resample",
    "save",
    "sht",
    "spectral_convolution",
    "to_cartesian",
    "unpatch",
]
