"""What real model code does to torch-harmonics' layers."""

import copy
import math

import dense
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import discosphere as ds
from support import COARSE, FINE, LAYERS, assert_close, bumps, conv, field

WEIGHTS = ["q_weights", "k_weights", "v_weights", "proj_weights"]
OFFSETS = ["q_bias", "k_bias", "v_bias", "proj_bias", "q_norm_weights", "k_norm_weights"]


def test_state_holds_parameters_alone(layer):
    assert list(layer.state_dict()) == [name for name, _ in layer.named_parameters()]
    assert not list(layer.buffers())
    assert list(layer.modules()) == [layer] or isinstance(layer, ds.SpectralConvS2)
    assert not isinstance(layer, torch.nn.Conv2d)


def test_parameters_come_in_the_order_by_which_optimizers_save_their_state():
    options = {"scale": torch.nn.Parameter(torch.ones(())), "use_qknorm": True}
    assert list(conv().state_dict()) == ["weight", "bias"]
    assert list(conv(bias=False).state_dict()) == ["weight"]
    assert list(ds.AttentionS2(4, 1, FINE, FINE, **options).state_dict()) == ["scale", *WEIGHTS, *OFFSETS]
    assert list(ds.NeighborhoodAttentionS2(4, FINE, FINE, **options).state_dict()) == [
        *WEIGHTS,
        "scale",
        *OFFSETS,
    ]


def test_weights_start_at_the_documented_spread():
    weight = ds.DiscreteContinuousConvS2(64, 64, COARSE, COARSE, 5, groups=2).weight
    assert weight.std().item() == pytest.approx(1 / math.sqrt(32 * 3), rel=0.05)
    attention = ds.AttentionS2(96, 1, COARSE, COARSE, k_channels=32, out_channels=48)
    assert attention.q_weights.abs().max().item() == pytest.approx(math.sqrt(6 / 128), rel=0.01)
    assert attention.proj_weights.abs().max().item() == pytest.approx(math.sqrt(3 / 48), rel=0.01)
    assert not attention.q_bias.any()


def test_the_weight_may_be_scaled_tagged_and_turned_into_a_buffer():
    layer, x = conv(bias=False), field()
    before = layer(x)
    layer.weight.is_shared_mp = ["spatial"]
    with torch.no_grad():
        layer.weight *= 2
    assert_close(layer(x), 2 * before)
    assert layer.weight.is_shared_mp == ["spatial"]

    weight = layer.weight.detach() * 3
    del layer.weight
    layer.register_buffer("weight", weight)
    assert_close(layer(x), 6 * before)
    layer(x).sum().backward()
    assert x.grad.abs().sum() > 0


def test_attributes():
    layer = ds.DiscreteContinuousConvS2(4, 6, FINE, COARSE, [3, 4], groups=2)
    assert (layer.nlat_in, layer.nlon_in, layer.nlat_out, layer.nlon_out) == FINE + COARSE
    assert (layer.kernel_size, layer.kernel_shape, layer.groups, layer.groupsize) == (5, [3, 4], 2, 2)
    assert layer.theta_cutoff == pytest.approx(math.pi / 4)
    assert layer.filter_basis.isotropic_mask == [True, False, False, False, False]
    attention = ds.NeighborhoodAttentionS2(8, COARSE, FINE, num_heads=2, out_channels=4)
    assert (attention.k_channels, attention.out_channels, attention.scale) == (8, 4, 0.5)
    assert attention.theta_cutoff == pytest.approx(math.pi / 4)


def test_helpers():
    assert ds.filter_basis.get_filter_basis((3, 3), "morlet").kernel_size == 9
    assert ds.filter_basis.get_filter_basis(kernel_shape=4, basis_type="zernike").kernel_size == 10
    found = ds.quadrature.precompute_latitudes(7, grid="legendre-gauss")
    assert_close(found, [torch.tensor(part.copy()) for part in dense.rings(7, "legendre-gauss")], 1e-14)
    assert ds.quadrature.precompute_longitudes(4).tolist() == [0, math.pi / 2, math.pi, 3 * math.pi / 2]
    assert isinstance(ds.disco.cuda_kernels_is_available(), bool)


def test_shapes_may_be_lists_arrays_and_numpy_integers():
    plain = conv()
    other = ds.DiscreteContinuousConvS2(
        np.int32(4),
        np.int64(6),
        list(FINE),
        np.array(COARSE),
        np.int64(2),
        "morlet",
        theta_cutoff=np.float64(0.9),
    )
    other.load_state_dict(plain.state_dict())
    x = field()
    assert torch.equal(other(x), plain(x))
    assert type(other.nlat_out) is int


def test_attention_takes_keywords():
    layer = ds.NeighborhoodAttentionS2(4, FINE, FINE)
    q, k, v = field(), field(), field()
    assert torch.equal(layer(value=v, query=q, key=k), layer(q, k, v))
    assert_close(layer(q, value=v), layer(q, q.clone(), v))


def test_dropout_acts_in_training_only():
    layer, x = ds.AttentionS2(4, 2, FINE, FINE, drop_rate=0.5), field()
    assert not torch.equal(layer(x), layer(x))
    assert torch.equal(layer.eval()(x), layer(x))


def test_contiguous_format_serves_view():
    x = field()
    with pytest.raises(RuntimeError, match="view size"):
        conv()(x).view(2, -1)
    options = {"memory_format": torch.contiguous_format}
    for layer in (
        conv(**options),
        ds.NeighborhoodAttentionS2(4, FINE, FINE, **options),
        ds.AttentionS2(4, 1, FINE, FINE, **options),
        ds.ResampleS2(*FINE, *COARSE, **options),
        ds.AvgPool1dS2(2, **options),
        ds.AvgPool2dS2(2, **options),
    ):
        assert layer(x).is_contiguous()


@pytest.mark.parametrize("leading", [(), (3,), (2, 3, 4), (0, 2, 2)])
def test_resampling_takes_any_leading_axes(leading):
    x = torch.randn(*leading, *FINE, dtype=torch.float64)
    args = {"nlat_in": 9, "nlon_in": 12, "nlat_out": 4, "nlon_out": 7}
    assert_close(ds.ResampleS2(**args)(x), dense.resample(args, x), 1e-12)


def test_a_grid_from_rings_acts_like_the_named_one():
    named = ds.Grid("lobatto", *FINE)
    own = ds.Grid.from_rings(named.colatitudes.numpy(), named.weights, 12)
    assert own == named
    first, second, x = conv(grid_in="lobatto"), conv(grid_in=own), field()
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(x), second(x))


def test_a_pooled_grid_serves_the_next_layer():
    fine = ds.Grid("legendre-gauss", 48, 96)
    pool = ds.AvgPool2dS2(2, grid=fine)
    coarse = pool.pooled_grid(fine)
    assert coarse.first_longitude == pytest.approx(math.pi / 96)
    x = (fine.colatitudes.sin()[:, None] ** 2 * ds.quadrature.precompute_longitudes(96).cos())[None, None]
    assert_close(ds.ResampleS2(*coarse.shape, *fine.shape, coarse, fine)(pool(x)), x, 0.01)


def test_a_custom_basis_acts_like_the_built_in_one_with_its_formula():
    window = ds.FilterBasis.custom(1, lambda u, phi: np.cos(np.pi * u.numpy()[:, None] / 2) ** 2)
    own, built_in, x = conv(kernel_shape=None, basis_type=window), conv(kernel_shape=(1, 1)), field()
    own.load_state_dict(built_in.state_dict())
    assert_close(own(x), built_in(x))


def test_a_basis_can_be_evaluated():
    u, phi = (
        torch.tensor([0.0, 0.5, 1.5], dtype=torch.float64),
        torch.tensor([[1.0], [2.0]], dtype=torch.float64),
    )
    expected = bumps(*torch.broadcast_tensors(u, phi)) * (u <= 1)[:, None]
    assert_close(ds.FilterBasis.custom(3, bumps).evaluate(u, phi), expected, 1e-15)


def test_printing_shows_the_plan_of_the_layers_device(device):
    start = "\n  plan" if device == "cpu" else "\n  GPU plan for float32"
    assert f"{start}: rings 0-4 spectral" in repr(conv(algorithm="spectral").to(device))
    assert f"{start}: rings 0-4 direct" in repr(conv(algorithm="direct").to(device))
    assert ("GPU plan for float32: scalar" in repr(LAYERS["one-head attention"]().to(device))) == (
        device != "cpu"
    )


def test_printing_leaves_a_parametrized_layer_alone():
    layer = torch.nn.utils.parametrizations.spectral_norm(conv())
    with torch.no_grad():
        layer.parametrizations.weight.original.normal_()
    before = copy.deepcopy(layer.state_dict())
    assert "plan: rings" in repr(layer)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)


def test_a_layer_on_a_fake_gpu_prints_without_a_real_one():
    with FakeTensorMode(), torch.device("cuda"):
        layer = conv()
    assert layer.weight.is_cuda
    assert "plan: rings" in repr(layer)


def with_function(function):
    return conv(kernel_shape=None, basis_type=ds.FilterBasis.custom(2, function))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: conv(groups=4), ValueError, "groups is 4"),
        (lambda: conv(groups=0), ValueError, "groups is 0"),
        (lambda: conv(groups=1.5), TypeError, "groups is 1.5"),
        (lambda: conv(groups=10**30), ValueError, "groups is 1000"),
        (lambda: conv(kernel_shape=None), TypeError, "kernel_shape is missing"),
        (lambda: conv(kernel_shape=(2, "3")), TypeError, "an entry of kernel_shape is '3'"),
        (lambda: conv(kernel_shape=()), ValueError, "kernel_shape has 0 numbers"),
        (lambda: conv(basis_type="wavelet"), ValueError, 'basis_type "wavelet".*"morlet"'),
        (lambda: conv(theta_cutoff=0), ValueError, "theta_cutoff is 0"),
        (lambda: conv(theta_cutoff="0.1"), TypeError, "theta_cutoff is '0.1'"),
        (lambda: conv(convention="0.9.3"), ValueError, "torch-harmonics-0.9.3"),
        (lambda: conv(algorithm="fft"), ValueError, 'algorithm "fft"'),
        (
            lambda: conv(grid_in=ds.Grid("lobatto", 4, 8)),
            ValueError,
            r"grid_in.*\(9, 12\); expected \(4, 8\)",
        ),
        (lambda: conv(grid_out=None), TypeError, "grid_out is None"),
        (
            lambda: conv(memory_format="channels_last"),
            ValueError,
            "memory_format is .channels_last.; expected",
        ),
        (lambda: conv()(torch.zeros(1, 4, 9, 13)), RuntimeError, r"input has shape \[1, 4, 9, 13\]"),
        (lambda: conv()(field(dtype=torch.float64)), RuntimeError, "cast one of them"),
        (lambda: with_function(lambda u, phi: u), ValueError, r"expected real numbers of shape \(\d+, 2\)"),
        (lambda: with_function(lambda u, phi: 1 / torch.stack([u, u], 1)), ValueError, "must be finite"),
        (lambda: with_function(lambda u, phi: 1 / 0), ZeroDivisionError, "division"),
        (lambda: ds.AttentionS2(4, 3, FINE, FINE), ValueError, "num_heads is 3"),
        (lambda: ds.AttentionS2(4, 1, (9,), FINE), ValueError, r"in_shape is \(9,\)"),
        (lambda: ds.AttentionS2(4, 1, FINE, FINE, drop_rate=2), ValueError, "drop_rate is 2"),
        (lambda: ds.AttentionS2(4, 1, FINE, FINE, scale=math.nan), ValueError, "scale is nan"),
        (
            lambda: ds.NeighborhoodAttentionS2(4, COARSE, FINE, theta_cutoff=0.1),
            ValueError,
            "smallest cutoff",
        ),
        (lambda: ds.ResampleS2(*FINE, *COARSE, mode="cubic"), ValueError, 'mode "cubic"'),
        (lambda: ds.ResampleS2(*FINE, *COARSE)(torch.zeros(12)), RuntimeError, r"input has shape \[12\]"),
        (lambda: ds.AvgPool2dS2(2, stride=0), ValueError, "stride holds 0"),
        (
            lambda: ds.AvgPool2dS2(10)(field()),
            (ValueError, RuntimeError),
            "kernel_size is 10 along the rings",
        ),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
