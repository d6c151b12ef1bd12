"""Grids: where a field's points lie, and how much of the sphere each stands for."""

import math
from collections.abc import Iterable
from typing import Any, SupportsFloat

import torch

from . import _native
from ._arguments import Integers, integer, integers, number, numbers, text
from ._warnings import warn_the_caller

__all__ = [
    "Grid",
    "clenshaw_curtiss_weights",
    "legendre_gauss_weights",
    "lobatto_weights",
    "precompute_latitudes",
    "precompute_longitudes",
]


class Grid:
    """Rings of constant colatitude, north first, with evenly spaced longitudes. Immutable; in radians."""

    _native: _native.Grid

    def __init__(self, name: str, nlat: int, nlon: int) -> None:
        """A named grid: equiangular, legendre-gauss, lobatto, (equiangular-)trapezoidal or equidistant."""
        self._native = _named(text("grid", name), nlat, nlon)
        self._native.compute()

    @staticmethod
    def from_rings(
        colatitudes: Iterable[SupportsFloat],
        weights: Iterable[SupportsFloat] | None,
        nlon: int,
        first_longitude: float = 0.0,
    ) -> "Grid":
        """Your own rings. Without `weights`, each gets the area between the midpoints to its neighbours, and
        an edge ring all of it up to its pole, with a warning if that is far."""
        native, warning = _native.Grid.from_rings(
            numbers("colatitudes", colatitudes),
            [] if weights is None else numbers("weights", weights),
            integer("nlon", nlon),
            number("first_longitude", first_longitude),
        )
        warn_the_caller(warning)
        return _wrap(native)

    @property
    def name(self) -> str:
        """`"custom"` for a grid made from rings."""
        return self._native.name

    @property
    def nlat(self) -> int:
        return self._native.nlat

    @property
    def nlon(self) -> int:
        return self._native.nlon

    @property
    def shape(self) -> tuple[int, int]:
        return self.nlat, self.nlon

    @property
    def colatitudes(self) -> torch.Tensor:
        return torch.tensor(self._native.colatitudes, dtype=torch.float64)

    @property
    def weights(self) -> torch.Tensor:
        """One per ring. They sum to 2, except on the equidistant grid."""
        return torch.tensor(self._native.weights, dtype=torch.float64)

    @property
    def first_longitude(self) -> float:
        return self._native.first_longitude

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._native.equals(other._native)

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        return f"Grid({self.name!r}, {self.nlat}, {self.nlon})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.name != "custom":
            return Grid, (self.name, *self.shape)
        return Grid.from_rings, (
            self._native.colatitudes,
            self._native.weights,
            self.nlon,
            self.first_longitude,
        )


def _named(name: str, nlat: int, nlon: int) -> _native.Grid:
    """Its rings are computed on first use, which takes seconds for the largest."""
    return _native.Grid.named(name, integer("nlat", nlat), integer("nlon", nlon))


def _wrap(native: _native.Grid) -> Grid:
    grid = Grid.__new__(Grid)
    grid._native = native
    return grid


def _layer_grid(side: str, grid: str | Grid, shape: Integers) -> Grid:
    """From a layer's `grid_in` and `in_shape`, or `grid_out` and `out_shape`."""
    sizes = tuple(integers(f"{side}_shape", shape))
    if len(sizes) != 2:
        raise ValueError(f"{side}_shape is {shape!r}; expected (nlat, nlon)")
    if not isinstance(grid, Grid):
        return _wrap(_named(text(f"grid_{side}", grid), *sizes))
    if grid.shape != sizes:
        raise ValueError(
            f"grid_{side} is {grid} and the shape given for it is {sizes}; expected {grid.shape}"
        )
    return grid


def precompute_latitudes(nlat: int, grid: str = "equiangular") -> tuple[torch.Tensor, torch.Tensor]:
    """Colatitudes, north first, and quadrature weights, in float64."""
    rings = Grid(grid, nlat, 1)
    return rings.colatitudes, rings.weights


def precompute_longitudes(nlon: int) -> torch.Tensor:
    """Evenly spaced from 0, in float64."""
    count = Grid("equiangular", 2, nlon).nlon
    return torch.arange(count, dtype=torch.float64) * (2 * math.pi / count)


def _rule(grid: str, n: int, a: float, b: float) -> tuple[torch.Tensor, torch.Tensor]:
    start, end = number("a", a), number("b", b)
    if not math.isfinite(end - start):
        raise ValueError(f"a is {start} and b is {end}; expected the ends of a finite interval")
    colatitudes, weights = precompute_latitudes(integer("n", n), grid)
    half = (end - start) / 2
    return (start + end) / 2 + half * colatitudes.cos().flip(0), half * weights.flip(0)


def legendre_gauss_weights(n: int, a: float = -1.0, b: float = 1.0) -> tuple[torch.Tensor, torch.Tensor]:
    """The n nodes of the Gauss-Legendre rule, from a to b, and their weights, in float64."""
    return _rule("legendre-gauss", n, a, b)


def lobatto_weights(
    n: int, a: float = -1.0, b: float = 1.0, tol: float = 1e-16, maxiter: int = 100
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same for the Gauss-Lobatto rule. They are exact to rounding, whatever `tol` and `maxiter` say."""
    return _rule("lobatto", n, a, b)


def clenshaw_curtiss_weights(n: int, a: float = -1.0, b: float = 1.0) -> tuple[torch.Tensor, torch.Tensor]:
    """The same for the Clenshaw-Curtis rule, which torch-harmonics spells this way."""
    return _rule("equiangular", n, a, b)
