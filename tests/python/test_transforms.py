"""torch.func and forward mode, against finite differences and loops."""

import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import discosphere as ds
from support import (
    COARSE,
    FINE,
    LAYERS,
    Recorder,
    assert_close,
    dropping_attention,
    field,
    in_float64,
    randomized,
    step,
)

# Of a central difference in float64 with this step.
STEP, DIFFERENCE_ERROR = 1e-5, 1e-6


class CrossAttention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = ds.NeighborhoodAttentionS2(4, FINE, COARSE, num_heads=2, theta_cutoff=0.8)

    def forward(self, x):
        return self.attention(x[..., ::2, ::2], x, x.cos())


class Levels(ds.AvgPool3dS2):
    def forward(self, x):
        return super().forward(x.unflatten(1, (2, 2)))


class SameDropout(torch.nn.Module):
    """Finite differences need the same draw each time. In a transform a GPU draws as it does for float64."""

    def __init__(self):
        super().__init__()
        self.attention = dropping_attention()

    def forward(self, x):
        torch.manual_seed(1)
        return self.attention(x)


ALL_LAYERS = LAYERS | {
    "cross attention": CrossAttention,
    "one-head global attention": lambda: ds.AttentionS2(4, 1, FINE, FINE),
    "dropout": SameDropout,
    "angles": lambda: ds.ResampleS2(*FINE, 7, 10, grid_in="legendre-gauss", mode="bilinear-spherical"),
    "pool 3d": lambda: Levels(2),
    "contiguous conv": lambda: ds.DiscreteContinuousConvS2(
        4, 8, FINE, FINE, 3, memory_format=torch.contiguous_format
    ),
    "preserving resample": lambda: ds.ResampleS2(*FINE, *COARSE, memory_format=torch.preserve_format),
}


@pytest.fixture(params=ALL_LAYERS)
def layer(request, device):
    return in_float64(randomized(ALL_LAYERS[request.param]())).to(device)


@pytest.fixture
def x(device):
    return field(2, torch.float64, device).detach() / 2


@pytest.fixture(autouse=True)
def _forbid_vmaps_loop():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def vmap(function, *arguments, **options):
    return torch.vmap(function, *arguments, **{"randomness": "same", **options})


def jacfwd(function):
    return func.jacfwd(function, randomness="same")


def as_function(layer, x):
    """The layer as a function of its input and its parameters, and their values."""
    names = [name for name, _ in layer.named_parameters()]

    def call(x, *parameters):
        return func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    return call, (x, *(parameter.detach() for parameter in layer.parameters()))


def on_a_plane(layer, x):
    """From two numbers to two. The input and all parameters move with each, and nothing is linear."""
    call, leaves = as_function(layer, x)
    directions = [torch.randn(*leaf.shape, 2, dtype=leaf.dtype).to(leaf) / 4 for leaf in leaves]
    weights = torch.randn(2, call(*leaves).numel(), generator=torch.Generator().manual_seed(2)).to(x)

    def function(place):
        moved = (
            leaf + direction @ place.to(leaf.dtype)
            for leaf, direction in zip(leaves, directions, strict=True)
        )
        return weights @ call(*moved).sin().flatten()

    return function, x.new_tensor([0.1, -0.2])


def difference(function, place, direction):
    return (function(place + STEP * direction) - function(place - STEP * direction)) / (2 * STEP)


def differences(function, place):
    return torch.stack([difference(function, place, axis) for axis in torch.eye(2).to(place)], -1)


def test_jacobians_nest_in_any_order(layer, x):
    """Each order of derivative is checked against the differences of the one before."""
    function, place = on_a_plane(layer, x)
    functions = [function]
    for _ in range(3):
        expected = differences(functions[0], place)
        functions = [outer(inner) for inner in functions for outer in (func.jacrev, jacfwd)]
        for derivative in functions:
            assert_close(derivative(place), expected, DIFFERENCE_ERROR)


def test_vmap_nests_with_each_derivative_in_either_order(layer, x):
    function, place = on_a_plane(layer, x)
    places = torch.stack([place, -place, 2 * place])
    expected = torch.stack([differences(function, place) for place in places])
    for jacobian in (func.jacrev, jacfwd):
        assert_close(vmap(jacobian(function))(places), expected, DIFFERENCE_ERROR)
        of_all = jacobian(lambda places: vmap(function)(places).sum(0))(places)
        assert_close(of_all.transpose(0, 1), expected, DIFFERENCE_ERROR)


def test_grad_vjp_and_hessian(layer, x):
    function, place = on_a_plane(layer, x)

    def loss(place):
        return function(place)[0]

    expected = differences(loss, place)
    assert_close(func.grad(loss)(place), expected, DIFFERENCE_ERROR)
    assert_close(func.vjp(loss, place)[1](x.new_ones(()))[0], expected, DIFFERENCE_ERROR)
    if not isinstance(layer, SameDropout):  # PyTorch's hessian takes no `randomness`
        assert_close(func.hessian(loss)(place), differences(func.grad(loss), place), DIFFERENCE_ERROR)


def func_tangent(function, x, direction):
    return func.jvp(function, (x,), (direction,))[1]


def dual_tangent(function, x, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent


@pytest.mark.parametrize("grad_mode", [True, False])
@pytest.mark.parametrize("tangent", [func_tangent, dual_tangent])
def test_the_tangent_of_each_argument_alone(layer, x, tangent, grad_mode):
    call, leaves = as_function(layer, x)
    size = call(*leaves).norm()
    for index, leaf in enumerate(leaves):

        def function(moved, index=index):
            return call(*leaves[:index], moved, *leaves[index + 1 :])

        direction = torch.randn(leaf.shape, dtype=leaf.dtype).to(leaf)
        with torch.set_grad_enabled(grad_mode):
            error = tangent(function, leaf, direction) - difference(function, leaf, direction)
        assert error.norm() <= DIFFERENCE_ERROR * size, index  # the key's bias has a tangent of zero


@pytest.mark.parametrize("tangent", [func_tangent, dual_tangent])
def test_a_loss_on_the_tangent_trains_the_parameters(layer, x, tangent):
    """As in a consistency model: ordinary autograd, around forward mode."""
    function, place = on_a_plane(layer, x)
    direction = x.new_tensor([0.7, 0.4])

    def loss(place):
        return tangent(function, place, direction).square().sum()

    (found,) = torch.autograd.grad(loss(place.requires_grad_()), place)
    assert_close(found, differences(loss, place.detach()), DIFFERENCE_ERROR)


@pytest.mark.parametrize("axis", [0, 2, 4])
def test_vmap_over_inputs_gives_what_a_loop_gives(layer, x, axis):
    xs = torch.stack([x, x.flip(0) + 1, -x], axis).requires_grad_()

    def looped(xs):
        return torch.stack([layer(x) for x in xs.unbind(axis)])

    assert_close(step(vmap(layer, axis), layer, xs), step(looped, layer, xs), 1e-12)


def test_vmap_over_any_arguments_gives_what_a_loop_gives(layer, x):
    """Ensembles map the parameters, with or without the input. Gradients per sample map the input."""
    call, leaves = as_function(layer, x)
    everything = tuple(range(len(leaves)))

    def results(*leaves):
        grads, output = func.grad(lambda *t: (call(*t).sin().sum(), call(*t)), everything, True)(*leaves)
        return output, torch.cat([grad.flatten() for grad in grads])

    for mapped in {everything, everything[1:], *((index,) for index in everything)} - {()}:
        members = [[t * scale if i in mapped else t for i, t in enumerate(leaves)] for scale in (1, -0.5, 2)]
        stacks = [torch.stack(t) if i in mapped else t[0] for i, t in enumerate(zip(*members, strict=True))]
        found = vmap(results, tuple(0 if i in mapped else None for i in everything))(*stacks)
        expected = zip(*(results(*member) for member in members), strict=True)
        assert_close(found, [torch.stack(parts) for parts in expected], 1e-11)


def test_maps_nest(layer, x):
    call, (_, *parameters) = as_function(layer, x)
    xs, scales = torch.stack([x, -x, x + 1]), x.new_tensor([1, 0.5])

    def member(x, scale):
        return call(x, *(scale * parameter for parameter in parameters)) * scale

    expected = torch.stack([torch.stack([member(x, scale) for scale in scales]) for x in xs])
    assert_close(vmap(vmap(member, (None, 0)), (0, None))(xs, scales), expected, 1e-12)
    assert_close(vmap(vmap(member, (0, None)), (None, 0), 1)(xs, scales), expected, 1e-12)


def test_a_longer_map_calls_no_more_kernels(layer, x):
    call, leaves = as_function(layer, x)

    def kernels(length):
        stacks = [leaf.expand(length, *leaf.shape) for leaf in leaves]
        with Recorder() as recorder:
            vmap(func.grad(lambda *leaves: call(*leaves).sum()))(*stacks)
        return [operator for operator, _ in recorder.calls]

    assert kernels(5) == kernels(2) != []


@pytest.mark.parametrize("drop_rate", [0, 0.2])
def test_global_attentions_tangent_keeps_no_matrix_of_pairs(drop_rate, device):
    shape = (48, 96)
    layer = ds.AttentionS2(2, 1, shape, shape, drop_rate=drop_rate).to(device)
    x = torch.randn(1, 2, *shape, device=device)
    with Recorder() as recorder:
        tangent = func_tangent(layer, x, x)
    assert tangent.isfinite().all()
    assert 0 < recorder.largest <= 8 * x.numel()


@pytest.mark.parametrize("name", ["conv", "neighborhood attention"])
def test_an_error_under_vmap_shows_the_shape_of_one_entry(name, x):
    with pytest.raises(RuntimeError, match=rf"\[4, {FINE[0]}, {FINE[1]}\]; expected \(batch"):
        vmap(LAYERS[name]().to(x))(x)


def test_vmap_draws_dropout_as_it_is_told(x):
    layer, xs = dropping_attention().to(x), x.expand(2, *x.shape)
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(layer)(xs)
    assert torch.equal(*vmap(layer)(xs))

    def different(xs):
        torch.manual_seed(1)
        return vmap(layer, randomness="different")(xs)

    assert not torch.allclose(*different(xs))
    direction = torch.randn_like(xs)
    expected = difference(different, xs, direction)
    assert_close(func_tangent(different, xs.contiguous(), direction), expected, DIFFERENCE_ERROR)
    (grad,) = func.vjp(different, xs)[1](expected)
    assert_close((grad * direction).sum(), expected.square().sum(), DIFFERENCE_ERROR)


TRANSFORMS = {
    "grad": lambda layer: func.grad(lambda x: layer(x).sin().sum()),
    "jvp": lambda layer: lambda x: func_tangent(layer, x, x.cos()),
    "forward_ad": lambda layer: lambda x: dual_tangent(layer, x, x.cos()),
    "vmap": lambda layer: lambda x: vmap(layer)(torch.stack([x, x.cos()])),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_under_autocast(make_layer, transform, device):
    function = TRANSFORMS[transform](randomized(make_layer()).to(device))
    x = field(device=device).detach() / 2
    with torch.autocast(device, torch.bfloat16):
        found = function(x)
    assert_close(found, function(x), 8 * torch.finfo(torch.bfloat16).eps)


@pytest.mark.parametrize("mapped_input", [False, True])
def test_an_ensemble_trains_under_autocast(make_layer, mapped_input, device):
    call, (x, *parameters) = as_function(
        randomized(make_layer()).to(device), field(device=device).detach() / 2
    )
    stacks = [torch.stack([leaf, -leaf / 2]).requires_grad_() for leaf in (x, *parameters)]
    mapped_input = mapped_input or not parameters
    with torch.autocast(device, torch.bfloat16):
        axes = (0 if mapped_input else None, *(0 for _ in parameters))
        found = vmap(call, axes)(stacks[0] if mapped_input else stacks[0][0], *stacks[1:])
        expected = torch.stack(
            [call(stacks[0][i * mapped_input], *(s[i] for s in stacks[1:])) for i in (0, 1)]
        )
    assert found.dtype == expected.dtype

    def with_gradients(output):
        grads = torch.autograd.grad(output.float().square().sum(), stacks)
        return output, torch.cat([grad.flatten() for grad in grads])

    assert_close(with_gradients(found), with_gradients(expected), 8 * torch.finfo(torch.bfloat16).eps)


@pytest.mark.parametrize("name", ["conv", "cross attention", "one-head global attention", "angles"])
@pytest.mark.parametrize("inner", ["grad", "grad of grad"])
def test_linearize_gives_the_tangent_at_every_call(name, inner, x):
    """It traces with real tensors, and keeps all that does not depend on the direction."""
    call, (_, *parameters) = as_function(randomized(ALL_LAYERS[name]()).to(x), x)
    grad = func.grad(lambda x: call(x, *parameters).sin().sum())
    function = {
        "grad": grad,
        "grad of grad": lambda x: func.grad(lambda x: grad(x).square().sum())(x).square(),
    }[inner]
    _, tangent_along = func.linearize(function, x)
    for direction in (torch.randn_like(x), torch.randn_like(x)):
        assert_close(tangent_along(direction), func_tangent(function, x, direction), 1e-10)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_model_with_norms_between_layers(transform, batch, device):
    """PyTorch's instance norm misreads a gradient or a tangent in another layout than its input's."""
    # In older releases of PyTorch, GroupNorm refuses channels-last memory under jvp and vmap.
    layout = torch.channels_last if torch.__version__ >= "2.16" else torch.contiguous_format
    model = torch.nn.Sequential(
        torch.nn.InstanceNorm2d(4, affine=True),
        ds.DiscreteContinuousConvS2(4, 8, FINE, FINE, 3),
        torch.nn.InstanceNorm2d(8, affine=True),
        ds.NeighborhoodAttentionS2(8, FINE, FINE, num_heads=2, theta_cutoff=0.6, memory_format=layout),
        torch.nn.GroupNorm(2, 8),
        ds.ResampleS2(*FINE, *COARSE),
        torch.nn.Conv2d(8, 4, 1),
    ).to(device, torch.float64)
    x = field(batch, torch.float64, device).detach()
    found = TRANSFORMS[transform](model)(x)
    if transform == "vmap":
        assert_close(found, torch.stack([model(x), model(x.cos())]), 1e-12)
    elif transform == "grad":
        expected = difference(lambda x: model(x).sin().sum(), x, x.cos())
        assert_close((found * x.cos()).sum(), expected, DIFFERENCE_ERROR)
    else:
        assert_close(found, difference(model, x, x.cos()), DIFFERENCE_ERROR)


@pytest.mark.parametrize("name", ["conv", "spectral conv", "neighborhood attention", "one-head attention"])
@pytest.mark.parametrize("in_tangent", [False, True])
def test_a_nan_reaches_the_same_points_of_the_tangent_as_of_the_output(name, in_tangent, device):
    layer = randomized(LAYERS[name]()).to(device)
    x, direction = field(device=device).detach(), field(device=device).detach()
    spoiled = (direction if in_tangent else x).clone()
    spoiled[0, :, 4, 5] = torch.nan
    found = func_tangent(layer, x, spoiled) if in_tangent else func_tangent(layer, spoiled, direction)
    good = layer(spoiled).isfinite()
    assert not good.all()
    assert_close(found[good], func_tangent(layer, x, direction)[good])


def test_a_tangent_on_data_with_a_mean(make_layer, device):
    """Temperatures in kelvin, with weights that make scores of order one."""
    layer = make_layer().to(device)
    for name, parameter in layer.named_parameters():
        parameter.data /= 300 if name in ("q_weights", "k_weights") else 1
    x, direction = 280 + 15 * field(device=device).detach(), field(device=device).detach()
    found = func_tangent(layer, x, direction)
    assert_close(found, difference(layer.double(), x.double(), 100 * direction.double()) / 100, 1e-4)


def every_kind():
    layers = (
        ds.NeighborhoodAttentionS2(4, FINE, FINE, num_heads=2, theta_cutoff=0.6),
        ds.AttentionS2(4, 2, FINE, FINE),
        LAYERS["conv"](),
        ds.ResampleS2(*COARSE, *FINE),
        ds.AvgPool2dS2(2),
        torch.nn.Tanh(),
    )
    return randomized(torch.nn.Sequential(*layers))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_compile(transform, device):
    torch.compiler.reset()
    model, x = every_kind().to(device), field(device=device)
    function = TRANSFORMS[transform](model)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(step(compiled, model, x), step(function, model, x))


def test_a_hessian_compiles_unless_it_needs_a_gradient_itself(device):
    model, x = every_kind().to(device), field(1, device=device).detach()
    hessian = func.hessian(lambda gains: model(x * gains[:, None, None]).sin().sum())
    gains = torch.ones(4, device=device)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="third derivatives"):
        torch.compile(hessian, fullgraph=True, backend="aot_eager")(gains)
    model.requires_grad_(False)
    torch.compiler.reset()
    assert_close(torch.compile(hessian, fullgraph=True, backend="aot_eager")(gains), hessian(gains))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_an_exported_program_transforms_like_its_model(transform, device):
    model, x = every_kind().to(device), field(device=device).detach()
    exported = torch.export.export(model, (x,)).module()
    assert_close(TRANSFORMS[transform](exported)(x), TRANSFORMS[transform](model)(x))


@pytest.mark.parametrize(("transform", "trains"), list(itertools.product(TRANSFORMS, [True, False])))
def test_a_transform_around_a_compiled_model_is_right_or_raises(transform, trains, device):
    torch.compiler.reset()
    model, x = every_kind().to(device).requires_grad_(trains), field(device=device).detach()
    try:
        found = TRANSFORMS[transform](torch.compile(model, backend="aot_eager"))(x)
    except RuntimeError:
        if torch.__version__ >= "2.16":  # older releases may refuse
            raise
        return
    assert_close(found, TRANSFORMS[transform](model)(x))
