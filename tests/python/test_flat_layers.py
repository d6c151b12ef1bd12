"""Layers between grids of every kind, against the dense oracle."""

import itertools
import random

import numpy as np
import points
import pytest
import torch
from oracle_grids import (
    GRIDS,
    TOLERANCES,
    WITH_RINGS,
    expect_like_oracle,
    random_field,
    with_gradients,
)

import discosphere as ds
from support import assert_close, randomized

G = ds.Grid


PAIRS = [
    (a, b)
    for a, b in itertools.product(GRIDS, GRIDS)
    if not (GRIDS[a][0].is_regular and GRIDS[b][0].is_regular)
]
BASES = [
    ("piecewise linear", (3, 4)),
    ("piecewise linear", (4, 3)),
    ("piecewise linear", (2, 4)),
    ("piecewise linear", (5,)),
    ("morlet", (3, 3)),
    ("harmonic", (2, 3)),
    ("zernike", (5,)),
    ("fourier-bessel", (2, 2)),
]
MODES = ["nodal", "mean", "support", "modal", "geometric", "none"]
# In, out and groups: each way of mixing, with whole and with partial vectors.
WIDTHS = [(3, 5, 1), (16, 7, 1), (70, 19, 1), (18, 34, 2), (16, 16, 16), (22, 33, 11), (9, 18, 9), (1, 1, 1)]


def check_convolution(
    source, target, basis, cutoff, mode, transposed, widths, dtype, device="cpu", **options
):
    (grid_in, points_in), (grid_out, points_out) = GRIDS[source], GRIDS[target]
    make = ds.DiscreteContinuousConvTransposeS2 if transposed else ds.DiscreteContinuousConvS2
    release = options.pop("release", "0.9.3")
    layer = make(
        grid_in,
        grid_out,
        *widths[:2],
        basis[1],
        basis[0],
        mode,
        widths[2],
        theta_cutoff=cutoff,
        convention=f"torch-harmonics-{release}",
        **options,
    )
    psi = points.disco_matrix(
        points_in, points_out, *basis, cutoff, mode, transposed, release=release, **options
    )
    oracle = lambda parameters, x: points.disco(psi, parameters, x, widths[2])  # noqa: E731
    # Where a disk holds one place, a function less its mean is rounding error, over the guard of 1e-9.
    tolerance = max(TOLERANCES[dtype], 1e-7) if mode == "modal" else None
    expect_like_oracle(
        randomized(layer).to(dtype), oracle, [random_field(widths[0], grid_in, dtype)], device, tolerance
    )


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convolution_between_any_two_grids(source, target):
    draw = random.Random(f"{source} {target}").choice
    for transposed in (False, True):
        options = draw(BASES), draw([0.33, 0.71, 1.9]), draw(MODES), transposed, draw(WIDTHS[:1] + WIDTHS[4:])
        check_convolution(
            source, target, *options, torch.float64, zero_support=draw(["legacy", "include", "exclude"])
        )


@pytest.mark.parametrize("basis", BASES, ids=str)
@pytest.mark.parametrize("grid", ["ring", "nested", "octahedral"])
def test_mirrored_disks_keep_every_basis_and_normalisation(basis, grid):
    for mode, transposed in zip(MODES, itertools.cycle([False, True]), strict=False):
        check_convolution(grid, grid, basis, 0.47, mode, transposed, (2, 3, 1), torch.float64)


@pytest.mark.parametrize("basis", [BASES[0], BASES[1], BASES[6]], ids=str)
def test_a_disk_may_hold_its_antipode(basis):
    check_convolution("nested", "nested", basis, 3.14, "nodal", False, (2, 3, 1), torch.float64)


@pytest.mark.parametrize("basis", [BASES[0], BASES[4], BASES[6]], ids=str)
def test_an_older_convention_holds_on_flat_grids(basis):
    check_convolution(
        "ring", "octahedral", basis, 0.47, "mean", False, (2, 3, 1), torch.float64, release="0.7.4"
    )


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("widths", WIDTHS, ids=str)
def test_convolution_at_every_width_and_type(widths, dtype, device):
    check_convolution("nested", "scattered", BASES[4], 0.5, "nodal", False, widths, dtype, device)
    check_convolution("xy", "octahedral", BASES[6], 0.5, "mean", True, widths, dtype, device)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", ["nested", "mesh"])
def test_a_custom_basis_is_like_the_built_in_one(mode, target):
    def waves(u, phi):
        south, east = (torch.stack([u * 0 + 1, (torch.pi * u * t).sin()], -1) for t in (phi.cos(), phi.sin()))
        return (torch.pi * u / 2).cos()[:, None] ** 2 * (south[:, :, None] * east[:, None]).flatten(1)

    (grid_in, points_in), (grid_out, points_out) = GRIDS["octahedral"], GRIDS[target]
    basis = ds.FilterBasis.custom(4, waves, isotropic=[0])
    layer = ds.DiscreteContinuousConvS2(grid_in, grid_out, 3, 2, None, basis, mode, theta_cutoff=0.8)
    psi = points.disco_matrix(points_in, points_out, "morlet", (2, 2), 0.8, mode)
    expect_like_oracle(
        randomized(layer).double(), lambda p, x: points.disco(psi, p, x), [random_field(3, grid_in)]
    )


def check_attention(source, target, cutoff, heads, widths, dtype, device="cpu"):
    (grid_in, points_in), (grid_out, points_out) = GRIDS[source], GRIDS[target]
    options = {"k_channels": widths[0] * heads, "out_channels": widths[1] * heads}
    if cutoff:
        layer = ds.NeighborhoodAttentionS2(grid_in, grid_out, 5, heads, theta_cutoff=cutoff, **options)
    else:
        layer = ds.AttentionS2(grid_in, grid_out, 5, heads, **options)
    oracle = lambda p, *x: points.attention(points_in, points_out, p, *x, heads, cutoff)  # noqa: E731
    inputs = [random_field(5, grid, dtype) for grid in (grid_out, grid_in, grid_in)]
    expect_like_oracle(randomized(layer).to(dtype), oracle, inputs, device, 3 * TOLERANCES[dtype])
    return layer, oracle, inputs


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_attention_between_any_two_grids(source, target):
    draw = random.Random(f"{source} {target}").choice
    may_be_empty = not {source, target} <= WITH_RINGS.keys()
    for cutoff in (draw([0.2 if may_be_empty else 0.55, 0.71, 1.9]), None):
        check_attention(source, target, cutoff, draw([1, 2]), draw([(6, 5), (3, 9)]), torch.float64)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("cutoff", [0.25, 1.4, None])
def test_attention_in_every_type(dtype, cutoff, device):
    check_attention("mesh", "nested", cutoff, 2, (16, 9), dtype, device)


@pytest.mark.parametrize("cutoff", [0.25, None])
@pytest.mark.parametrize(("source", "target"), [("mesh", "xy"), ("regular", "scattered"), ("box", "regular")])
def test_higher_derivatives_of_attention_with_empty_disks(source, target, cutoff):
    layer, oracle, inputs = check_attention(source, target, cutoff, 2, (3, 2), torch.float64)
    parameters = dict(layer.named_parameters())
    tangents = tuple(torch.randn_like(field) for field in inputs)

    def derivatives(function):
        tangent = lambda *x: torch.func.jvp(function, x, tangents)[1]  # noqa: E731
        gradient = torch.func.grad(lambda *x: function(*x).sin().sum(), (0, 1, 2))
        second = torch.func.jvp(tangent, tuple(inputs), tangents)
        return [*second, *torch.func.jvp(gradient, tuple(inputs), tangents)[1]]

    expected = derivatives(lambda *x: oracle(parameters, *(field.flatten(2) for field in x)))
    assert_close(derivatives(lambda *x: layer(*x).flatten(2)), expected, 1e-9)


def test_attention_sums_the_keys_gradients_of_many_patches():
    grid, listed = G.healpix(16, "xy"), points.healpix(16, "xy")
    layer = randomized(ds.NeighborhoodAttentionS2(grid, grid, 2, theta_cutoff=0.15)).double()
    oracle = lambda p, x: points.attention(listed, listed, p, x, x, x, 1, 0.15)  # noqa: E731
    expect_like_oracle(layer, oracle, [random_field(2, grid)[:1]])


def test_attention_refuses_an_empty_disk_unless_the_points_are_the_users():
    with pytest.raises(
        ValueError, match=r"leaves a point of healpix\(6, ring\) with no neighbour"
    ) as refusal:
        ds.NeighborhoodAttentionS2(G.healpix(2), G.healpix(6), 4, theta_cutoff=0.1)
    smallest = float(str(refusal.value).split()[-1])
    assert smallest == pytest.approx(
        points.disk(points.healpix(6), points.healpix(2))[0].min(1).max() / 1.001, 1e-3
    )
    ds.NeighborhoodAttentionS2(G.healpix(2), G.healpix(6), 4, theta_cutoff=smallest)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(WITH_RINGS, GRIDS)))
def test_resampling_from_rings_to_any_grid(source, target, device):
    (grid_in, points_in), (grid_out, points_out) = GRIDS[source], GRIDS[target]
    matrix = points.resample_matrix(points_in, points_out)
    expect_like_oracle(
        ds.ResampleS2(grid_in, grid_out), lambda _, x: x @ matrix.T, [random_field(3, grid_in)], device
    )

    # Small angles about π, each moved by whole turns, interpolate like numbers.
    small = 1e-4 * random_field(3, grid_in)
    angles = ds.ResampleS2(grid_in, grid_out, "bilinear-spherical")(
        (torch.pi + small + 2 * torch.pi * torch.randint_like(small, -2, 3)).to(device)
    )
    assert_close(-angles.sin().flatten(2), small.flatten(2) @ matrix.T, 1e-6)


@pytest.mark.parametrize(
    "lon", [np.arange(-40, 51, 15), np.r_[5:51:15, 320:351:15], np.r_[320:351:15, 5:51:15]]
)
@pytest.mark.parametrize("lat", [np.arange(10, 71, 10), np.arange(70, 9, -10)])
def test_resampling_within_a_box(lat, lon):
    box = G.from_latlon(lat, lon)
    plane = lambda grid: (lambda t, e: 2 * t + (e + 1) % (2 * torch.pi) * (1 + t))(*grid.coords.T)  # noqa: E731
    inner = G.from_latlon(np.linspace(10, 70, 9), np.linspace(-40, 50, 14))
    assert_close(ds.ResampleS2(box, inner)(plane(box).view(box.shape)).flatten(), plane(inner), 1e-12)
    for outside in (([20, 76], [10, 20]), ([20, 30], [50, 58]), ([20, 30], [170, 180])):
        with pytest.raises(ValueError, match="lies outside box"):
            ds.ResampleS2(box, G.from_latlon(*outside))


@pytest.mark.parametrize(
    ("order", "side", "factor"), [("ring", 6, 3), ("ring", 8, 2), ("nested", 8, 4), ("xy", 6, 2)]
)
def test_pooling_takes_the_mean_of_each_parent_pixel(order, side, factor, device):
    pool = ds.AvgPool2dS2(factor, grid=G.healpix(side, order))
    pool.grid_out = pool.pooled_grid(G.healpix(side, order))
    assert pool.grid_out == G.healpix(side // factor, order)

    def numbers_in_xy(n):
        return torch.from_numpy(points.disk(points.healpix(n, order), points.healpix(n, "xy"))[0].argmin(1))

    def oracle(_, x):
        faces = x[..., numbers_in_xy(side).argsort()].unflatten(2, (12 * side, side))
        return torch.nn.functional.avg_pool2d(faces, factor).flatten(2)[..., numbers_in_xy(side // factor)]

    expect_like_oracle(pool, oracle, [random_field(3, G.healpix(side, order))], device)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "attention"])
@pytest.mark.parametrize("name", ["nested", "octahedral", "mesh"])
def test_a_bad_value_stays_in_the_disks_that_hold_it(name, kind, bad, device):
    grid, listed = GRIDS[name]
    if kind == "attention":
        layer = ds.NeighborhoodAttentionS2(grid, grid, 16, 2, theta_cutoff=0.5)
    else:
        groups = 16 if kind == "depthwise" else 1
        layer = ds.DiscreteContinuousConvS2(
            grid, grid, 16, 16, (2, 2), "morlet", groups=groups, theta_cutoff=0.5
        )
    layer = randomized(layer).to(device)
    x = random_field(16, grid, torch.float32).to(device)
    point = int(np.flatnonzero(listed.area)[7])
    reached = torch.from_numpy(points.disk(listed, listed)[0][:, point] <= 0.5005)
    spoiled = x.clone()
    spoiled.flatten(2)[0, 3, point] = bad
    clean, found = (layer(field).flatten(2).cpu() for field in (x, spoiled))
    assert torch.equal(~found[0].isfinite().all(0), reached)
    assert_close([found[0][:, ~reached], found[1]], [clean[0][:, ~reached], clean[1]])


@pytest.mark.parametrize("groups", [1, 16])
def test_a_point_without_area_is_never_read(groups, device):
    grid, listed = GRIDS["mesh"]
    layer = ds.DiscreteContinuousConvS2(grid, G.healpix(4), 16, 16, (3, 4), groups=groups, theta_cutoff=0.5)
    x = random_field(16, grid, torch.float32)
    hidden = x.masked_fill(torch.from_numpy(listed.area == 0).view(grid.shape), torch.nan)
    grad = torch.randn(2, 16, 192)
    results = [
        with_gradients(layer.to(device), [field.to(device)], [layer.weight], grad) for field in (hidden, x)
    ]
    assert_close(*results)


@pytest.mark.parametrize("fill", [torch.nan, -9999, 9.97e36])
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("make", [ds.NeighborhoodAttentionS2, ds.AttentionS2])
def test_attention_trains_on_an_ocean_whatever_its_land_holds(make, heads, fill, device):
    grid, listed = GRIDS["mesh"]
    layer = randomized(make(grid, grid, 8, heads)).to(device)
    land = torch.from_numpy(listed.area == 0).view(grid.shape).to(device)
    x = random_field(8, grid, torch.float32).to(device)
    grad = torch.randn_like(x).masked_fill(land, 0)

    def on_the_ocean(field):
        fields, grads = with_gradients(
            lambda x: layer(x).where(~land, 0), [field], list(layer.parameters()), grad
        )
        return [*fields, torch.cat([g.flatten() for g in grads])]

    assert_close(on_the_ocean(x.masked_fill(land, fill)), on_the_ocean(x))
    assert layer.half()(x.masked_fill(land, torch.inf).half()).isfinite().all()


def test_a_point_without_area_gets_no_weight_in_a_field_with_a_large_mean():
    grid, listed = GRIDS["mesh"]
    ocean = torch.from_numpy(listed.area > 0)
    compact = G.from_points(*grid.coords[ocean].T, grid.areas[ocean])
    whole, alone = (ds.AttentionS2(keys, G.healpix(2), 4, 2).double() for keys in (grid, compact))
    alone.load_state_dict(randomized(whole).state_dict())
    query, key = (1e3 + 1e-3 * random_field(4, each) for each in (G.healpix(2), grid))
    assert_close(whole(query, key, key), alone(query, *[key.flatten(2)[..., ocean]] * 2), 1e-9)


@pytest.mark.parametrize(
    "target", [G("equiangular", 7, 4), G.healpix(2), G.from_latlon([86, 9], [0, 180])], ids=repr
)
@pytest.mark.parametrize("lat", [np.arange(20, 91, 10), np.arange(80, 19, -10)])
def test_resampling_from_a_band_stays_within_it(lat, target):
    band = G.from_latlon(lat, np.arange(0, 360, 15))
    with pytest.raises(ValueError, match="lies outside latlon"):
        ds.ResampleS2(band, target)
    for lon in (np.arange(0, 360, 40), [10, 20]):
        inner = ds.ResampleS2(band, G.from_latlon([90, 50, 16], lon))
        assert_close(inner(torch.ones(band.shape)), torch.ones(3, len(lon)))
