"""FlopCounterMode, against PyTorch's counts for the same products and against counted pairs."""

import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import discosphere as ds
from support import COARSE, FINE, conv, dropping_attention, field


def count(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def counts(layer, x):
    """(forward, backward)"""
    forward = count(lambda: layer(x))
    return forward, count(lambda: layer(x).sum().backward()) - forward


def pairs(layer, shape, channels=4):
    """Of an input and an output point: a NaN reaches just those that are connected."""
    spikes = torch.eye(math.prod(shape)).view(-1, 1, *shape).repeat(1, channels, 1, 1)
    return int(layer(torch.zeros_like(spikes).masked_fill(spikes > 0, torch.nan))[:, 0].isnan().sum())


def test_every_operator_with_a_kernel_has_a_formula():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("discosphere::")]
    # The others are made of these, or multiply nothing.
    kernels = {
        name.split("::")[1]
        for name in names
        if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
    }
    uncounted = {name for name in kernels if getattr(torch.ops.discosphere, name) not in flop_registry}
    assert uncounted == {
        "_kept_weights",
        "angle_functions",
        "hide",
        "load_points",
        "points_with_area",
        "quadrature_weights",
    }


def test_every_layer_counts_forward_backward_and_in_inference(layer):
    x = field()
    forward, backward = counts(layer, x)
    assert 0 < forward <= backward <= 2.5 * forward
    with torch.inference_mode():
        assert count(lambda: layer(x.detach())) == forward
    assert counts(layer.to("meta"), field(device="meta"))[0] == forward


@pytest.mark.parametrize("algorithm", ["direct", "spectral"])
def test_convolution(algorithm):
    layer = conv(groups=2, algorithm=algorithm)
    mixing = count(lambda: torch.nn.Conv2d(4 * 4, 6, 1, groups=2)(torch.zeros(2, 4 * 4, *COARSE)))
    forward = mixing + 2 * 2 * 4 * 4 * pairs(layer, FINE)
    assert counts(layer, field()) == (forward, 2 * forward)
    assert counts(layer, field().detach()) == (forward, forward)
    assert counts(layer.requires_grad_(False), field()) == (forward, forward)


def test_transposed_convolution():
    layer = ds.DiscreteContinuousConvTransposeS2(4, 3, FINE, (17, 24), (2, 2), "morlet", theta_cutoff=0.5)
    mixing = count(lambda: torch.nn.Conv2d(4, 3 * 4, 1)(field()))
    forward = mixing + 2 * 2 * 3 * 4 * pairs(layer, FINE)
    assert counts(layer, field()) == (forward, 2 * forward)


def plain_attention(x):
    rows = x.flatten(2).mT
    heads = [torch.nn.Linear(4, 4)(rows).unflatten(2, (2, 2)).transpose(1, 2) for _ in range(3)]
    with sdpa_kernel(SDPBackend.MATH):
        result = torch.nn.functional.scaled_dot_product_attention(*heads)
    return torch.nn.Linear(4, 4)(result.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("training", [False, True])
def test_global_attention(training):
    layer, x = dropping_attention().train(training), field()
    forward, backward = counts(plain_attention, x)
    scores = 2 * 2 * 4 * math.prod(FINE) ** 2  # plain attention keeps them
    assert counts(layer, x) == (forward, backward + scores)
    with torch.no_grad():
        assert count(lambda: torch.func.jvp(layer, (x,), (x,))) == 2 * forward + 3 * scores


def test_neighborhood_attention():
    layer = ds.NeighborhoodAttentionS2(4, FINE, FINE, num_heads=2, theta_cutoff=0.6)
    projections = 4 * count(lambda: torch.nn.Conv2d(4, 4, 1)(field()))
    product = 2 * 2 * 4 * pairs(layer, FINE)
    assert counts(layer, field()) == (projections + 2 * product, 2 * projections + 5 * product)


def test_resampling_and_pooling():
    resample = ds.ResampleS2(*FINE, 6, 10)
    assert counts(resample, field()) == (2 * 2 * 4 * pairs(resample, FINE),) * 2
    pool = ds.AvgPool2dS2((3, 2))
    assert counts(pool, field()) == (2 * field().numel(),) * 2
