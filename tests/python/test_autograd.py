"""Derivatives, and the modes of PyTorch that change how they are taken."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support import assert_close, dropping_attention, field, in_float64, step


def test_first_and_second_derivatives_match_finite_differences(layer):
    names = [name for name, _ in in_float64(layer).named_parameters()]

    def call(x, *parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    leaves = (field(1, torch.float64), *layer.parameters())
    assert torch.autograd.gradcheck(call, leaves, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, leaves, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(layer, dtype, device):
    x, layer = field(device=device), layer.to(device)
    with torch.autocast(device, dtype):
        found = step(layer, layer, x)
    assert found[0].dtype == (dtype if any(p.is_floating_point() for p in layer.parameters()) else x.dtype)
    assert found[1].dtype == torch.float32
    assert_close(found, step(layer, layer, x), 4 * torch.finfo(dtype).eps)


def test_activation_checkpointing(layer):
    x = field()
    assert_close(
        step(lambda x: checkpoint(layer, x, use_reentrant=False), layer, x), step(layer, layer, x), 0
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_replays_dropout(reentrant, device):
    layer, x = dropping_attention().to(device), field(device=device)
    grads = []
    for call in (layer, lambda x: checkpoint(layer, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        x.grad = None
        call(x).square().sum().backward()
        grads.append(x.grad)
    assert_close(*grads, 0 if device == "cpu" else 1e-6)  # a GPU sums in no fixed order


def test_training_follows_inference_mode(layer):
    x = field()
    with torch.inference_mode():
        served = layer(x)
    output, grads = step(layer, layer, x)
    assert torch.equal(output, served)
    assert grads.isfinite().all()
