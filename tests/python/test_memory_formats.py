"""The layouts of outputs and gradients, alone and beside PyTorch's layers."""

import itertools
import pickle

import pytest
import torch
from torch import nn

import discosphere as ds
from support import FINE, assert_close, randomized, step

LAST, FIRST, PRESERVE = torch.channels_last, torch.contiguous_format, torch.preserve_format

# Each keeps the shape (batch, channels, *FINE).
SAME_SHAPE = {
    "conv": lambda c, **more: ds.DiscreteContinuousConvS2(c, c, FINE, FINE, (2, 2), "morlet", **more),
    "transposed": lambda c, **more: ds.DiscreteContinuousConvTransposeS2(c, c, FINE, FINE, 3, **more),
    "one head": lambda c, **more: ds.NeighborhoodAttentionS2(c, FINE, FINE, **more),
    "heads": lambda c, **more: ds.NeighborhoodAttentionS2(c, FINE, FINE, num_heads=c, **more),
    "global": lambda c, **more: ds.AttentionS2(c, 1, FINE, FINE, **more),
    "resample": lambda c, **more: ds.ResampleS2(*FINE, *FINE, "legendre-gauss", **more),
    "angles": lambda c, **more: ds.ResampleS2(
        *FINE, *FINE, "legendre-gauss", mode="bilinear-spherical", **more
    ),
    "pool": lambda c, **more: ds.AvgPool2dS2(3, 1, 1, **more),
}

NEIGHBOURS = {
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "batch norm": lambda: nn.BatchNorm2d(4),
    "frozen batch norm": lambda: nn.BatchNorm2d(4).eval(),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "layer norm": lambda: nn.LayerNorm([4, *FINE]),
    "rms norm": lambda: nn.RMSNorm(FINE),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "prelu": lambda: nn.PReLU(4),
    "softmax": nn.Softmax2d,
    "max pool": lambda: nn.MaxPool2d(3, 1, 1),
    "average pool": lambda: nn.AvgPool2d(3, 1, 1),
    "adaptive pool": lambda: nn.AdaptiveAvgPool2d(FINE),
    "upsample": lambda: nn.Sequential(nn.AvgPool2d(3), nn.Upsample(FINE, mode="bilinear")),
    "conv": lambda: nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
    "pointwise conv": lambda: nn.Conv2d(4, 4, 1),
    "depthwise conv": lambda: nn.Conv2d(4, 4, 3, padding=1, groups=4),
    "transposed conv": lambda: nn.ConvTranspose2d(4, 4, 3, padding=1),
}


def in_every_order(*shape):
    for order in itertools.permutations(range(len(shape))):
        yield torch.empty_permuted(shape, order).normal_()


def gradient_of(call, x):
    return torch.autograd.grad(call(x.requires_grad_()).square().sum(), x)[0]


def slope_error(model, x):
    """Of the input's and the parameters' gradients along a random direction, against a central difference."""
    weights = torch.randn(x.shape, dtype=x.dtype)
    leaves = [x.requires_grad_(), *model.parameters()]
    directions = [torch.randn_like(leaf) for leaf in leaves]

    def loss(shift=0.0):
        x, *parameters = (leaf + shift * way for leaf, way in zip(leaves, directions, strict=True))
        names = [name for name, _ in model.named_parameters()]
        output = torch.func.functional_call(model, dict(zip(names, parameters, strict=True)), x)
        return (output * weights).sin().sum()

    grads = torch.autograd.grad(loss(), leaves)
    slope = sum((grad * way).sum() for grad, way in zip(grads, directions, strict=True))
    size = sum(grad.square().sum() for grad in grads).sqrt()
    return float((slope - (loss(1e-7) - loss(-1e-7)).detach() / 2e-7).abs() / size)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("batch", [1, 2])
def test_an_inputs_gradient_has_its_strides(layer, batch, autocast, device):
    layer = layer.to(device)
    for x in in_every_order(batch, 4, *FINE):
        x = x.to(device)
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            grad = gradient_of(layer, x)
            assert grad.stride() == x.stride()
            assert_close(grad, gradient_of(layer, x.detach().contiguous()), 1e-2 if autocast else 1e-5)


@pytest.mark.parametrize("memory_format", [FIRST, LAST])
def test_a_slices_gradient_is_dense_in_its_format(layer, memory_format):
    x = torch.randn(2, 8, *FINE).to(memory_format=memory_format)[:, 2:6]
    assert gradient_of(layer, x).is_contiguous(memory_format=memory_format)


def test_query_key_and_value_each_get_their_own_layout():
    for layer in (SAME_SHAPE[name](4) for name in ("one head", "heads", "global")):
        fields = [x.requires_grad_() for x in itertools.islice(in_every_order(2, 4, *FINE), 0, 9, 3)]
        grads = torch.autograd.grad(layer(*fields).square().sum(), fields)
        assert [grad.stride() for grad in grads] == [x.stride() for x in fields]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (ds.ResampleS2(*FINE, 5, 7), FINE),
        (ds.ResampleS2(*FINE, 5, 7), (3, *FINE)),
        (ds.ResampleS2(*FINE, 5, 7), (2, 3, 4, *FINE)),
        (ds.AvgPool1dS2(2), (2, 3, 12)),
        (ds.AvgPool3dS2(2), (2, 3, 4, *FINE)),
    ],
)
def test_gradients_of_other_ranks_have_their_inputs_strides(layer, shape):
    assert all(gradient_of(layer, x).stride() == x.stride() for x in in_every_order(*shape))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_parameters_gradient_has_its_strides(layer, reverse, autocast, device):
    layer = layer.to(device, memory_format=LAST)
    for parameter in layer.parameters() if reverse else ():
        order = tuple(reversed(range(parameter.dim())))
        parameter.data = torch.empty_permuted(
            parameter.shape, order, dtype=parameter.dtype, device=device
        ).copy_(parameter.data)
    leaves = [torch.randn(2, 4, *FINE, device=device, requires_grad=True), *layer.parameters()]
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        loss = layer(leaves[0]).sum()
    expected = [leaf.stride() for leaf in leaves]
    assert [grad.stride() for grad in torch.autograd.grad(loss, leaves, retain_graph=True)] == expected
    loss.backward()
    assert [leaf.grad.stride() for leaf in leaves] == expected


def test_second_derivatives_have_their_tensors_strides(layer):
    x = torch.randn(1, 4, *FINE, requires_grad=True)
    output = layer(x)
    grad = torch.randn(output.shape, requires_grad=True)
    (first,) = torch.autograd.grad(output * output, x, grad, create_graph=True)
    assert first.stride() == x.stride()
    assert torch.autograd.grad(first.square().sum(), x)[0].stride() == x.stride()


@pytest.mark.parametrize("how", ["compile", "export"])
def test_traced_layers_keep_the_gradients_layout(layer, how):
    x = torch.randn(1, 4, *FINE)
    torch.compiler.reset()
    if how == "compile":
        traced = torch.compile(layer, backend="aot_eager", fullgraph=True)
    else:
        traced = torch.export.export(layer, (x,)).module()
    assert gradient_of(traced, x).stride() == x.stride()


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", SAME_SHAPE)
def test_the_output_has_the_format_asked_for(name, batch, channels, device):
    default = randomized(SAME_SHAPE[name](channels)).to(device)
    for given, asked in itertools.product([FIRST, LAST], [FIRST, LAST, PRESERVE]):
        layer = SAME_SHAPE[name](channels, memory_format=asked).to(device)
        layer.load_state_dict(default.state_dict())
        x = torch.empty(batch, channels, *FINE, device=device, memory_format=given).normal_().requires_grad_()
        expected = torch.empty(x.shape, memory_format=given if asked == PRESERVE else asked)
        assert layer(x).stride() == expected.stride()
        assert_close(step(layer, layer, x), step(default, default, x))


@pytest.mark.parametrize("name", SAME_SHAPE)
def test_preserving_survives_pickling_and_compiling(name):
    layer = pickle.loads(pickle.dumps(SAME_SHAPE[name](4, memory_format=PRESERVE)))
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for memory_format in (FIRST, LAST):
        x = torch.randn(2, 4, *FINE).to(memory_format=memory_format)
        assert layer(x).stride() == compiled(x).stride() == x.stride()


def test_preserving_in_three_and_five_dimensions():
    rows, levels = torch.randn(2, 12, 3).mT, torch.randn(2, 3, 4, *FINE)
    pool = ds.AvgPool1dS2(2, memory_format=PRESERVE)
    assert pool(rows).mT.is_contiguous()
    assert pool(rows.contiguous()).is_contiguous()
    for layer in (
        ds.AvgPool3dS2(2, memory_format=PRESERVE),
        SAME_SHAPE["resample"](3, memory_format=PRESERVE),
    ):
        for memory_format in (FIRST, torch.channels_last_3d):
            assert layer(levels.to(memory_format=memory_format)).is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("name", ["conv", "transposed", "one head", "heads", "global", "resample", "pool"])
def test_gradients_beside_pytorchs_layers(name, neighbour):
    for asked, given, batch in itertools.product([LAST, PRESERVE], [FIRST, LAST], [1, 2]):
        ours, theirs = randomized(SAME_SHAPE[name](4, memory_format=asked)), NEIGHBOURS[neighbour]()
        for parts in ([theirs, ours], [ours, theirs], [ours, theirs, ours]):
            x = torch.randn(batch, 4, *FINE, dtype=torch.float64).to(memory_format=given)
            error = slope_error(nn.Sequential(*parts).double(), x)
            assert error < 1e-5, (asked, given, batch, parts)


class NormThenResidual(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.norm = layer, nn.InstanceNorm2d(4, affine=True)

    def forward(self, x):
        return (self.layer(x) + self.norm(x)).square()


@pytest.mark.parametrize("name", SAME_SHAPE)
def test_preserving_keeps_channels_last_gradients_from_a_residual_branch(name):
    model = NormThenResidual(SAME_SHAPE[name](4, memory_format=PRESERVE)).double()
    assert slope_error(model, torch.randn(1, 4, *FINE, dtype=torch.float64) / 4) < 1e-5


@pytest.mark.parametrize("leading", [(0,), (0, 3), (2, 0), (2, 0, 3), (0, 2, 3), (2, 3, 0)])
@pytest.mark.parametrize("name", ["resample", "angles"])
def test_resampling_takes_an_empty_stack(name, leading):
    x = torch.zeros(*leading, *FINE)
    assert SAME_SHAPE[name](1)(x).shape == gradient_of(SAME_SHAPE[name](1), x).shape == x.shape
