"""Layers on flat grids as slow, dense float64 code. Small grids only; fields are (N, C, points)."""

from typing import NamedTuple

import dense
import numpy as np
import torch
from scipy import special


class Points(NamedTuple):
    theta: np.ndarray
    lon: np.ndarray
    area: np.ndarray  # steradians


def from_rings(theta, weights, counts, first=0.0):
    counts, first = np.broadcast_to(counts, len(theta)), np.broadcast_to(first, len(theta))
    lon = np.concatenate([f + 2 * np.pi * np.arange(n) / n for f, n in zip(first, counts, strict=True)])
    return Points(np.repeat(theta, counts), lon, np.repeat(2 * np.pi * weights / counts, counts))


def regular(nlat, nlon, grid="equiangular"):
    return from_rings(*dense.rings(nlat, grid), nlon)


def reduced_gaussian(counts):
    return from_rings(*dense.rings(len(counts), "legendre-gauss"), counts)


def octahedral(n):
    half = 20 + 4 * np.arange(n)
    return reduced_gaussian(np.concatenate([half, half[::-1]]))


def healpix(n, order="ring"):
    face, rest = np.divmod(np.arange(12 * n * n), n * n)
    if order == "nested":

        def every_other_bit(v):
            return sum((v >> 2 * b & 1) << b for b in range(16))

        x, y = every_other_bit(rest), every_other_bit(rest >> 1)
    else:
        row, column = np.divmod(rest, n)
        x, y = n - 1 - row, n - 1 - column
    ring = (face // 4 + 2) * n - x - y - 1
    c = np.minimum(ring, 4 * n - ring)
    z = np.where(c < n, np.sign(2 * n - ring) * (1 - c * c / (3 * n * n)), 4 / 3 - 2 * ring / (3 * n))
    m = np.minimum(c, n)
    lon = np.pi / 4 * (((2 * (face % 4) + (face // 4 != 1)) * m + x - y) % (8 * m)) / m
    index = np.lexsort((lon, ring)) if order == "ring" else slice(None)
    return Points(np.arccos(z)[index], lon[index], np.full(12 * n * n, np.pi / (3 * n * n)))


def disk(centres, points, regular=False):
    """(r, phi), each indexed [centre, point]. Between `regular` grids, a pole's points have bearings."""
    dlon = (points.lon[None, :] - centres.lon[:, None] + 1e-13) % (2 * np.pi) - 1e-13
    r, phi = dense.disk_coordinates(centres.theta[:, None], points.theta[None, :], dlon)
    return r, phi if regular else np.where((r < 1e-9) | (r > np.pi - 1e-9), 0, phi)


def disco_matrix(
    source,
    target,
    kind,
    shape,
    cutoff,
    mode="nodal",
    transposed=False,
    zero_support="legacy",
    release="0.9.3",
    regular_shapes=None,
):
    """Psi[k, output point, input point]. Between two regular grids, pass their shapes."""
    regular = regular_shapes is not None
    r, phi = (a.T for a in disk(source, target, regular)) if transposed else disk(target, source, regular)
    radius, a, psi = 1.001 * cutoff, source.area / (4 * np.pi), []
    ring_length = regular_shapes[1][1] if regular else 1

    def total(h):
        """There, the points of an output ring share their mean."""
        return np.repeat((h * a).sum(1).reshape(-1, ring_length).mean(1), ring_length)[:, None]

    def guard(s):
        return np.maximum(s, 1e-9) if dense.since(release, "0.9.1") else s + 1e-9

    for f, own, isotropic in dense.basis(kind, shape, r, phi, radius, release):
        own = (own | (zero_support == "include")) & (r <= radius)
        f = np.where(own, f, 0)
        if mode == "modal" and not isotropic:
            f = f - own * total(f) / guard(total(own))
        counted = (total(own) > 0).sum() if zero_support == "exclude" else len(f)
        scales = {
            "mean": total(abs(f)).sum() / max(counted, 1),
            "support": total(own),
            "geometric": (1 - np.cos(cutoff)) / 4,
        }
        if mode == "none":
            psi.append(f * (a > 0) if release in ("0.8.0", "0.9.0") else f * a)
        else:
            psi.append(f * a / guard(scales.get(mode, total(abs(f)))))
    return torch.from_numpy(np.stack(psi))


def disco(psi, params, x, groups=1):
    z = torch.einsum("kqp,bcp->bckq", psi, x).unflatten(1, (groups, -1))
    y = torch.einsum("gock,bgckq->bgoq", params["weight"].unflatten(0, (groups, -1)), z).flatten(1, 2)
    return y + params["bias"][:, None] if "bias" in params else y


def attention(source, target, params, query, key, value, heads=1, cutoff=None, mask=None):
    """Global without a cutoff. `mask` is (N or 1, 1, points)."""

    def project(name, t):
        t = torch.einsum("oc,bcn->bno", params[f"{name}_weights"][:, :, 0, 0], t) + params.get(
            f"{name}_bias", 0
        )
        t = t.unflatten(2, (heads, -1)).transpose(1, 2)
        if f"{name}_norm_weights" in params:
            wide = t.to(torch.promote_types(t.dtype, torch.float32))  # as PyTorch's own norm
            wide = wide * (wide.square().mean(-1, keepdim=True) + 2**-23).rsqrt()
            t = wide.to(t.dtype) * (1 + params[f"{name}_norm_weights"])
        return t

    q, k, v = project("q", query), project("k", hidden(key, mask)), project("v", hidden(value, mask))
    measure = torch.from_numpy(source.area * (disk(target, source)[0] <= 1.001 * (cutoff or 4)))
    measure = measure.to(q.dtype)
    measure = measure if mask is None else measure * mask[:, :, None]
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(measure == 0, torch.finfo(q.dtype).min)
    e = measure * (scores - scores.detach().amax(-1, keepdim=True)).exp()
    mixed = (ratio(e @ v, e.sum(-1, keepdim=True))).transpose(1, 2).flatten(2)
    return (mixed @ params["proj_weights"][:, :, 0, 0].T + params.get("proj_bias", 0)).mT


def ratio(top, bottom):
    return top / torch.where(bottom > 0, bottom, 1)


def resample_matrix(source, target):
    """The source lies on rings, in any order."""
    thetas = np.unique(source.theta)
    rows = []  # for each ring, its interpolation to the target's longitudes
    for theta in thetas:
        on = np.flatnonzero(source.theta == theta)
        rows.append(np.zeros((len(target.lon), len(source.lon))))
        rows[-1][:, on] = np.stack(
            [np.interp(target.lon, source.lon[on], e, period=2 * np.pi) for e in np.eye(len(on))], 1
        )

    def pole(theta):
        return np.broadcast_to((source.theta == theta) / np.sum(source.theta == theta), rows[0].shape)

    if thetas[0] > 1e-12:
        rows, thetas = [pole(thetas[0]), *rows], np.append(0, thetas)
    if thetas[-1] < np.pi - 1e-12:
        rows, thetas = [*rows, pole(thetas[-1])], np.append(thetas, np.pi)
    return torch.from_numpy(
        sum(
            np.interp(target.theta, thetas, e)[:, None] * row
            for e, row in zip(np.eye(len(thetas)), rows, strict=True)
        )
    )


def hidden(x, mask):
    return x if mask is None else torch.where(mask, x, 0)


def masked_mean(matrix, x, mask):
    """Pooling or interpolation, given as matrix[output point, input point], over the valid points."""
    return ratio(hidden(x, mask) @ matrix.T, mask.double() @ matrix.T)


def fill(grid, cutoff, x, mask):
    measure = torch.from_numpy(grid.area * (disk(grid, grid)[0] <= 1.001 * cutoff))
    return torch.where(mask, x, masked_mean(measure, x, mask))


def conservative_matrix(source, target):
    """Both lie on rings that cover the sphere."""

    def cells(grid):
        north_of = grid.theta[None, :] < grid.theta[:, None] - 1e-9
        on_ring = abs(grid.theta[None, :] - grid.theta[:, None]) <= 1e-9
        top, half = north_of @ grid.area, np.pi / on_ring.sum(1)
        return (top, top + on_ring @ grid.area), np.stack([-half, half]) + grid.lon % (2 * np.pi)

    def overlap(rows, columns):
        return np.maximum(np.minimum.outer(rows[1], columns[1]) - np.maximum.outer(rows[0], columns[0]), 0)

    (bands_in, columns_in), (bands_out, columns_out) = cells(source), cells(target)
    shared = overlap(bands_out, bands_in) * sum(
        overlap(columns_out, columns_in + 2 * np.pi * n) for n in (-1, 0, 1)
    )
    return torch.from_numpy(shared / shared.sum(1, keepdims=True))


def pooling_matrix(grid, shape, sizes, strides, paddings):
    """[output ring, output longitude, input point] on a regular grid. Windows start in the north."""
    windows = []
    for extent, size, stride, padding, wraps in zip(
        shape, sizes, strides, paddings, (False, True), strict=True
    ):
        taps = np.arange(-padding, extent + padding - size + 1, stride)[:, None] + np.arange(size)
        windows.append(((taps % extent if wraps else taps)[..., None] == np.arange(extent)).sum(1))
    if grid.theta[0] > grid.theta[-1]:
        windows[0] = windows[0][::-1, ::-1]
    matrix = torch.from_numpy(np.einsum("ji,qp,ip->jqip", *windows, grid.area.reshape(shape))).flatten(2)
    return matrix / matrix.sum(2, keepdim=True)


def healpix_pooling_matrix(side, factor, order):
    """In nested order a pixel's children follow one another. The other orders are found by position."""

    def nested_numbers(n):
        return disk(healpix(n, order), healpix(n, "nested"))[0].argmin(1)

    is_child = nested_numbers(side // factor)[:, None] == nested_numbers(side) // factor**2
    return torch.from_numpy(is_child / factor**2)


class Harmonics:
    """The transforms as sums over SciPy's harmonics. `nlon` is that of a regular grid."""

    def __init__(self, grid, lmax, nlon=None, vector=False, norm="ortho", csphase=True):
        degree, order = np.arange(lmax)[:, None, None], np.arange(lmax)[:, None]
        if vector:
            theta = grid.theta.clip(1e-8, np.pi - 1e-8)
            south, east = np.moveaxis(special.sph_harm_y(degree, order, theta, grid.lon, diff_n=1)[1], -1, 0)
            basis = np.array([[south, east / np.sin(theta)], [east / np.sin(theta), -south]])
        else:
            basis = special.sph_harm_y(degree, order, grid.theta, grid.lon)[None, None]
        basis = basis * (1 if csphase else (-1.0) ** order)  # [kind of coefficient, component, l, m, point]
        factor = {"ortho": 1, "four-pi": 4 * np.pi, "schmidt": 4 * np.pi / (2 * degree + 1)}[norm] ** 0.5
        counts = np.where((order == 0) | (2 * order == nlon), 1, 2)
        squares = np.maximum(degree * (degree + 1), 1) if vector else 1

        def as_matrix(table):
            return torch.from_numpy(table).permute(0, 2, 3, 1, 4).flatten(3).flatten(0, 2)

        self._analysis = as_matrix(basis.conj() * grid.area * factor / squares)
        self._synthesis = as_matrix(basis * counts / factor)

    def to_coefficients(self, x):
        return (x + 0j) @ self._analysis.T

    def to_field(self, a):
        return (a @ self._synthesis).real
