"""Attention's gradients are at most twice as far from float64 as plain PyTorch's, on hard inputs too."""

import dense
import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, rms_norm

import discosphere as ds
from support import assert_close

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


def normalized(rows, gain):
    wide = rows.to(gain.dtype)
    return rms_norm(wide, gain.shape, 1 + gain, torch.finfo(torch.float32).eps).to(rows.dtype)


def plain(layer, parameters, x):
    q, k, v = (
        conv2d(x, parameters[f"{name}_weights"], parameters[f"{name}_bias"])
        .flatten(2)
        .unflatten(1, (layer.num_heads, -1))
        .mT
        for name in "qkv"
    )
    if "q_norm_weights" in parameters:
        q, k = normalized(q, parameters["q_norm_weights"]), normalized(k, parameters["k_norm_weights"])
    scale = parameters.get("scale", q.shape[-1] ** -0.5)
    bias = log_measure(isinstance(layer, ds.NeighborhoodAttentionS2)).to(x)
    weights = (q @ k.mT * scale + bias).softmax(-1)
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


def make(local, heads, **options):
    if local:
        return ds.NeighborhoodAttentionS2(
            CHANNELS, SHAPE, SHAPE, num_heads=heads, theta_cutoff=CUTOFF, **options
        )
    return ds.AttentionS2(CHANNELS, heads, SHAPE, SHAPE, **options)


def errors(make_layer, field, dtype, device, draws=4):
    """For each tensor: our error, plain PyTorch's, and the gradient's size, summed over some draws."""
    totals = {}
    for _ in range(draws):
        layer = make_layer()
        mean, spread = FIELDS[field]
        x, grad = mean + spread * torch.randn(1, CHANNELS, *SHAPE), torch.randn(1, CHANNELS, *SHAPE)
        arguments = layer.to(device), x.to(device, dtype), grad.to(device, dtype)
        exact = gradients(plain, *arguments, torch.float64)
        results = [gradients(call, *arguments, dtype) for call in (torch.func.functional_call, plain)]
        for name, expected in exact.items():
            sizes = torch.stack([*((found[name] - expected).norm() for found in results), expected.norm()])
            totals[name] = totals.get(name, 0) + sizes
    return totals


def expect_as_exact_as_plain(make_layer, field, dtype, device):
    for name, (ours, theirs, size) in errors(make_layer, field, dtype, device).items():
        rounding = torch.finfo(torch.float32).eps * size  # plain PyTorch can be exact by chance
        assert ours <= 2 * max(theirs, rounding), (name, ours / size, theirs / size)


@pytest.mark.parametrize(
    ("field", "dtype"),
    [(field, dtype) for field in FIELDS for dtype in (torch.float32, torch.bfloat16)]
    + [(field, torch.float16) for field in ("normal", "with a mean", "peaked")],
    ids=str,
)
@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("local", [True, False], ids=["neighborhood", "global"])
def test_gradients_are_as_exact_as_plain_pytorchs(local, heads, field, dtype, device):
    expect_as_exact_as_plain(lambda: make(local, heads), field, dtype, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("option", ["none", "use_qknorm", "scale"])
@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("local", [True, False], ids=["neighborhood", "global"])
def test_weights_that_suit_a_field_with_a_mean(local, heads, option, dtype, device):
    """The keys' gradients sum to 0, and what rounding leaves of that sum meets the field's mean."""

    def make_layer():
        options = {"use_qknorm": True, "scale": torch.nn.Parameter(torch.tensor(0.3))}
        layer = make(local, heads, **{name: value for name, value in options.items() if name == option})
        with torch.no_grad():
            layer.q_weights.mul_(1e-3)
            layer.k_weights.mul_(1e-3)
        return layer

    expect_as_exact_as_plain(make_layer, "temperature", dtype, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("local", [True, False], ids=["neighborhood", "global"])
def test_biases_that_cancel_a_fields_mean(local, heads, dtype, device):
    """As a model learns them on raw fields."""
    if (heads, dtype, device) == (1, torch.float32, "cuda"):
        pytest.skip("with --device cuda, one head merges its projections without looking at the mean")
    mean, spread = FIELDS["temperature"]

    @torch.no_grad()
    def make_layer():
        layer = make(local, heads)
        for name in "qkv":
            weights = getattr(layer, f"{name}_weights")
            weights.copy_((weights / spread).to(dtype))
            getattr(layer, f"{name}_bias").copy_((-mean * weights.sum((1, 2, 3))).to(dtype))
        return layer

    expect_as_exact_as_plain(make_layer, "temperature", dtype, device)


@pytest.mark.parametrize("fill", [-9999, -1e9, -1e20])
@pytest.mark.parametrize("filled_rings", [10, 12, 16, 17])
@pytest.mark.parametrize("heads", [1, 4])
def test_keys_that_get_no_weight_do_not_round_the_others(heads, filled_rings, fill, device):
    layer = make(False, heads).to(device)
    for weights in (layer.q_weights, layer.k_weights):
        weights.data.copy_(torch.eye(CHANNELS)[..., None, None])
    query, key, value, grad = torch.rand(4, 1, CHANNELS, *SHAPE).to(device) + 0.1
    results = []
    for level, dtype in ((fill, torch.float32), (-300, torch.float64)):
        key[:, :, :filled_rings] = value[:, :, :filled_rings] = level
        output = layer.to(dtype)(query.to(dtype), key.to(dtype), value.to(dtype))
        results.append(
            [output, *torch.autograd.grad(output, [layer.k_weights, layer.v_weights], grad.to(dtype))]
        )
    assert_close(*results, 1e-4)


def test_only_the_ratios_of_a_disks_areas_count(device):
    theta, weights = dense.rings(SHAPE[0], "equiangular")
    tiny = weights * np.where(np.arange(SHAPE[0]) < 9, 1e-60, 1)
    layers = []
    for areas in (weights, tiny):
        grid = ds.Grid.from_rings(theta, areas, SHAPE[1])
        layers.append(make(True, 4, grid_in=grid, grid_out=grid).to(device))
    layers[1].load_state_dict(layers[0].state_dict())
    x = torch.randn(1, CHANNELS, *SHAPE).to(device)
    assert_close(layers[1](x)[:, :, :6], layers[0](x)[:, :, :6])


@pytest.mark.parametrize("level", [5e3, 1e6])
@pytest.mark.parametrize("local", [True, False], ids=["neighborhood", "global"])
def test_tied_scores_leave_the_areas_as_the_weights(local, level, device):
    """Plain PyTorch loses the areas here, in the rounding of their logarithms' sum with the scores."""
    layer = make(local, heads=4)
    value, grad = torch.randn(2, 1, CHANNELS, *SHAPE).to(device)
    results = []
    for constant in (torch.full_like(value, level), torch.zeros_like(value)):
        output = layer.to(device)(constant, constant, value.requires_grad_())
        results.append([output, *torch.autograd.grad(output, value, grad)])
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= 1e-5 * expected.norm()
