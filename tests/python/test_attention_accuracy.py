"""Attention's gradients are at most twice as far from float64 as plain PyTorch's, on hard inputs too."""

import dense
import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d

import discosphere as ds

SHAPE, CHANNELS, CUTOFF = (18, 36), 16, 0.4
# The mean and the spread.
FIELDS = {
    "normal": (0, 1),
    "with a mean": (10, 1),
    "temperature": (280, 10),
    "geopotential": (5e4, 1e3),
    "constant": (5e3, 0),
    "wide": (0, 30),
    "peaked": (0, 3),
}


def log_measure(local):
    theta, weights = dense.rings(SHAPE[0], "equiangular")
    measure = np.broadcast_to(weights[:, None], (*SHAPE, *SHAPE))
    if local:
        measure = measure * (dense.pair_coordinates(theta, SHAPE[1], theta, SHAPE[1])[0] <= 1.001 * CUTOFF)
    return torch.from_numpy(measure.copy()).flatten(2).flatten(0, 1).log()


def plain(layer, parameters, x):
    q, k, v = (
        conv2d(x, parameters[f"{name}_weights"], parameters[f"{name}_bias"])
        .flatten(2)
        .unflatten(1, (layer.num_heads, -1))
        .mT
        for name in "qkv"
    )
    bias = log_measure(isinstance(layer, ds.NeighborhoodAttentionS2)).to(x)
    weights = (q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1)
    return conv2d((weights @ v).mT.reshape(x.shape), parameters["proj_weights"], parameters["proj_bias"])


def gradients(call, layer, x, grad, dtype):
    """By name. The 16-bit types run under autocast."""
    stored = torch.promote_types(dtype, torch.float32)
    leaves = {
        name: t.detach().to(stored).requires_grad_() for name, t in [*layer.named_parameters(), ("x", x)]
    }
    parameters = {name: leaf for name, leaf in leaves.items() if name != "x"}
    with torch.autocast(x.device.type, dtype, enabled=dtype != stored):
        output = call(layer, parameters, leaves["x"])
    grads = torch.autograd.grad(output, list(leaves.values()), grad.to(output.dtype))
    return {name: grad.double() for name, grad in zip(leaves, grads, strict=True)}


def errors(local, heads, field, dtype, device, draws=4):
    """For each tensor: our error, plain PyTorch's, and the gradient's size, summed over some draws."""
    totals = {}
    for _ in range(draws):
        if local:
            layer = ds.NeighborhoodAttentionS2(CHANNELS, SHAPE, SHAPE, num_heads=heads, theta_cutoff=CUTOFF)
        else:
            layer = ds.AttentionS2(CHANNELS, heads, SHAPE, SHAPE)
        mean, spread = FIELDS[field]
        x, grad = mean + spread * torch.randn(1, CHANNELS, *SHAPE), torch.randn(1, CHANNELS, *SHAPE)
        arguments = layer.to(device), x.to(device, dtype), grad.to(device, dtype)
        exact = gradients(plain, *arguments, torch.float64)
        results = [gradients(call, *arguments, dtype) for call in (torch.func.functional_call, plain)]
        for name, expected in exact.items():
            sizes = torch.stack([*((found[name] - expected).norm() for found in results), expected.norm()])
            totals[name] = totals.get(name, 0) + sizes
    return totals


@pytest.mark.parametrize(
    ("field", "dtype"),
    [(field, dtype) for field in FIELDS for dtype in (torch.float32, torch.bfloat16)]
    + [(field, torch.float16) for field in ("normal", "with a mean", "peaked")],
    ids=str,
)
@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("local", [True, False], ids=["neighborhood", "global"])
def test_gradients_are_as_exact_as_plain_pytorchs(local, heads, field, dtype, device):
    for name, (ours, theirs, size) in errors(local, heads, field, dtype, device).items():
        rounding = torch.finfo(torch.float32).eps * size  # plain PyTorch can be exact by chance
        assert ours <= 2 * max(theirs, rounding), (name, ours / size, theirs / size)


@pytest.mark.parametrize("level", [5e3, 1e6])
@pytest.mark.parametrize("local", [True, False], ids=["neighborhood", "global"])
def test_tied_scores_leave_the_areas_as_the_weights(local, level, device):
    """Plain PyTorch loses the areas here, in the rounding of their logarithms' sum with the scores."""
    if local:
        layer = ds.NeighborhoodAttentionS2(CHANNELS, SHAPE, SHAPE, num_heads=4, theta_cutoff=CUTOFF)
    else:
        layer = ds.AttentionS2(CHANNELS, 4, SHAPE, SHAPE)
    value, grad = torch.randn(2, 1, CHANNELS, *SHAPE).to(device)
    results = []
    for constant in (torch.full_like(value, level), torch.zeros_like(value)):
        output = layer.to(device)(constant, constant, value.requires_grad_())
        results.append([output, *torch.autograd.grad(output, value, grad)])
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= 1e-5 * expected.norm()
