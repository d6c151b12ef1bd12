"""Short checks of each kernel against plain PyTorch, for `python -m discosphere`."""

import math
from collections.abc import Callable
from functools import partial

import torch

from . import (
    AvgPool2dS2,
    DiscreteContinuousConvS2,
    FilterBasis,
    Grid,
    InverseRealSHT,
    NeighborhoodAttentionS2,
    RealSHT,
)

_NLAT, _NLON, _CHANNELS, _CUTOFF = 10, 20, 8, 0.7
_SHAPE = (_NLAT, _NLON)
_Function = Callable[[torch.Tensor], torch.Tensor]


def _cosines() -> torch.Tensor:
    """Of the distance between each two points."""
    theta, phi = Grid("equiangular", *_SHAPE).coords.T
    points = torch.stack([theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()])
    return points.T @ points


def _disks() -> torch.Tensor:
    """[centre, point]: the point's share of the sphere if it lies in the centre's disk, else 0."""
    return (_cosines() >= math.cos(1.001 * _CUTOFF)) * Grid("equiangular", *_SHAPE).areas / (4 * math.pi)


def _convolution(algorithm: str) -> tuple[torch.nn.Module, _Function]:
    flat = FilterBasis.custom(1, lambda u, phi: torch.ones_like(u)[:, None])
    layer = DiscreteContinuousConvS2(
        _CHANNELS, _CHANNELS, _SHAPE, _SHAPE, None, flat, "none", theta_cutoff=_CUTOFF, algorithm=algorithm
    )
    weight = layer.weight.detach().double().flatten(1)
    return layer, lambda x: (weight @ x.flatten(2) @ _disks().T).view_as(x)


def _attention() -> tuple[torch.nn.Module, _Function]:
    layer = NeighborhoodAttentionS2(_CHANNELS, _SHAPE, _SHAPE, scale=0.5, theta_cutoff=_CUTOFF)
    q, k, v, proj = (weight.detach().double().flatten(1) for weight in layer._weights())

    def dense(x: torch.Tensor) -> torch.Tensor:
        rows = x.flatten(2)
        shares = (0.5 * (q @ rows).mT @ (k @ rows) + _disks().log()).softmax(-1)
        return (proj @ v @ rows @ shares.mT).view_as(x)

    return layer, dense


def _pooling() -> tuple[torch.nn.Module, _Function]:
    return AvgPool2dS2(2, grid=None), lambda x: torch.nn.functional.avg_pool2d(x, 2)


def _harmonics() -> tuple[torch.nn.Module, _Function]:
    """There and back, a field keeps its degrees 0 and 1. Their kernel is (1 + 3 cos distance) / 4π."""
    grid = Grid("equiangular", *_SHAPE)
    kernel = (1 + 3 * _cosines()) * grid.areas / (4 * math.pi)
    layer = torch.nn.Sequential(RealSHT(grid, 2), InverseRealSHT(grid, 2))
    return layer, lambda x: (x.flatten(2) @ kernel.T).view_as(x)


CHECKS: dict[str, Callable[[], tuple[torch.nn.Module, _Function]]] = {
    "direct convolution": partial(_convolution, "direct"),
    "spectral convolution": partial(_convolution, "spectral"),
    "attention": _attention,
    "pooling": _pooling,
    "harmonic transforms": _harmonics,
}


def relative_error(name: str, device: torch.device) -> float:
    """Over the output and the input's gradient, in float32. NaN if either holds one."""
    layer, dense = CHECKS[name]()
    x = torch.randn(2, _CHANNELS, *_SHAPE, dtype=torch.float64, requires_grad=True)
    expected = dense(x)
    found = layer.to(device)(x.to(device, torch.float32)).to("cpu", torch.float64)
    grad = torch.randn_like(expected)
    pairs = [
        (found, expected),
        (*torch.autograd.grad(found, x, grad), *torch.autograd.grad(expected, x, grad)),
    ]
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).detach().max())
