"""NaN, infinities and fill values reach the disks that hold them, and nothing else."""

import math

import dense
import pytest
import torch

import discosphere as ds
from support import assert_close, randomized

BAD = [math.nan, -math.inf, 1.1e12, 9.97e36]
CUTOFF = 0.33
GRIDS = {"same": ((14, 40), (14, 40)), "down": ((17, 48), (9, 24)), "up": ((9, 21), (16, 35))}


def disks(in_shape, out_shape, cutoff=CUTOFF):
    """[output point, input point]"""
    (theta_in, _), (theta_out, _) = (dense.rings(shape[0], "equiangular") for shape in (in_shape, out_shape))
    distance = dense.pair_coordinates(theta_out, out_shape[1], theta_in, in_shape[1])[0]
    return torch.from_numpy(distance <= 1.001 * cutoff).flatten(2).flatten(0, 1)


def reached(links, places):
    """Of (batch, points) flags."""
    return places.double() @ links.double().T > 0


def spoil(field, bad):
    """A patch and a few single points, in one channel of the first sample. Also returns where they are."""
    places = torch.zeros_like(field[:, 0], dtype=torch.bool)
    places[0, 3:5, 4:9] = places[0, -2, 0] = places[0, 6, -1] = True
    spoiled = field.clone()
    spoiled[:, 1][places] = bad
    return spoiled, places.flatten(1).cpu()


def at_points(field, flags):
    return field.flatten(2).mT.cpu()[flags]


def assert_confined(found, clean, flags, bad, tolerance=1e-5):
    assert 0 < flags[0].float().mean() < 0.7
    assert_close(at_points(found, ~flags), at_points(clean, ~flags), tolerance)
    assert not math.isnan(bad) or at_points(found, flags).isnan().any(1).all()


def run(layer, inputs, grad):
    """The output, the inputs' gradients, the parameters'."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = layer(*inputs)
    return [output.detach(), *torch.autograd.grad(output, [*inputs, *layer.parameters()], grad)]


@pytest.fixture(params=[("auto", 1), ("direct", 1), ("direct", 4), ("spectral", 1), ("spectral", 4)], ids=str)
def conv_options(request):
    return dict(zip(("algorithm", "groups"), request.param, strict=True))


@pytest.fixture(params=GRIDS)
def conv(request, conv_options, device):
    """A layer, its disks, an input and a gradient; and the same from the dense definition."""
    in_shape, out_shape = GRIDS[request.param]
    args = {"in_shape": in_shape, "out_shape": out_shape, "theta_cutoff": CUTOFF, "kernel_shape": (2, 3)}
    args |= {"basis_type": "morlet", "basis_norm_mode": "mean", "bias": False, **conv_options}
    name = "DiscreteContinuousConvTransposeS2" if request.param == "up" else "DiscreteContinuousConvS2"
    layer = getattr(ds, name)(4, 12, **args).to(device)

    def by_definition(x, grad):
        leaves = [tensor.detach().cpu().double().requires_grad_() for tensor in (x, layer.weight)]
        output = dense.evaluate(name, args, {"weight": leaves[1]}, leaves[:1])
        return [output.detach(), *torch.autograd.grad(output, leaves, grad.cpu().double())]

    x, grad = torch.randn(2, 4, *in_shape).to(device), torch.randn(2, 12, *out_shape).to(device)
    return layer, disks(in_shape, out_shape), x, grad, by_definition


@pytest.mark.parametrize("bad", BAD)
def test_convolution(conv, bad):
    layer, links, x, grad, _ = conv
    clean = run(layer, [x], grad)
    (bad_x, in_x), (bad_grad, in_grad) = spoil(x, bad), spoil(grad, bad)
    found = run(layer, [bad_x], bad_grad)
    assert_confined(found[0], clean[0], reached(links, in_x), bad)
    assert_confined(found[1], clean[1], reached(links.T, in_grad), bad)
    untouched = torch.ones(layer.weight.shape[:2], dtype=torch.bool)
    untouched[1] = False
    untouched[(slice(None), 1) if layer.groups == 1 else slice(3, 6)] = False
    assert_close(found[2].cpu()[untouched], clean[2].cpu()[untouched])


def test_a_huge_value_still_counts_in_its_disks(conv):
    layer, _, x, grad, by_definition = conv
    for fields in ((spoil(x, 1e20)[0], grad), (x, spoil(grad, -1e20)[0]), (x * 1e13, grad * 1e13)):
        assert_close(run(layer, fields[:1], fields[1]), by_definition(*fields))


@pytest.mark.parametrize("fill", [1e20, 9.97e36])
def test_a_loss_that_leaves_out_a_fill_values_disks_has_clean_gradients(conv, fill):
    layer, links, x, grad, by_definition = conv
    filled, places = spoil(x, fill)
    grad = grad * ~reached(links, places).view(2, 1, *grad.shape[2:]).to(grad.device)
    assert_close(run(layer, [filled], grad)[1:], by_definition(x, grad)[1:])


def test_a_nan_in_no_disk_changes_nothing(conv_options, device):
    shapes = (17, 48), (5, 8)
    layer = ds.DiscreteContinuousConvS2(4, 12, *shapes, 2, "zernike", theta_cutoff=0.21, **conv_options).to(
        device
    )
    x, grad = torch.randn(1, 4, *shapes[0]).to(device), torch.randn(1, 12, *shapes[1]).to(device)
    outside = ~disks(*shapes, 0.21).any(0).view(shapes[0]).to(device)
    assert 0.3 < outside.float().mean() < 0.9
    assert_close(run(layer, [x.masked_fill(outside, math.nan)], grad), run(layer, [x], grad))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_convolution_of_small_values_in_other_types(conv, dtype):
    layer, links, x, _, _ = conv
    layer, x = layer.to(dtype), (x / 100).to(dtype)
    for bad in (math.nan, math.inf):
        spoiled, places = spoil(x, bad)
        tolerance = max(2 * torch.finfo(dtype).eps, 1e-12)
        assert_confined(layer(spoiled), layer(x), reached(links, places), bad, tolerance)


@pytest.fixture(params=[*((name, 4) for name in GRIDS), ("down", 64), ("up", 64)], ids=str)
def attention(request, device):
    """Makes a layer; its disks; a query, key and value; and a gradient. Wide heads have their own kernels."""
    name, channels = request.param
    in_shape, out_shape = GRIDS[name]

    def make(heads):
        layer = ds.NeighborhoodAttentionS2(
            channels, in_shape, out_shape, num_heads=heads, theta_cutoff=CUTOFF
        )
        for parameter in randomized(layer).parameters():
            parameter.data *= (4 / channels) ** 0.5
        return layer.to(device)

    shapes = out_shape, in_shape, in_shape, out_shape
    *inputs, grad = (torch.randn(2, channels, *shape).to(device) for shape in shapes)
    return make, disks(in_shape, out_shape), inputs, grad


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("where", ["query", "key", "value", "gradient"])
def test_attention(attention, where, heads, bad):
    make, links, inputs, grad = attention
    layer, fields, index = make(heads), [*inputs, grad], ["query", "key", "value", "gradient"].index(where)
    clean = run(layer, inputs, grad)
    fields[index], places = spoil(fields[index], bad)
    found = run(layer, fields[:3], fields[3])
    queries = reached(links, places) if where in ("key", "value") else places
    keys = reached(links.T, queries)
    # The output does not depend on the gradient, nor the value's gradient on the value.
    for result, flags in enumerate([queries, queries, keys, keys]):
        if (result, where) in ((0, "gradient"), (3, "value")):
            assert_close(found[result], clean[result])
        else:
            assert_confined(found[result], clean[result], flags, bad)


def test_attentions_second_derivatives(attention):
    make, links, (query, key, value), grad = attention
    layer = make(2)

    def second(value):
        x = query.clone().requires_grad_()
        (first,) = torch.autograd.grad(layer(x, key, value), x, grad, create_graph=True)
        return torch.autograd.grad(first, x, query)[0]

    spoiled, places = spoil(value, math.nan)
    assert_confined(second(spoiled), second(value), reached(links, places), math.nan)


@pytest.mark.parametrize("bad", BAD)
def test_global_attention_keeps_samples_and_queries_apart(bad, device):
    shape = GRIDS["down"][1]
    layer = randomized(ds.AttentionS2(4, 2, shape, shape)).to(device)
    x = 3 + torch.randn(2, 4, *shape).to(device)
    spoiled, places = spoil(x, bad)
    assert_confined(layer(spoiled, x, x), layer(x), places, bad)
    assert_close(run(layer, [spoiled], x)[1][1], run(layer, [x], x)[1][1], 1e-4)


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize(
    "layer", [ds.ResampleS2(14, 40, 27, 60), ds.ResampleS2(14, 40, 9, 25), ds.AvgPool2dS2(3, 2, 1)], ids=str
)
def test_resampling_and_pooling(layer, bad, device):
    x = torch.randn(2, 4, 14, 40).to(device)
    grad = torch.randn_like(layer(x))
    (bad_x, in_x), (bad_grad, in_grad) = spoil(x, bad), spoil(grad, bad)
    # No weight is negative, so ones among zeros show what a place reaches.
    marks = [flags.view(2, 1, *like.shape[2:]).to(like) for flags, like in ((in_x, x), (in_grad, grad))]
    results = run(layer, [bad_x], bad_grad), run(layer, [x], grad), run(layer, marks[:1], marks[1])
    for found, clean, marked in zip(*results, strict=True):
        assert_confined(found, clean, marked.flatten(1).cpu() > 0, bad)


@pytest.mark.parametrize("name", ["DiscreteContinuousConvS2", "DiscreteContinuousConvTransposeS2"])
@pytest.mark.parametrize(("kernel_shape", "cutoff"), [((5, 4), 0.02), ((7, 6), 0.0375), ((9,), 0.02)])
@pytest.mark.parametrize("groups", [1, 16])
def test_direct_keeps_zeros_and_signs(name, kernel_shape, cutoff, groups, device):
    """On rings so long that the kernels mix fewer functions than K."""
    shape = (181, 360)
    options = {"theta_cutoff": cutoff, "groups": groups, "bias": False, "algorithm": "direct"}
    layer = getattr(ds, name)(16, 16, shape, shape, kernel_shape, **options).to(device)
    layer.weight.data.relu_()
    rain = (torch.rand(1, 16, *shape) * (torch.rand(1, 16, *shape) < 0.01)).to(device)
    rain[..., :180] = 0
    for result in run(layer, [rain], rain)[:2]:
        assert result.min() == 0 < result.max()
        assert not result[:, :, 30:150, 20:160].any()
