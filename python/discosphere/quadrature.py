"""Grids: where a field's points lie, and how much of the sphere each stands for."""

import importlib
import json
import math
from collections.abc import Iterable
from typing import Any, SupportsFloat

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from . import _native
from ._arguments import array, integer, integers, number, numbers, text
from ._memory import memory_of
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
    """Where a field's points lie. Immutable; in radians, except in `from_latlon`.

    A regular grid has rings of constant colatitude, all with the same evenly spaced longitudes. Any other is
    flat: a list of points, each with an area. A field has the shape (batch, channels, *grid.shape). A
    colatitude is 0 at the north pole and π at the south pole, and longitudes run east.

    The constructor gives a named, regular grid of shape (nlat, nlon), north first and from longitude 0. The
    static methods give the other kinds.

    Args:
        name: "equiangular" (even steps in colatitude, with both poles), "legendre-gauss", "lobatto",
            "equiangular-trapezoidal" or "trapezoidal" (even steps in its cosine, with both poles), or
            "equidistant" (the same without the north pole).
        nlat: the number of rings.
        nlon: the number of points on each.
    """

    _native: _native.Grid

    def __init__(self, name: str, nlat: int, nlon: int) -> None:
        self._set_native(_named_native(text("grid", name), nlat, nlon))
        self._native.compute()

    @staticmethod
    def _from_native(native: Any) -> "Grid":
        grid = Grid.__new__(Grid)
        grid._set_native(native)
        return grid

    def _set_native(self, native: Any) -> None:
        self._native = native
        # torch.compile cannot ask the library for these two.
        self._wind_spec = _native.wind_spec(native)
        # What a spec names only by a digest. All layers on this grid share it.
        self._user_points = self._point_table() if self.name == "points" else None

    @staticmethod
    def from_rings(
        colatitudes: Iterable[SupportsFloat],
        weights: Iterable[SupportsFloat] | None,
        nlon: int,
        first_longitude: float = 0.0,
    ) -> "Grid":
        """A regular grid of shape (rings, nlon), with your own rings.

        Args:
            colatitudes: one for each ring, in radians, increasing.
            weights: one for each ring, in proportion to its area; they are scaled to sum to 2. With None, a
                ring gets the area between the midpoints to its neighbours, and an edge ring all of it up to
                its pole, with a warning if that is far.
            nlon: the number of points on each ring.
            first_longitude: that of a ring's first point, in radians.
        """
        native, warning = _native.Grid.from_rings(
            numbers("colatitudes", colatitudes),
            [] if weights is None else numbers("weights", weights),
            integer("nlon", nlon),
            number("first_longitude", first_longitude),
        )
        warn_the_caller(warning)
        return Grid._from_native(native)

    @staticmethod
    def healpix(nside: int, order: str = "ring") -> "Grid":
        """The HEALPix grid of shape (12 * nside**2,), whose points have equal areas.

        `nside` is the number of points along a side of its 12 faces. `order` is "ring", "nested"
        (for an nside that is a power of two) or "xy" (as in earth2grid).
        """
        return Grid._from_native(_native.Grid.healpix(integer("nside", nside), text("order", order)))

    @staticmethod
    def octahedral(n: int) -> "Grid":
        """ECMWF's O_n, of shape (4n² + 36n,): `n` Gaussian rings from either pole, of 20, 24 ... points."""
        return Grid._from_native(_native.Grid.octahedral(integer("n", n)))

    @staticmethod
    def reduced_gaussian(points_per_ring: Any) -> "Grid":
        """Gaussian rings of unequal lengths, as a grid of shape (sum(points_per_ring),).

        `points_per_ring` runs from the north pole to the south pole, as a GRIB file's `pl` does.
        """
        given = array("points_per_ring", points_per_ring)
        with unset_fake_temporarily():
            lengths = given.tolist()
        if given.dim() != 1 or not all(length.is_integer() for length in lengths):
            raise ValueError(
                f"points_per_ring is {points_per_ring!r}; expected a whole number for each ring. "
                "The lengths of a grid such as N320 follow no rule, so take them from its file"
            )
        return Grid._from_native(
            _native.Grid.reduced_gaussian(integers("points_per_ring", map(int, lengths)))
        )

    @staticmethod
    def from_points(colatitudes: Any, longitudes: Any, areas: Any = None) -> "Grid":
        """Any points, from arrays of one shape, with one or two dimensions. That is the grid's shape.

        `colatitudes` and `longitudes` are in radians. `areas` are in steradians, and by default equal shares
        of the sphere. A point of area 0 is never read.
        """
        theta = array("colatitudes", colatitudes)
        others = {"longitudes": array("longitudes", longitudes)}
        if areas is not None:
            others["areas"] = array("areas", areas, masked=0)
        for name, other in others.items():
            if other.shape != theta.shape or theta.dim() not in (1, 2):
                raise ValueError(
                    f"colatitudes has shape {tuple(theta.shape)} and {name} {tuple(other.shape)}; "
                    "expected one entry per point in each, in one or two dimensions. "
                    "For a file's two axes use from_latlon"
                )
        area_memory = (0, 0) if areas is None else memory_of(others["areas"])
        return Grid._from_native(
            _native.Grid.from_points(
                memory_of(theta), memory_of(others["longitudes"]), area_memory, list(theta.shape)
            )
        )

    @staticmethod
    def from_latlon(lat: Any, lon: Any) -> "Grid":
        """From a file's two axes `lat` and `lon`, in degrees, as they come. The shape is (len(lat),
        len(lon)).

        Fields keep the file's order. Longitudes that circle the globe evenly give a regular grid, with exact
        nodes and weights if it is a named one. Any others give a flat one, a regional box.
        """
        axes = {"lat": array("lat", lat), "lon": array("lon", lon)}
        for name, axis in axes.items():
            if axis.dim() != 1:
                raise ValueError(
                    f"{name} has shape {tuple(axis.shape)}; expected an axis, of one dimension. "
                    "For coordinates of every point use from_points, in radians"
                )
        with unset_fake_temporarily():
            native, warning = _native.Grid.from_latlon(axes["lat"].tolist(), axes["lon"].tolist())
        warn_the_caller(warning)
        return Grid._from_native(native)

    @property
    def name(self) -> str:
        """A named grid's, or custom, latlon, box, healpix, octahedral, reduced-gaussian or points."""
        return self._native.name

    @property
    def is_regular(self) -> bool:
        """Whether all rings have the same longitudes, evenly spaced round the globe."""
        return self._native.is_regular

    @property
    def shape(self) -> tuple[int, ...]:
        """The last axes of a field: (nlat, nlon), or (npoints,) for a grid of one dimension."""
        return tuple(self._native.shape)

    @property
    def npoints(self) -> int:
        """The number of points."""
        return math.prod(self.shape)

    @property
    def coords(self) -> torch.Tensor:
        """(npoints, 2), in float64: each point's colatitude and longitude in radians, in the order of a
        field.
        """
        return self._point_table()[:2].T.contiguous()

    @property
    def areas(self) -> torch.Tensor:
        """(npoints,), in float64: each point's area in steradians, in the order of a field."""
        return self._point_table()[2].clone()

    @property
    def node_spacing(self) -> float:
        """The largest distance between neighbours, in radians.

        It is the default `theta_cutoff` of a layer that is built grid first or has a flat grid.
        """
        return self._native.node_spacing()

    @property
    def nlat(self) -> int:
        """The number of rings. After `from_points`, the number of rows, which is 1 in one dimension."""
        return self._native.nlat

    @property
    def nlon(self) -> int:
        """The number of points on the longest ring, or after `from_points` in a row."""
        return self._native.nlon

    @property
    def points_per_ring(self) -> list[int]:
        """The length of each of the nlat rings. A grid from `from_points` has none, and raises."""
        return self._native.points_per_ring

    @property
    def colatitudes(self) -> torch.Tensor:
        """(nlat,), in radians and float64: north first, unless `from_latlon` got them south first."""
        return torch.tensor(self._native.colatitudes, dtype=torch.float64)

    @property
    def weights(self) -> torch.Tensor:
        """(nlat,), in float64: each ring's quadrature weight.

        They sum to 2, except on the equidistant grid, and on a band or a box from `from_latlon`.
        """
        return torch.tensor(self._native.weights, dtype=torch.float64)

    @property
    def first_longitude(self) -> float:
        """That of the first point on each ring of a regular grid, in radians."""
        return self._native.first_longitude

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._native.equals(other._native)

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        if self.name == "custom" or self._is_plainly_named():
            return f"Grid({self.name!r}, {self.nlat}, {self.nlon})"
        return f"Grid({self._native.text})"

    def _is_plainly_named(self) -> bool:
        return json.loads(self._native.json).keys() == {"name", "nlat", "nlon"} if self.is_regular else False

    def _point_table(self) -> torch.Tensor:
        """(3, npoints): colatitudes, longitudes and areas."""
        with torch.inference_mode(False), unset_fake_temporarily():
            return torch.frombuffer(self._native.points(), dtype=torch.float64).view(3, -1)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_plainly_named():
            return Grid, (self.name, *self.shape)
        if self.name != "custom":
            return _unpickle_grid, (
                self._native.json,
                bytes(self._native.points()) if self.name == "points" else b"",
            )
        return Grid.from_rings, (
            self._native.colatitudes,
            self._native.weights,
            self.nlon,
            self.first_longitude,
        )


def _named_native(name: str, nlat: int, nlon: int) -> _native.Grid:
    """Its rings are computed on first use, which takes seconds for the largest."""
    return _native.Grid.named(name, integer("nlat", nlat), integer("nlon", nlon))


def _unpickle_grid(saved: str, points: bytes) -> Grid:
    """Pickles name this function, so it keeps its name and place."""
    return Grid._from_native(_native.Grid.saved(saved, points))


def __getattr__(name: str) -> Any:
    """torch-harmonics has QuadratureS2 here. Importing it at the top would be a cycle."""
    if name == "QuadratureS2":
        return importlib.import_module(".sht", __package__).QuadratureS2
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def precompute_latitudes(nlat: int, grid: str = "equiangular") -> tuple[torch.Tensor, torch.Tensor]:
    """The colatitudes and quadrature weights of the `nlat` rings of the Grid with the name `grid`.

    Both are (nlat,), in float64. Colatitudes are in radians, north first.
    """
    rings = Grid(grid, nlat, 1)
    return rings.colatitudes, rings.weights


def precompute_longitudes(nlon: int) -> torch.Tensor:
    """`nlon` longitudes, evenly spaced from 0: (nlon,), in radians and float64."""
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
    """The `n` nodes of the Gauss-Legendre rule from `a` to `b`, and their weights: each (n,), in float64."""
    return _rule("legendre-gauss", n, a, b)


def lobatto_weights(
    n: int, a: float = -1.0, b: float = 1.0, tol: float = 1e-16, maxiter: int = 100
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `n` nodes of the Gauss-Lobatto rule from `a` to `b`, and their weights: each (n,), in float64.

    They are exact to rounding; `tol` and `maxiter` are accepted as in torch-harmonics, and change nothing.
    """
    return _rule("lobatto", n, a, b)


def clenshaw_curtiss_weights(n: int, a: float = -1.0, b: float = 1.0) -> tuple[torch.Tensor, torch.Tensor]:
    """The `n` nodes of the Clenshaw-Curtis rule from `a` to `b`, and their weights: each (n,), in float64.

    The name has torch-harmonics' spelling.
    """
    return _rule("equiangular", n, a, b)
