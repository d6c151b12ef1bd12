"""Fields of more than 2³¹ elements. They take minutes and 20 GiB, so only `make test-huge` runs them."""

import pytest
import torch

import discosphere as ds
from support import assert_close, randomized

pytestmark = pytest.mark.huge

# One sample alone passes 2³¹.
SHAPE, CHANNELS, COARSE = (1025, 2048), 1024, (129, 256)


@pytest.fixture
def x():
    """Zero but for its last channels, so that a small layer can say what the large one must give."""
    field = torch.zeros(1, *SHAPE, CHANNELS, dtype=torch.bfloat16).permute(0, 3, 1, 2)
    field[:, -16:] = torch.randn(1, 16, *SHAPE)
    assert field.numel() > 2**31
    return field.requires_grad_()


def expect_same_on_last_channels(large, small, x):
    results = []
    for layer, field in ((large, x), (small, x.detach()[:, -16:].clone().requires_grad_())):
        output = layer(field)
        grad = torch.zeros_like(output)
        torch.manual_seed(1)
        grad[:, -16:] = torch.randn(1, 16, *output.shape[2:])
        grads = torch.autograd.grad(output, [field, *layer.parameters()], grad)
        ends = [output[:, -16:], grads[0][:, -16:], *(part[-16:] for part in grads[1:])]
        # Only the last rings lie past 2³¹.
        results.append([*(end.clone() for end in ends), ends[0][:, :, -1].clone(), ends[1][:, :, -1].clone()])
        del output, grad, grads, ends
    assert_close(*results, 2**-8)


@pytest.mark.parametrize(("algorithm", "group"), [("direct", 16), ("direct", 1), ("spectral", 16)])
def test_convolution(x, algorithm, group):
    large, small = (
        ds.DiscreteContinuousConvS2(
            width,
            width,
            SHAPE,
            SHAPE,
            (2, 1),
            "morlet",
            groups=width // group,
            theta_cutoff=0.004,
            algorithm=algorithm,
        ).bfloat16()
        for width in (CHANNELS, 16)
    )
    small.load_state_dict({name: value[-16:] for name, value in randomized(large).state_dict().items()})
    expect_same_on_last_channels(large, small, x)


@pytest.mark.parametrize(
    "layer",
    [ds.ResampleS2(*SHAPE, *SHAPE, grid_out="legendre-gauss"), ds.AvgPool2dS2(3, 1, 1)],
    ids=["resample", "pool"],
)
def test_resampling(x, layer):
    expect_same_on_last_channels(layer, layer, x)


def test_attention(x):
    """The inputs are that large, and are projected to 16 channels."""
    large, small = (
        randomized(
            ds.NeighborhoodAttentionS2(
                width, SHAPE, COARSE, num_heads=2, k_channels=16, out_channels=16, theta_cutoff=0.004
            )
        )
        .bfloat16()
        .requires_grad_(False)
        for width in (CHANNELS, 16)
    )
    small.load_state_dict(
        {name: value[:, -16:] if value.dim() == 4 else value for name, value in large.state_dict().items()}
    )
    query = torch.nn.functional.pad(torch.randn(1, 16, *COARSE), (0, 0, 0, 0, CHANNELS - 16, 0)).bfloat16()
    results = []
    for layer, field in ((large, x), (small, x.detach()[:, -16:].clone().requires_grad_())):
        output = layer(query[:, -layer.in_channels :], field, field)
        grad = torch.autograd.grad(output.square().sum(), field)[0][:, -16:].clone()
        results.append([output, output[:, :, -1], grad, grad[:, :, -1]])
    assert_close(*results, 2**-8)
