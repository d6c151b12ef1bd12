"""Conservative resampling, against overlaps found pair by pair."""

import json

import numpy as np
import points
import pytest
import torch
from oracle_grids import GRIDS, WITH_RINGS, expect_like_oracle, random_field

import discosphere as ds
from support import assert_close

G = ds.Grid


def conservative(grid_in, grid_out):
    return ds.ResampleS2(grid_in, grid_out, "conservative")


def integral(field, grid):
    return field.double().flatten(2) @ grid.areas


@pytest.mark.parametrize("source", WITH_RINGS)
@pytest.mark.parametrize("target", WITH_RINGS)
def test_between_any_two_grids_with_rings(source, target, device):
    (grid_in, points_in), (grid_out, points_out) = GRIDS[source], GRIDS[target]
    layer, matrix = conservative(grid_in, grid_out), points.conservative_matrix(points_in, points_out)
    x = random_field(3, grid_in)
    expect_like_oracle(layer, lambda _, x: x @ matrix.T, [x], device)
    rain = x.relu()
    assert_close(integral(layer(rain), grid_out), integral(rain, grid_in), 1e-14)
    assert (layer(rain.float()) >= 0).all()


def test_a_wave_that_the_coarse_grid_cannot_hold_vanishes():
    fine, coarse = G("equiangular", 181, 360), G("equiangular", 19, 36)
    wave = (36 * fine.coords[:, 1]).cos().view(1, 1, *fine.shape)
    assert ds.ResampleS2(fine, coarse)(wave).min() > 0.999
    assert conservative(fine, coarse)(wave).abs().max() < 1e-12


def test_the_integral_is_kept_at_production_sizes():
    fine = G("equiangular", 721, 1440)
    x = 280 + torch.randn(1, 1, *fine.shape, dtype=torch.float64)
    for coarse in (G("legendre-gauss", 180, 360), G.healpix(32, "nested")):
        assert_close(integral(conservative(fine, coarse)(x), coarse), integral(x, fine), 1e-13)


def cells(south, north, west, east, step):
    return G.from_latlon(np.arange(south + step / 2, north, step), np.arange(west + step / 2, east, step))


@pytest.mark.parametrize(
    "region", [(-90, 90, 0, 360), (-30, 40, 0, 360), (20, 60, -30, 50), (60, 90, 150, 230)]
)
def test_cells_that_share_their_edges_are_averaged_in_blocks(region):
    """On the globe, a band and boxes. A NaN stays in its own block."""
    fine, coarse = cells(*region, 2.5), cells(*region, 10)
    x = torch.randn(1, 1, *fine.shape, dtype=torch.float64)
    x[0, 0, 3, 4] = torch.nan
    areas = fine.areas.view(1, 1, *fine.shape)
    expected = torch.nn.functional.avg_pool2d(x * areas, 4) / torch.nn.functional.avg_pool2d(areas, 4)
    torch.testing.assert_close(conservative(fine, coarse)(x), expected, equal_nan=True, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("south", "west"), [(40, 10), (-80, 350), (83, -179)])
def test_float32_axes_leave_the_coast_where_it_is(south, west):
    def box(step, count):
        centres = step * (np.arange(count) + 0.5)
        return G.from_latlon((south + centres).astype("float32"), (west + centres).astype("float32"))

    sea = torch.rand(20, 20) < 0.5
    x = torch.where(sea, 288, torch.nan).repeat_interleave(3, 0).repeat_interleave(3, 1)
    layer = conservative(box(0.1, 60), box(0.3, 20))
    assert torch.equal(layer(x).isfinite(), sea)
    assert torch.equal(layer(x, x.isfinite()) > 0, sea)


def test_a_region_is_cut_out_of_the_globe_and_never_extended():
    globe, box, band = cells(-90, 90, 0, 360, 10), cells(20, 60, -30, 50, 10), cells(-30, 40, 0, 360, 10)
    x = torch.randn(1, 1, *globe.shape, dtype=torch.float64)
    assert_close(conservative(globe, box)(x), x.roll(3, 3)[..., 11:15, :8], 1e-12)
    assert_close(conservative(globe, band)(x), x[..., 6:13, :], 1e-12)
    with pytest.raises(ValueError, match="at latitude .* lies outside"):
        conservative(band, globe)
    with pytest.raises(ValueError, match="at longitude .* lies outside"):
        conservative(box, cells(20, 60, 0, 360, 10))


def test_a_masked_mean_keeps_the_integral_over_the_valid_area():
    fine, coarse = G.octahedral(8), G("equiangular", 7, 12)
    layer, ocean = conservative(fine, coarse), torch.rand(1, 1, *fine.shape) < 0.5
    x = torch.randn(2, 3, *fine.shape, dtype=torch.float64).masked_fill(~ocean, torch.nan)
    assert_close(
        integral(layer(x, ocean) * layer(ocean.double()), coarse), integral(x.nan_to_num(), fine), 1e-13
    )


def test_points_have_no_cells():
    rings, scattered = GRIDS["regular"][0], GRIDS["scattered"][0]
    for name, grids in (("grid_in", (scattered, rings)), ("grid_out", (rings, scattered))):
        with pytest.raises(ValueError, match=f"{name} is .*needs rings on both grids"):
            conservative(*grids)


def test_a_saved_model_records_the_mode(tmp_path):
    grids = G("equiangular", 9, 12), G("equiangular", 5, 6)
    assert json.loads(conservative(*grids)._spec)["version"] == 2
    ds.save(conservative(*grids), tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match='mode is "conservative" in the file'):
        ds.load(ds.ResampleS2(*grids), tmp_path / "model.safetensors")
