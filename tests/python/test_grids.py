"""Grids of every kind, and files' axes as they come."""

import copy
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import points
import pytest
import torch

import discosphere as ds
from support import assert_close, randomized, scattered, step

G = ds.Grid
GAUSSIAN = 90 - np.degrees(points.regular(32, 1, "legendre-gauss").theta)


def assert_points(grid, expected, tolerance=1e-12):
    theta, lon = grid.coords.numpy().T
    assert grid.npoints == len(theta) == len(expected.theta)
    assert np.abs(theta - expected.theta).max() < tolerance
    assert np.abs(np.exp(1j * lon) - np.exp(1j * expected.lon)).max() < tolerance
    assert np.abs(grid.areas.numpy() / expected.area - 1).max() < 100 * tolerance


@pytest.mark.parametrize(
    ("side", "order"), [(1, "ring"), (7, "ring"), (1, "nested"), (32, "nested"), (5, "xy")]
)
def test_healpix(side, order):
    grid = G.healpix(side, order)
    assert_points(grid, points.healpix(side, order))
    assert (grid.shape, grid.nlat, grid.nlon, grid.is_regular) == (
        (12 * side**2,),
        4 * side - 1,
        4 * side,
        False,
    )
    assert grid.node_spacing >= np.pi / 2 / side * (1 - 1e-12)


def test_reduced_gaussian_grids():
    assert_points(G.octahedral(32), points.octahedral(32))
    assert G.octahedral(32).shape == (5248,)
    assert (
        G.octahedral(2)
        == G.reduced_gaussian(np.array([20, 24, 24, 20]))
        != G.reduced_gaussian([24, 20, 20, 24])
    )
    assert_points(G.reduced_gaussian([7, 25, 1]), points.reduced_gaussian(np.array([7, 25, 1])))
    assert_points(G("lobatto", 7, 5), points.regular(7, 5, "lobatto"))


def test_the_default_cutoff_is_the_node_spacing():
    coarse, fine, wide = G.healpix(4), G.octahedral(8), G("equiangular", 33, 8)
    assert coarse.node_spacing == pytest.approx(np.pi / 8)
    assert fine.node_spacing == pytest.approx(np.diff(np.unique(points.octahedral(8).theta)).max())
    assert wide.node_spacing == pytest.approx(np.pi / 4)
    assert ds.DiscreteContinuousConvS2(coarse, fine, 1, 1, 3).theta_cutoff == fine.node_spacing
    assert ds.DiscreteContinuousConvTransposeS2(coarse, fine, 1, 1, 3).theta_cutoff == coarse.node_spacing
    for pair in ((coarse, fine), (fine, coarse)):
        assert ds.NeighborhoodAttentionS2(*pair, 1).theta_cutoff == coarse.node_spacing
        shapes = [grid.shape for grid in pair]
        assert ds.NeighborhoodAttentionS2(1, *shapes, *pair).theta_cutoff == coarse.node_spacing
    by_shape = ds.DiscreteContinuousConvS2(1, 1, coarse.shape, wide.shape, 3, grid_in=coarse, grid_out=wide)
    by_name = ds.DiscreteContinuousConvS2(
        grid_in=wide, grid_out=wide, in_channels=1, out_channels=1, kernel_shape=3
    )
    assert by_shape.theta_cutoff == by_name.theta_cutoff == wide.node_spacing
    assert ds.DiscreteContinuousConvS2(1, 1, wide.shape, wide.shape, 3).theta_cutoff == pytest.approx(
        np.pi / 32
    )


def test_the_spacing_of_points_ignores_repeats():
    grid = scattered((300,))
    listed = points.Points(*grid.coords.numpy().T, grid.areas.numpy())
    expected = np.sort(points.disk(listed, listed)[0], 1)[:, 1].max()
    assert grid.node_spacing == pytest.approx(expected)
    assert G.from_points(*grid.coords.repeat(40, 1).T).node_spacing == pytest.approx(expected)


@pytest.mark.parametrize("south_first", [False, True])
@pytest.mark.parametrize("first", [0, -180, 180 / 64, -180 + 180 / 64])
@pytest.mark.parametrize(
    ("name", "lat"),
    [
        ("equiangular", np.linspace(90, -90, 721)),
        ("legendre-gauss", GAUSSIAN),
        ("legendre-gauss", GAUSSIAN.round(3)),
        ("lobatto", 90 - np.degrees(points.regular(17, 1, "lobatto").theta)),
    ],
)
def test_named_grids_are_recognised(name, lat, first, south_first):
    order = slice(None, None, -1 if south_first else 1)
    grid = G.from_latlon(lat.astype(">f4")[order], (first + 360 / 64 * np.arange(64)).astype("f4"))
    named = G(name, len(lat), 64)
    assert (grid.name, grid.shape, grid.is_regular) == (name, named.shape, True)
    assert grid.colatitudes.tolist() == named.colatitudes.tolist()[order]
    assert grid.weights.tolist() == named.weights.tolist()[order]
    assert grid.first_longitude == pytest.approx(np.radians(first), abs=1e-15)
    assert (grid == named) == (first == 0 and not south_first)


@pytest.mark.parametrize(
    ("lon", "first"),
    [
        ((np.arange(4320) / 12 - 180).round(2), -180),
        ((np.arange(1440) / 4 - 179.875).round(2), -179.875),
        ((np.arange(432) / 1.2).round(2), 0),
        (np.arange(-180, 180, 0.1, dtype="f4"), -180),
    ],
)
def test_coarsely_rounded_longitudes_still_circle_the_globe(lon, first):
    grid = G.from_latlon((np.arange(2161) / 12 - 90).round(2), lon)
    assert (grid.name, grid.nlon) == ("equiangular", len(lon))
    assert grid.first_longitude == pytest.approx(np.radians(first), abs=1e-15)
    assert not G.from_latlon([0, 10], lon[:-1]).is_regular


def test_a_band_keeps_its_own_spacing_under_an_older_convention():
    band = G.from_latlon(np.arange(30, -31, -10), np.arange(0, 360, 10))
    options = {"grid_in": band, "grid_out": band, "convention": "torch-harmonics-0.9.1"}
    layer = ds.DiscreteContinuousConvS2(1, 1, band.shape, band.shape, 3, **options)
    assert layer.theta_cutoff == pytest.approx(np.radians(10))


def test_cells_have_their_true_areas():
    def area(south, north, width):
        return np.radians(width) * (np.sin(np.radians(north)) - np.sin(np.radians(south)))

    centred = G.from_latlon(np.arange(-89.5, 90), np.r_[0.5:180, -179.5:0])
    band = G.from_latlon(torch.arange(30, -31, -2), torch.arange(0, 360, 2))
    box = G.from_latlon([40, 41, 42], [178, 179, 180, -179])
    assert [grid.is_regular for grid in (centred, band, box)] == [True, True, False]
    expected = [4 * np.pi, area(-31, 31, 360), area(39.5, 42.5, 4)]
    assert [grid.areas.sum().item() for grid in (centred, band, box)] == pytest.approx(expected, 1e-12)
    apart = G.from_latlon([40, 41, 42], np.r_[10:20, 100:110])
    assert apart.areas.sum().item() == pytest.approx(area(39.5, 42.5, 20))
    assert ds.AvgPool2dS2(2, grid=band).pooled_grid(band).areas.sum().item() == pytest.approx(expected[1])


def test_a_box_does_not_wrap():
    box = G.from_latlon(np.arange(-10, 11, 5), np.arange(0, 101, 5))
    x = torch.zeros(1, 1, *box.shape)
    x[..., 0] = 1
    y = ds.DiscreteContinuousConvS2(box, box, 1, 1, 1, "morlet", bias=False, theta_cutoff=0.1)(x)
    assert y[..., :2].all()
    assert not y[..., 2:].any()


def _layers(grid_in, grid_out):
    torch.manual_seed(0)
    conv = {"kernel_shape": (3, 4), "theta_cutoff": 0.5}
    waves = {"kernel_shape": (2, 3), "basis_type": "morlet", "theta_cutoff": 0.5}
    yield ds.DiscreteContinuousConvS2(grid_in, grid_out, 4, 3, **conv, algorithm="direct")
    yield ds.DiscreteContinuousConvS2(grid_in, grid_out, 4, 4, **waves, groups=4)
    yield ds.DiscreteContinuousConvS2(grid_in, grid_out, 4, 20, **waves, algorithm="spectral")
    yield ds.DiscreteContinuousConvTransposeS2(grid_in, grid_out, 4, 2, **conv, algorithm="spectral")
    yield ds.ResampleS2(grid_in, grid_out)
    yield ds.ResampleS2(grid_in, grid_out, "bilinear-spherical")
    if grid_in == grid_out:
        yield ds.NeighborhoodAttentionS2(grid_in, grid_out, 4, 2, theta_cutoff=0.5)
        yield ds.AttentionS2(grid_in, grid_out, 4, 2)
        yield ds.AvgPool2dS2((3, 2), grid=grid_in)


@pytest.mark.parametrize(
    ("lat_in", "lat_out", "flips"),
    [
        (np.linspace(90, -90, 19), np.linspace(90, -90, 19), (True, True)),
        (np.linspace(70, -30, 14), np.linspace(70, -30, 14), (True, True)),
        (GAUSSIAN, np.linspace(90, -90, 13), (True, False)),
        (GAUSSIAN, np.linspace(90, -50, 13), (True, True)),
        (np.linspace(85, -76, 15), GAUSSIAN, (False, True)),
    ],
)
def test_a_south_first_field_gives_the_flipped_result(lat_in, lat_out, flips, device):
    lon = np.arange(-180, 180, 15)
    north = [G.from_latlon(lat, lon) for lat in (lat_in, lat_out)]
    south = [
        G.from_latlon(lat[::-1] if flip else lat, lon)
        for lat, flip in zip((lat_in, lat_out), flips, strict=True)
    ]
    axes_in, axes_out = ([2] if flip else [] for flip in flips)
    x = torch.randn(2, 4, *north[0].shape, dtype=torch.float64, device=device, requires_grad=True)
    for plain, layer in zip(list(_layers(*north)), list(_layers(*south)), strict=True):
        plain.to(x), layer.to(x)
        found = step(lambda x, layer=layer: layer(x.flip(axes_in)).flip(axes_out), layer, x)
        assert_close(found, step(plain, plain, x), 1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: G.from_latlon(GAUSSIAN, np.linspace(0, 360, 65)), r"lon\[64\] is 360, which repeats"),
        (lambda: G.from_latlon(GAUSSIAN, np.linspace(-180, 180, 65)), "drop the repeated column"),
        (lambda: G.from_latlon(GAUSSIAN, [0, 120, 240, 0]), "drop the repeated column"),
        (lambda: G.from_latlon(np.radians(GAUSSIAN), np.radians(np.arange(0, 360, 5))), "radians"),
        (lambda: G.from_latlon(np.radians([90, 0, -90]), np.arange(0, 360, 5)), "radians"),
        (lambda: G.from_latlon([10, 30, 20], [10, 20]), r"lat\[2\] is 20 after 30; the axis must be sorted"),
        (lambda: G.from_latlon([10, 20], np.r_[0:360:10, 359.999]), "repeats the first column"),
        (
            lambda: G.from_latlon([10, 20], np.arange(-180, 180.05, 0.1, dtype="f4")),
            "repeats the first column",
        ),
        (lambda: G.from_points([1, 2], [0, 0], [1, 1e10]), r"areas\[1\] is 1e\+10; expected steradians"),
        (lambda: G.reduced_gaussian(320), "a whole number for each ring"),
        (lambda: G.reduced_gaussian([4, 4.5]), "a whole number for each ring"),
        (lambda: G.from_latlon([10, 10], [10, 20]), "without repeats"),
        (lambda: G.from_latlon([10, 20], [12, 10, 11]), r"lon\[1\] is 10 after 12; the axis must be sorted"),
        (lambda: G.from_latlon(np.arange(0, 360, 5), GAUSSIAN), "with lat before lon"),
        (lambda: G.from_latlon([10, np.nan], [10, 20]), r"lat\[1\] is nan"),
        (lambda: G.from_latlon([], [10, 20]), "lat has 0 entries"),
        (lambda: G.from_latlon(np.ones((2, 2)), np.ones((2, 2))), "use from_points"),
        (lambda: G.from_points([1, np.nan], [0, 0]), r"colatitudes\[1\] is nan"),
        (lambda: G.from_points(np.ma.masked_equal([1, 2], 2), [0, 0]), r"colatitudes\[1\] is nan"),
        (lambda: G.from_points([1, 1], [np.inf, 0]), r"longitudes\[0\] is inf"),
        (lambda: G.from_points([45, 1], [0, 0]), "expected radians"),
        (lambda: G.from_points([1, 2], [0, 0], [1, -1]), r"areas\[1\] is -1"),
        (lambda: G.from_points([1, 2], [0, 0], [0, 0]), "all areas are 0"),
        (lambda: G.from_points([1, 2], [0, 0, 0]), "use from_latlon"),
        (lambda: G.from_points([], []), "there are 0 points"),
        (lambda: G.from_points([1, 1], [2, 2]).node_spacing, "one place"),
        (lambda: G.from_points([1, 2], [2, 2]).weights, "no rings"),
        (lambda: G.healpix(6, "nested"), "nside is 6; .* power of two"),
        (lambda: G.healpix(0), "nside is 0"),
        (lambda: G.healpix(2**40), "expected from 1 to 2048"),
        (lambda: G.healpix(4, "nest"), 'unknown order "nest"'),
        (lambda: G.octahedral(10**6), "n is 1000000"),
        (lambda: G.reduced_gaussian([4, 0]), r"points_per_ring\[1\] is 0"),
        (lambda: G.reduced_gaussian([65536] * 2000), "between 1 and 67108864"),
        (lambda: ds.ResampleS2(scattered((9,)), G.healpix(2)), "no rings to interpolate along"),
        (lambda: ds.AvgPool2dS2(3, grid=G.healpix(8)), "a divisor of nside"),
        (lambda: ds.AvgPool2dS2(2, 1, grid=G.healpix(8)), "leave out the stride"),
        (lambda: ds.AvgPool2dS2(2, grid=G.octahedral(8)), "only HEALPix"),
        (lambda: ds.AvgPool2dS2(2).pooled_grid(G.healpix(8)), "same HEALPix grid"),
        (
            lambda: ds.DiscreteContinuousConvS2(G.healpix(2), G.healpix(2), 1, 1, 3, algorithm="spectral"),
            "regular",
        ),
        (
            lambda: ds.DiscreteContinuousConvS2(G.healpix(512), G.healpix(512), 1, 1, 3, theta_cutoff=1),
            "too large",
        ),
        (
            lambda: ds.NeighborhoodAttentionS2(G.healpix(512), G.healpix(512), 1, theta_cutoff=0.1),
            "too large",
        ),
        (
            lambda: ds.NeighborhoodAttentionS2(
                *[G.from_points(*torch.ones(2, 10**5))] * 2, 1, theta_cutoff=1
            ),
            "too large",
        ),
    ],
)
def test_bad_input_gets_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_disks_that_are_empty_or_too_small_to_normalise_get_a_warning():
    def mean_of_280(source, target, cutoff=None):
        layer = ds.DiscreteContinuousConvS2(
            source, target, 1, 1, 1, "morlet", bias=False, theta_cutoff=cutoff
        )
        torch.nn.init.ones_(layer.weight)
        return layer(torch.full((1, 1, *source.shape), 280.0))

    coarse, fine = G.healpix(4), G.healpix(16)
    with pytest.warns(UserWarning, match="get only the bias. Use at least the node_spacing of grid_in"):
        assert mean_of_280(coarse, fine).min() == 0
    city = G.from_latlon(47 + np.arange(20) / 1000, 8 + np.arange(20) / 1000)
    with pytest.warns(UserWarning, match="not fully normalised"):
        assert mean_of_280(city, city).max() < 100

    scaled = G.from_points(*city.coords.T, 1e6 * city.areas)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for mean in (mean_of_280(coarse, fine, coarse.node_spacing), mean_of_280(scaled, scaled)):
            assert_close(mean, torch.full_like(mean, 280))


def test_a_small_box_in_radians_gets_a_warning():
    with pytest.warns(UserWarning, match="unless these are radians"):
        G.from_latlon(np.radians([40, 45, 50]), np.radians([0, 5, 10]))


@pytest.mark.parametrize(
    "grid",
    [
        G.healpix(3, "xy"),
        G.octahedral(3),
        G.reduced_gaussian([3, 8]),
        scattered((4, 5)),
        G.from_latlon([10, 20], [5, 7, 8]),
        G.from_latlon([10, 20], [5, 185]),
        G.from_latlon([-90, 0, 90], [-180, 0]),
    ],
    ids=repr,
)
def test_a_grid_is_a_value(grid):
    for twin in (pickle.loads(pickle.dumps(grid)), copy.deepcopy(grid)):
        assert (twin, hash(twin), repr(twin)) == (grid, hash(grid), repr(grid))
        assert torch.equal(twin.coords, grid.coords)
        assert torch.equal(twin.areas, grid.areas)
    assert grid not in (
        G.healpix(3),
        scattered((4, 5), 1),
        G("equiangular", 3, 2),
        G.from_latlon([10, 21], [5, 7, 8]),
    )


@pytest.mark.parametrize(
    "grid", [G("legendre-gauss", 6, 8), G.healpix(3), scattered((6, 8)), scattered((48,))], ids=repr
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_another_librarys_grid_is_taken_for_what_it_is(grid, dtype):
    theirs = SimpleNamespace(
        coords=grid.coords.to(dtype), quad_weights=grid.areas.to(dtype), shape=grid.shape
    )
    layer = randomized(ds.DiscreteContinuousConvS2(theirs, theirs, 2, 3, (2, 2), "morlet", theta_cutoff=0.8))
    assert layer.grid_in.name == grid.name
    ours = ds.DiscreteContinuousConvS2(grid, grid, 2, 3, (2, 2), "morlet", theta_cutoff=0.8)
    ours.load_state_dict(layer.state_dict())
    x = torch.randn(1, 2, *grid.shape)
    assert_close(layer(x), ours(x))
