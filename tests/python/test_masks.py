"""Masks and FillS2 against the dense oracle. Hidden values are NaN, unless a test says otherwise."""

import re

import numpy as np
import points
import pytest
import torch
from matplotlib.image import imread
from oracle_grids import GRIDS, TOLERANCES, WITH_RINGS

import discosphere as ds
from support import (
    FINE,
    ROOT,
    assert_close,
    holed,
    random_mask,
    randomized,
    run_python,
)

SOME_GRIDS = ["regular", "south first", "nested", "reduced", "scattered", "mesh", "box"]


def expect_like_oracle(layer, oracle, inputs, mask, device, tolerance=None):
    """`oracle` takes the parameters, the flattened mask and the flattened inputs."""
    parameters = {name: p.detach().double().requires_grad_() for name, p in layer.named_parameters()}
    flat = [field.double().flatten(2).detach().requires_grad_() for field in inputs]
    fields = [field.to(device).detach().requires_grad_() for field in inputs]
    expected, found = (
        oracle(parameters, mask.flatten(2), *flat),
        layer.to(device)(*fields, mask=mask.to(device)),
    )
    assert found.dtype == inputs[0].dtype
    grad = torch.randn(found.shape).to(found)
    theirs = torch.autograd.grad(expected, [*flat, *parameters.values()], grad.cpu().double().flatten(2))
    ours = torch.autograd.grad(found, [*fields, *layer.parameters()], grad)
    tolerance, count = tolerance or TOLERANCES[found.dtype], len(inputs)
    assert_close([t.flatten(2) for t in (found, *ours[:count])], [expected, *theirs[:count]], tolerance)
    if parameters:
        assert_close(
            *(torch.cat([g.flatten() for g in grads[count:]]) for grads in (ours, theirs)), tolerance
        )
    assert not ours[count - 1].cpu().masked_select(~mask).any()


@pytest.mark.parametrize("name", SOME_GRIDS)
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(name, transposed, device):
    (grid, source), (out, target) = GRIDS[name], GRIDS["xy"]
    make = ds.DiscreteContinuousConvTransposeS2 if transposed else ds.DiscreteContinuousConvS2
    psi = points.disco_matrix(source, target, "zernike", (2,), 0.7, transposed=transposed)
    for channels, dtype in ((1, torch.float64), (4, torch.float32), (4, torch.bfloat16)):
        layer = randomized(make(grid, out, 4, 6, 2, "zernike", groups=2, theta_cutoff=0.7)).to(dtype)
        mask = random_mask(channels, grid.shape)
        oracle = lambda p, m, x: points.disco(psi, p, points.hidden(x, m), 2)  # noqa: E731
        expect_like_oracle(layer, oracle, [holed(4, mask, dtype)], mask, device)


def attention(grid, out, heads, cutoff):
    if cutoff is None:
        return randomized(ds.AttentionS2(grid, out, 4, heads))
    return randomized(ds.NeighborhoodAttentionS2(grid, out, 4, heads, theta_cutoff=cutoff))


@pytest.mark.parametrize("name", SOME_GRIDS)
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("cutoff", [0.7, None])
def test_attention(name, heads, cutoff, device):
    (grid, source), (out, target) = GRIDS[name], GRIDS["gaussian"]
    mask = random_mask(1, grid.shape)

    def on_itself(p, m, x):
        return points.attention(source, source, p, points.hidden(x, m), x, x, heads, cutoff, m)

    def across(p, m, *fields):
        return points.attention(source, target, p, *fields, heads, cutoff, m)

    for dtype in (torch.float64, torch.float32):
        key, value = holed(4, mask, dtype), holed(4, mask, dtype)
        expect_like_oracle(attention(grid, grid, heads, cutoff).to(dtype), on_itself, [key], mask, device)
        query = torch.randn(3, 4, *out.shape, dtype=dtype)
        expect_like_oracle(
            attention(grid, out, heads, cutoff).to(dtype), across, [query, key, value], mask, device
        )


@pytest.mark.parametrize("heads", [1, 2])
def test_attention_with_wide_heads(heads, device):
    (grid, source), (out, target) = GRIDS["regular"], GRIDS["gaussian"]
    layer, mask = (
        ds.NeighborhoodAttentionS2(grid, out, 64, heads, theta_cutoff=0.7),
        random_mask(1, grid.shape),
    )
    fields = [torch.randn(3, 64, *out.shape), *(holed(64, mask, torch.float32) for _ in range(2))]
    oracle = lambda p, m, *fields: points.attention(source, target, p, *fields, heads, 0.7, m)  # noqa: E731
    expect_like_oracle(layer, oracle, fields, mask, device)


@pytest.mark.parametrize("cutoff", [0.7, None])
def test_attention_on_temperatures_is_as_accurate_as_without_holes(cutoff):
    """One head merges its projections unless the input has a mean, which zeros over land must not hide."""
    grid, source = GRIDS["regular"]
    layer, x = attention(grid, grid, 1, cutoff), 280 + torch.randn(1, 4, *grid.shape)
    for name in "qkv":
        getattr(layer, f"{name}_bias").data = -280 * getattr(layer, f"{name}_weights").detach().sum((1, 2, 3))
    parameters = {name: p.double() for name, p in layer.named_parameters()}
    query = torch.randn_like(x) + 280

    def error(mask):
        flat = [field.double().flatten(2) for field in (query, x, x)]
        expected = points.attention(source, source, parameters, *flat, 1, cutoff, mask.flatten(2))
        key = x.masked_fill(~mask, torch.nan)
        return (layer(query, key, key, mask).flatten(2) - expected).norm() / expected.norm()

    mask = torch.rand(1, 1, *grid.shape) < 0.6
    assert error(mask) < 2 * error(torch.ones_like(mask))


@pytest.mark.parametrize("name", WITH_RINGS)
@pytest.mark.parametrize("other", ["regular", "scattered"])
def test_resampling(name, other, device):
    (grid, source), (out, target) = GRIDS[name], GRIDS[other]
    matrix = points.resample_matrix(source, target)
    matrix[matrix < 1e-11] = 0  # a point on a ring or a meridian takes nothing from the next
    for channels, dtype in ((1, torch.float64), (3, torch.float32), (3, torch.float16)):
        mask = random_mask(channels, grid.shape)
        oracle = lambda _, m, x: points.masked_mean(matrix, x, m)  # noqa: E731
        expect_like_oracle(ds.ResampleS2(grid, out), oracle, [holed(3, mask, dtype)], mask, device)


@pytest.mark.parametrize("other", ["regular", "xy"])
def test_resampled_angles_go_the_shorter_way_between_valid_points(other):
    (grid, source), (out, target) = GRIDS["gaussian"], GRIDS[other]
    layer, mask = ds.ResampleS2(grid, out, "bilinear-spherical"), random_mask(2, grid.shape)
    matrix = points.resample_matrix(source, target)
    matrix[matrix < 1e-11] = 0
    small = 0.3 * holed(2, mask).tanh()
    has_valid = mask.double().flatten(2) @ matrix.T > 0
    for centre in (0, 1.5, np.pi, -2):
        expected = points.masked_mean(matrix, (small + centre).flatten(2), mask.flatten(2))
        for start in (0, -np.pi):
            found = layer((small + centre - start) % (2 * np.pi) + start, mask).flatten(2)
            assert ((found - expected + np.pi) % (2 * np.pi) - np.pi).abs().max() < 1e-12
            assert not found[~has_valid].any()
    angles = 3 * torch.randn(3, 2, *grid.shape)
    assert torch.equal(layer(angles, torch.tensor(True)), layer(angles))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (ds.AvgPool1dS2(3, 2, 1), (10,)),
        (ds.AvgPool2dS2(3, 2, 1), FINE),
        (ds.AvgPool3dS2(2, grid="legendre-gauss"), (4, 4, 6)),
        (ds.AvgPool2dS2(2, grid=ds.Grid.healpix(4)), (192,)),
    ],
)
def test_pooling(layer, shape, device):
    count = int(np.prod(shape))
    matrix = layer(torch.eye(count, dtype=torch.float64).view(count, 1, *shape)).flatten(1).T
    for channels in (1, 2):
        mask = random_mask(channels, shape)
        expect_like_oracle(
            layer, lambda _, m, x: points.masked_mean(matrix, x, m), [holed(2, mask)], mask, device
        )


@pytest.mark.parametrize("name", SOME_GRIDS)
def test_filling(name, device):
    grid, source = GRIDS[name]
    for channels, dtype in ((1, torch.float64), (3, torch.float32), (1, torch.bfloat16)):
        mask = random_mask(channels, grid.shape)
        layer, x = ds.FillS2(grid, 0.5), holed(3, mask, dtype)
        expect_like_oracle(layer, lambda _, m, x: points.fill(source, 0.5, x, m), [x], mask, device)
        assert torch.equal(layer(x, mask).masked_select(mask), x.masked_select(mask))


def test_a_derivative_filter_sees_no_coast_after_filling():
    grid = ds.Grid("equiangular", 46, 90)
    ocean = (grid.coords[:, 1] > 2).view(grid.shape)
    x = torch.full((1, 1, *grid.shape), 280.0).masked_fill(~ocean, torch.nan)
    slope = ds.DiscreteContinuousConvS2(
        grid, grid, 1, 1, 2, "zernike", "modal", bias=False, theta_cutoff=0.15
    )
    slope.weight.data = torch.tensor([[[0.0, 1, 1]]])
    assert slope(x, ocean)[..., ocean].abs().max() > 100
    assert slope(ds.FillS2(grid, 0.15)(x, ocean))[..., ocean].abs().max() < 1e-3


def test_in_the_example_filling_lowers_the_error_along_the_coasts(tmp_path):
    result = run_python(ROOT / "examples" / "ocean.py", "--steps", "300", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    with_zeros, filled = map(float, re.findall(r"error (\S+) along", result.stdout))
    assert filled < 0.7 * with_zeros
    assert imread(tmp_path / "ocean.png").std() > 0.05
