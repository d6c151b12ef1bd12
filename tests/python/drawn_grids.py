"""Small random grids of every kind, each with its points as the dense references have them."""

from typing import NamedTuple

import dense
import numpy as np
import points

import discosphere as ds

NAMES = ["equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal"]


class Drawn(NamedTuple):
    grid: ds.Grid
    points: points.Points


def named(rng):
    name, nlat, nlon = rng.choice(NAMES), rng.randint(3, 9), rng.choice([rng.randint(2, 14), 8, 16, 36])
    return Drawn(ds.Grid(name, nlat, nlon), points.regular(nlat, nlon, name))


def long_rings(rng):
    """Here a convolution takes the polar rings through an FFT, and the others directly."""
    name, nlat, nlon = rng.choice(NAMES[:2]), rng.randint(10, 12), rng.choice([45, 48])
    return Drawn(ds.Grid(name, nlat, nlon), points.regular(nlat, nlon, name))


def from_a_file(rng):
    """A named grid in a file's order: perhaps south first, and from another longitude."""
    name, nlat, nlon = rng.choice(NAMES[:2]), rng.randint(4, 9), rng.randint(8, 14)
    theta, weights = np.stack(dense.rings(nlat, name))[:, :: rng.choice([1, -1])]
    first = rng.choice([-180, -360 / nlon * (rng.randint(0, 3) + 0.3)])
    grid = ds.Grid.from_latlon(90 - np.degrees(theta), first + np.arange(nlon) * 360 / nlon)
    return Drawn(grid, points.from_rings(theta, weights, nlon, np.radians(first)))


def _latitudes(rng):
    """Evenly spaced and clear of the poles, with the weights of their cells."""
    step, count = rng.uniform(8, 15), rng.randint(3, 7)
    lat = (rng.uniform(40, 75) - step * np.arange(count))[:: rng.choice([1, -1])]
    return lat, np.sin(np.radians(lat + step / 2)) - np.sin(np.radians(lat - step / 2))


def band(rng):
    (lat, weights), nlon = _latitudes(rng), rng.randint(8, 14)
    grid = ds.Grid.from_latlon(lat, np.arange(nlon) * 360 / nlon)
    return Drawn(grid, points.from_rings(np.radians(90 - lat), weights, nlon))


def box(rng):
    (lat, weights), step = _latitudes(rng), rng.uniform(8, 20)
    lon = rng.uniform(-100, 0) + step * np.arange(rng.randint(3, 9))
    theta, east = np.meshgrid(np.radians(90 - lat), np.radians(lon), indexing="ij")
    areas = np.repeat(weights * np.radians(step), len(lon))
    return Drawn(ds.Grid.from_latlon(lat, lon), points.Points(theta.ravel(), east.ravel(), areas))


def healpix(rng):
    order = rng.choice(["ring", "nested", "xy"])
    side = rng.choice([1, 2, 2] if order == "nested" else [1, 2, 3])
    return Drawn(ds.Grid.healpix(side, order), points.healpix(side, order))


def octahedral(rng):
    n = rng.randint(1, 2)
    return Drawn(ds.Grid.octahedral(n), points.octahedral(n))


def reduced(rng):
    half = [rng.randint(3, 18) for _ in range(rng.randint(1, 3))]
    counts = half + (half[::-1] if rng.random() < 0.5 else [rng.randint(19, 22) for _ in range(2)])
    return Drawn(ds.Grid.reduced_gaussian(counts), points.reduced_gaussian(np.array(counts)))


def scattered(rng):
    """A list or a mesh. Some points may repeat, and some may have no area."""
    shape = rng.choice([(rng.randint(5, 80),), (rng.randint(2, 8), rng.randint(3, 9))])
    numbers = np.random.default_rng(rng.getrandbits(32))
    theta, lon = np.arccos(numbers.uniform(-1, 1, shape)), numbers.uniform(-np.pi, np.pi, shape)
    area = numbers.uniform(0.5, 1.5, shape) * 4 * np.pi / theta.size
    if rng.random() < 0.3:
        theta[0], lon[0] = theta[1], lon[1]
    if rng.random() < 0.3:
        area.flat[1::3] = 0
    return Drawn(
        ds.Grid.from_points(theta, lon, area), points.Points(theta.ravel(), lon.ravel(), area.ravel())
    )


# Regular grids are listed more often, since only a pair of them reaches the regular kernels.
GLOBAL_RINGS = [named] * 5 + [from_a_file] * 2 + [healpix] * 2 + [octahedral, reduced]
WHOLE_RINGS = [*GLOBAL_RINGS, band]
ANY = [*WHOLE_RINGS, named, named, box, scattered]


def draw_grid(rng, kinds=ANY):
    return rng.choice(kinds)(rng)
