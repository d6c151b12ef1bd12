"""Random layers of every kind between random grids, each with its dense reference."""

from collections.abc import Callable
from dataclasses import dataclass

import drawn_grids
import numpy as np
import points
import torch
from drawn_grids import GLOBAL_RINGS, WHOLE_RINGS, draw_grid

import discosphere as ds


@dataclass
class Case:
    layer: torch.nn.Module
    # Takes the parameters by name, the mask or None, and the inputs. Grids' axes are flattened.
    reference: Callable
    inputs: list  # the shape of each, less the batch
    output: tuple
    mask: str = "per channel"  # or "per sample", "needed" or "none"; it lies on the last input
    complex_input: bool = False
    keeps_type: bool = True
    noise: float = 1e-12  # the error of the reference itself, in each number
    roundings: int = 1  # how many steps in a row round their results to the type


def _channels(rng):
    """Mostly few, and at times enough for whole vectors and the tiles of a tensor core."""
    return rng.choice([rng.randint(1, 5)] * 4 + [rng.randint(6, 19), rng.choice([8, 16, 32])])


def _cutoff(rng):
    return rng.choice([rng.uniform(0.3, 1.2), rng.uniform(0.3, 3.1)])


def _basis(rng):
    pair = rng.randint(1, 3), rng.randint(1, 3)
    return rng.choice(
        [
            ("piecewise linear", (rng.randint(1, 4), rng.randint(1, 4))),
            ("morlet", pair),
            ("harmonic", pair),
            ("isotropic morlet", pair[:1]),
            ("zernike", pair[:1]),
            ("fourier-bessel", (rng.randint(1, 2), rng.randint(0, 2))),
        ]
    )


def convolution(rng, memory_format):
    large = rng.random() < 0.04
    source, target = [drawn_grids.long_rings(rng)] * 2 if large else (draw_grid(rng), draw_grid(rng))
    regular = source.grid.is_regular and target.grid.is_regular
    transposed, groups = rng.random() < 0.5, rng.choice([1, 1, 2, 3, 8])
    widths = [groups * (_channels(rng) if groups < 8 else rng.randint(1, 2)) for _ in range(2)]
    (kind, shape), cutoff = _basis(rng), rng.uniform(0.15, 0.4) if large else _cutoff(rng)
    mode = rng.choice(["nodal", "mean", "support", "modal", "geometric", "none"])
    zero_support = rng.choice(["legacy", "include", "exclude"])
    release = rng.choice(
        ["0.9.3", "0.9.3", "0.9.1"] + ["0.8.0", "0.7.4"] * (mode not in ("modal", "support"))
    )
    layer = (ds.DiscreteContinuousConvTransposeS2 if transposed else ds.DiscreteContinuousConvS2)(
        source.grid,
        target.grid,
        *widths,
        shape,
        kind,
        mode,
        groups,
        bias=rng.random() < 0.5,
        theta_cutoff=cutoff,
        convention=f"torch-harmonics-{release}",
        zero_support=zero_support,
        algorithm="auto" if large else rng.choice(["auto", "direct"] + ["spectral"] * regular),
        memory_format=memory_format,
    )
    shapes = (source.grid.shape, target.grid.shape) if regular else None
    psi = points.disco_matrix(
        source.points, target.points, kind, shape, cutoff, mode, transposed, zero_support, release, shapes
    )
    # Where a function vanishes on a disk, its rounding error is divided by the guard of 1e-9.
    vanishes = mode in ("nodal", "mean", "modal") and (psi.abs().sum(2) < 1e-4).any()
    return Case(
        layer,
        lambda parameters, mask, x: points.disco(psi, parameters, points.hidden(x, mask), groups),
        [(widths[0], *source.grid.shape)],
        (widths[1], *target.grid.shape),
        noise=1e-6 if vanishes else 1e-12,
    )


def attention(rng, memory_format):
    source, on_itself = draw_grid(rng), rng.random() < 0.4
    target = source if on_itself else draw_grid(rng)
    heads, channels = rng.choice([1, 1, 2, 3]), _channels(rng)
    # At least two channels a head: the root mean square of one makes a step of it.
    options = {
        "k_channels": heads * max(_channels(rng), 2),
        "out_channels": heads * _channels(rng),
        "use_qknorm": rng.random() < 0.25,
        "bias": rng.random() < 0.7,
        "memory_format": memory_format,
    }
    if rng.random() < 0.1:  # such heads have a kernel of their own
        options["k_channels"] = options["out_channels"] = 32 * heads
    cutoff = None
    if rng.random() < 0.7:
        cutoff = _cutoff(rng)
        if not {source.grid.name, target.grid.name} & {"box", "points"}:  # only those may have empty disks
            cutoff = max(cutoff, points.disk(target.points, source.points)[0].min(1).max() + 0.01)
        layer = ds.NeighborhoodAttentionS2(
            source.grid, target.grid, channels, heads, theta_cutoff=cutoff, **options
        )
    else:
        layer = ds.AttentionS2(source.grid, target.grid, channels, heads, **options)

    def reference(parameters, mask, *fields):
        fields = [points.hidden(fields[0], mask)] * 3 if on_itself else fields
        return points.attention(source.points, target.points, parameters, *fields, heads, cutoff, mask)

    grids = [source] if on_itself else [target, source, source]
    return Case(
        layer,
        reference,
        [(channels, *drawn.grid.shape) for drawn in grids],
        (options["out_channels"], *target.grid.shape),
        mask="per sample",
        roundings=2,
    )


def _weighted_mean(rng, layer, matrix, shape, out_shape):
    def reference(_, mask, x):
        return x @ matrix.T if mask is None else points.masked_mean(matrix, x, mask)

    channels = _channels(rng)
    matrix = matrix * (matrix > 1e-11)  # a point on a ring or a meridian takes nothing from the next
    return Case(layer, reference, [(channels, *shape)], (channels, *out_shape))


def resampling(rng, memory_format):
    source, mode = draw_grid(rng, GLOBAL_RINGS), rng.choice(["bilinear", "conservative"])
    target = draw_grid(rng) if mode == "bilinear" else draw_grid(rng, GLOBAL_RINGS)
    layer = ds.ResampleS2(source.grid, target.grid, mode, memory_format=memory_format)
    matrix_of = points.resample_matrix if mode == "bilinear" else points.conservative_matrix
    matrix = matrix_of(source.points, target.points)
    return _weighted_mean(rng, layer, matrix, source.grid.shape, target.grid.shape)


def pooling(rng, memory_format):
    if rng.random() < 0.3:
        order, side, factor = rng.choice(["ring", "nested", "xy"]), *rng.choice([(2, 2), (4, 2), (4, 4)])
        layer = ds.AvgPool2dS2(factor, grid=ds.Grid.healpix(side, order), memory_format=memory_format)
        matrix = points.healpix_pooling_matrix(side, factor, order)
        return _weighted_mean(rng, layer, matrix, matrix.shape[1:], matrix.shape[:1])
    source = draw_grid(rng, [drawn_grids.named, drawn_grids.from_a_file, drawn_grids.band])
    shape = source.grid.shape
    sizes = [rng.randint(1, min(4, extent)) for extent in shape]
    strides, paddings = [rng.randint(1, 3) for _ in shape], [rng.randint(0, size // 2) for size in sizes]
    layer = ds.AvgPool2dS2(sizes, strides, paddings, source.grid, memory_format=memory_format)
    matrix = points.pooling_matrix(source.points, shape, sizes, strides, paddings)
    return _weighted_mean(rng, layer, matrix.flatten(0, 1), shape, matrix.shape[:2])


def filling(rng, memory_format):
    source, cutoff = draw_grid(rng), _cutoff(rng)
    shape = (_channels(rng), *source.grid.shape)
    layer = ds.FillS2(source.grid, cutoff, memory_format=memory_format)
    return Case(
        layer, lambda _, mask, x: points.fill(source.points, cutoff, x, mask), [shape], shape, "needed"
    )


def _degrees(rng, *grids):
    return rng.randint(1, min(min(grid.nlat, grid.nlon // 2 + 1) for grid in grids))


def transform(rng, memory_format):
    source, inverse, vector = draw_grid(rng, WHOLE_RINGS), rng.random() < 0.5, rng.random() < 0.4
    lmax, norm, csphase = (
        _degrees(rng, source.grid),
        rng.choice(["ortho", "four-pi", "schmidt"]),
        rng.random() < 0.5,
    )
    name = f"{'Inverse' * inverse}Real{'Vector' * vector}SHT"
    layer = getattr(ds, name)(source.grid, lmax, norm=norm, csphase=csphase, memory_format=memory_format)
    harmonics = points.Harmonics(
        source.points, lmax, source.grid.is_regular and source.grid.nlon, vector, norm, csphase
    )
    at_pole = vector and np.sin(source.points.theta).min() < 1e-8  # the reference steps aside there
    leading = (_channels(rng), *[2] * vector)
    shapes = [(*leading, *source.grid.shape), (*leading, lmax, lmax)][:: -1 if inverse else 1]
    apply = harmonics.to_field if inverse else harmonics.to_coefficients
    return Case(
        layer,
        lambda _, __, x: apply(x),
        shapes[:1],
        shapes[1],
        "none",
        inverse,
        keeps_type=False,
        noise=1e-6 if at_pole else 1e-12,
    )


def global_convolution(rng, memory_format):
    source, target = draw_grid(rng, WHOLE_RINGS), draw_grid(rng, WHOLE_RINGS)
    groups, lmax = rng.randint(1, 3), _degrees(rng, source.grid, target.grid)
    widths = [groups * _channels(rng) for _ in range(2)]
    layer = ds.SpectralConvS2(
        source.grid, target.grid, *widths, groups, rng.random() < 0.5, lmax=lmax, memory_format=memory_format
    )
    there, back = (points.Harmonics(p, lmax, grid.is_regular and grid.nlon) for grid, p in (source, target))

    def reference(parameters, _, x):
        a = there.to_coefficients(x).unflatten(2, (lmax, lmax))
        if "spectral_bias" in parameters:
            a = a + (x @ torch.from_numpy(source.points.area))[..., None, None] * parameters["spectral_bias"]
        mixed = torch.einsum("bgilm,giol->bgolm", a.unflatten(1, (groups, -1)), parameters["weight"])
        return back.to_field(mixed.flatten(1, 2).flatten(2))

    return Case(layer, reference, [(widths[0], *source.grid.shape)], (widths[1], *target.grid.shape), "none")


def integral(rng, _memory_format):
    source, normalize, channels = draw_grid(rng), rng.random() < 0.5, _channels(rng)
    weights = torch.from_numpy(source.points.area / (4 * np.pi if normalize else 1))
    layer = ds.QuadratureS2(source.grid, normalize)
    return Case(
        layer,
        lambda _, __, x: x @ weights,
        [(channels, *source.grid.shape)],
        (channels,),
        "none",
        keeps_type=False,
    )


KINDS = (
    [convolution] * 8
    + [attention] * 5
    + [resampling, transform] * 2
    + [pooling, filling, global_convolution, integral]
)
