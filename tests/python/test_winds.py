"""Winds as Cartesian vectors."""

import numpy as np
import pytest
import torch
from oracle_grids import GRIDS

import discosphere as ds
from support import assert_close, run_python, scattered


def rotation(source, axis):
    """The velocity of a solid rotation, and its parts along a small step to the east and to the north."""

    def place(theta, lon):
        return np.stack([np.sin(theta) * np.cos(lon), np.sin(theta) * np.sin(lon), np.cos(theta)], -1)

    here = place(source.theta, source.lon)
    north = place(source.theta - np.pi / 2, source.lon)
    velocity, east = np.cross(axis, here), np.cross(north, here)
    return [torch.from_numpy(a) for a in (velocity.T, (velocity * east).sum(1), (velocity * north).sum(1))]


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-14), (torch.float32, 3e-7), (torch.bfloat16, 5e-3)]
)
def test_a_solid_rotation_on_any_grid(name, dtype, tolerance, device):
    grid, source = GRIDS[name]
    velocity, *wind = (t.unflatten(-1, grid.shape) for t in rotation(source, [0.3, -0.8, 0.5]))
    found = ds.to_cartesian(*(part.to(device, dtype) for part in wind), grid)
    assert [part.dtype for part in found] == [dtype] * 3
    assert_close(torch.stack(found), velocity, tolerance)
    upward = torch.from_numpy(
        np.stack([np.cos(source.lon), np.sin(source.lon), 0 * source.lon]) * np.sin(source.theta)
    )
    upward[2] = torch.from_numpy(np.cos(source.theta))
    tilted = (velocity + 0.3 * upward.view(velocity.shape)).to(device, dtype)
    assert_close(torch.stack(ds.from_cartesian(*tilted, grid)), torch.stack(wind), tolerance)


def test_a_wind_across_the_pole_survives_resampling():
    """docs/real-fields.md quotes these errors."""
    coarse, fine = ds.Grid("legendre-gauss", 64, 128), ds.Grid("equiangular", 181, 360)

    def wind(grid):
        theta, east = grid.coords.T.unflatten(1, grid.shape)
        return torch.stack([-theta.cos() * east.cos(), east.sin()])

    resample = ds.ResampleS2(coarse, fine)
    plain = resample(wind(coarse))
    turned = torch.stack(ds.from_cartesian(*map(resample, ds.to_cartesian(*wind(coarse), coarse)), fine))
    errors = [(found - wind(fine)).norm(dim=0)[0].max().item() for found in (plain, turned)]
    assert errors == pytest.approx([1, 0.0007], rel=0.01)


class ThereAndBack(torch.nn.Module):
    def __init__(self, grid):
        super().__init__()
        self.grid = grid

    def forward(self, u, v):
        x, y, z = ds.to_cartesian(u, v, self.grid)
        return torch.stack(ds.from_cartesian(x * y, z, x, self.grid))


@pytest.mark.parametrize("name", ["regular", "nested", "mesh"])
def test_derivatives_transforms_and_compile(name, device):
    model = ThereAndBack(GRIDS[name][0])
    wind = [
        torch.randn(2, 3, *model.grid.shape, dtype=torch.float64).to(device).requires_grad_() for _ in "uv"
    ]
    assert torch.autograd.gradcheck(
        model, wind, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(model, wind, fast_mode=True)
    assert_close(torch.vmap(model, out_dims=1)(*wind), model(*wind))
    assert_close(
        torch.func.grad(lambda u: model(u, wind[1]).sum())(wind[0]),
        torch.autograd.grad(model(*wind).sum(), wind)[0],
    )
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(*wind), model(*wind))


def test_an_exported_program_brings_the_users_points(tmp_path):
    model, wind = ThereAndBack(scattered((40,), 7)), tuple(torch.randn(2, 5, 40))
    torch.export.save(torch.export.export(model, wind), tmp_path / "winds.pt2")
    torch.save([*wind, model(*wind)], tmp_path / "fields.pt")
    program = "import torch, discosphere; u, v, y = torch.load('fields.pt'); "
    result = run_python(
        "-c", program + "assert torch.export.load('winds.pt2').module()(u, v).equal(y)", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr


def test_components_that_do_not_fit_are_refused():
    grid, u = ds.Grid("equiangular", 5, 8), torch.ones(2, 5, 8)
    for wind, message in (
        ((u.mT, u.mT), r"u has shape \[2, 8, 5\]; expected \(..., 5, 8\)"),
        ((u, u[0]), r"v has shape \[5, 8\]; expected \[2, 5, 8\], as u has"),
        ((u, u.double()), "v is Double on cpu and u is Float on cpu"),
        ((u.long(), u.long()), "u has type Long"),
    ):
        with pytest.raises(RuntimeError, match=message):
            ds.to_cartesian(*wind, grid)
    with pytest.raises(TypeError, match="v is a ndarray; expected a tensor"):
        ds.to_cartesian(u, u.numpy(), grid)
    with pytest.raises(TypeError, match="expected a Grid"):
        ds.from_cartesian(u, u, u, "equiangular")
