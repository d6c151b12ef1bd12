"""Grids of every kind with their points as the oracle has them, and how a layer is compared with it."""

import numpy as np
import points
import torch

import discosphere as ds
from support import assert_close


def _scattered(shape, seed, repeats=False, holes=False):
    rng = np.random.default_rng(seed)
    theta, lon = np.arccos(rng.uniform(-1, 1, shape)), rng.uniform(-np.pi, np.pi, shape)
    area = rng.uniform(0.5, 1.5, shape) * 4 * np.pi / theta.size
    if repeats:
        theta[:20], lon[:20] = theta[20:40], lon[20:40]
        theta[-2:] = 0, np.pi
    if holes:
        area[rng.random(shape) < 0.3] = 0
    return ds.Grid.from_points(theta, lon, area), points.Points(theta.ravel(), lon.ravel(), area.ravel())


def _shifted_south_first():
    theta, lon, area = (a.reshape(8, 12)[::-1] for a in points.regular(8, 12, "legendre-gauss"))
    grid = ds.Grid.from_latlon(90 - np.degrees(theta[:, 0]), np.degrees(lon[0]) - 173)
    return grid, points.Points(theta.ravel(), lon.ravel() - np.radians(173), area.ravel())


def _box():
    lat, lon = np.arange(10, 71, 10), np.arange(-40, 51, 15)
    theta, east = np.meshgrid(np.radians(90 - lat), np.radians(lon), indexing="ij")
    area = np.radians(15) * (np.cos(theta - np.radians(5)) - np.cos(theta + np.radians(5)))
    return ds.Grid.from_latlon(lat, lon), points.Points(theta.ravel(), east.ravel(), area.ravel())


ODD_RINGS = [7, 12, 15, 40, 18, 15, 9]
# Each with its points as the oracle has them.
WITH_RINGS = {
    "ring": (ds.Grid.healpix(6), points.healpix(6)),
    "nested": (ds.Grid.healpix(4, "nested"), points.healpix(4, "nested")),
    "xy": (ds.Grid.healpix(3, "xy"), points.healpix(3, "xy")),
    "octahedral": (ds.Grid.octahedral(4), points.octahedral(4)),
    "reduced": (ds.Grid.reduced_gaussian(ODD_RINGS), points.reduced_gaussian(np.array(ODD_RINGS))),
    "regular": (ds.Grid("equiangular", 9, 16), points.regular(9, 16)),
    "gaussian": (ds.Grid("legendre-gauss", 6, 36), points.regular(6, 36, "legendre-gauss")),
    "south first": _shifted_south_first(),
}
GRIDS = WITH_RINGS | {
    "scattered": _scattered(150, 0, repeats=True),
    "mesh": _scattered((9, 11), 1, holes=True),
    "box": _box(),
}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 5e-6, torch.bfloat16: 1.5e-2, torch.float16: 2e-3}


def random_field(channels, grid, dtype=torch.float64):
    return torch.randn(2, channels, *grid.shape).to(dtype)


def with_gradients(function, inputs, parameters, grad):
    inputs = [field.detach().requires_grad_() for field in inputs]
    output = function(*inputs)
    grads = torch.autograd.grad(output, [*inputs, *parameters], grad.to(output).view(output.shape))
    return [output.flatten(2), *(g.flatten(2) for g in grads[: len(inputs)])], grads[len(inputs) :]


def expect_like_oracle(layer, oracle, inputs, device="cpu", tolerance=None):
    """`oracle` takes the parameters and the flattened inputs."""
    parameters = {name: p.detach().double().requires_grad_() for name, p in layer.named_parameters()}
    grad = torch.randn_like(layer(*inputs))
    assert grad.shape[2:] == layer.grid_out.shape
    flat = [field.double().flatten(2) for field in inputs]
    expected = with_gradients(lambda *x: oracle(parameters, *x), flat, list(parameters.values()), grad)
    layer.to(device)
    found = with_gradients(layer, [field.to(device) for field in inputs], list(layer.parameters()), grad)
    joined = lambda grads: torch.cat([torch.zeros(1), *(g.flatten().cpu() for g in grads)])  # noqa: E731
    tolerance = tolerance or TOLERANCES[inputs[0].dtype]
    assert_close([*found[0], joined(found[1])], [*expected[0], joined(expected[1])], tolerance)
