"""Options that are accepted with a warning: it comes once, names the remedy, and points at the caller."""

import copy
import inspect
import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import discosphere as ds
from discosphere import distributed as dd
from support import COARSE, FINE, LAYERS, conv, field

pytestmark = pytest.mark.filterwarnings("error")

OLD = "torch-harmonics-0.9.0"
CONVOLUTIONS = [
    ds.DiscreteContinuousConvS2,
    ds.DiscreteContinuousConvTransposeS2,
    dd.DistributedDiscreteContinuousConvS2,
    dd.DistributedDiscreteContinuousConvTransposeS2,
]
EVERY_LAYER = LAYERS | {
    "pool 3d": lambda: ds.AvgPool3dS2(2),
    "split conv": lambda: dd.DistributedDiscreteContinuousConvS2(4, 4, FINE, FINE, 3),
    "split attention": lambda: dd.DistributedNeighborhoodAttentionS2(4, FINE, FINE),
    "split resample": lambda: dd.DistributedResampleS2(*FINE, *COARSE),
}


def warns_once(message, function, *arguments, **options):
    with pytest.warns(UserWarning, match=message) as caught:
        result = function(*arguments, **options)
    assert [warning.filename for warning in caught] == [__file__]
    return result


def assert_quiet_from_now_on(layer, folder):
    ds.save(layer, folder / "model")
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        ds.load(twin, folder / "model")
        assert torch.equal(twin(x := field()), layer(x))


@pytest.mark.parametrize("layer", CONVOLUTIONS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta_cutoff": 30}, "theta_cutoff is 30.*radians: for 30 degrees pass 0.5235.*antipode"),
        ({"theta_cutoff": 3.2, "kernel_shape": 3}, "radians: for 3.2 degrees pass 0.0558[0-9]*$"),
        ({"theta_cutoff": 0.01, "grid_out": "legendre-gauss"}, "every disk is empty.*smallest cutoff"),
        ({"basis_norm_mode": "modal"}, '"modal" with the anisotropic hats.*convert'),
        ({"basis_norm_mode": "support"}, '"support" with the anisotropic hats.*convert'),
        ({"basis_norm_mode": "modal", "convention": OLD}, "anisotropic hats"),
        ({"basis_norm_mode": "modal", "convention": OLD, "basis_type": "morlet"}, "1e-9.*default convention"),
    ],
    ids=str,
)
def test_a_convolution_warns_when_it_is_built(layer, options, message, tmp_path):
    built = warns_once(message, layer, 4, 2, FINE, (6, 12), **{"kernel_shape": (3, 4)} | options)
    assert_quiet_from_now_on(built, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"theta_cutoff": math.pi, "kernel_shape": 3},
        {"theta_cutoff": torch.tensor(math.pi), "kernel_shape": 3},
        {"theta_cutoff": 0.01},  # the poles' disks are not empty
        {"basis_norm_mode": "modal", "kernel_shape": 3},
        {"basis_norm_mode": "support", "kernel_shape": (1, 4)},
        {"basis_norm_mode": "support", "zero_support": "include"},
        {"basis_norm_mode": "modal", "basis_type": "morlet", "convention": "torch-harmonics-0.9.1"},
        {"convention": OLD},
    ],
    ids=str,
)
def test_the_neighbouring_options_are_silent(options, recwarn):
    ds.DiscreteContinuousConvS2(4, 2, FINE, (6, 12), **{"kernel_shape": (3, 4)} | options)
    assert recwarn.list == []


def test_the_cutoff_that_is_suggested_for_empty_disks_fills_them():
    make = partial(ds.DiscreteContinuousConvS2, 4, 2, FINE, (6, 7), 1, grid_in="legendre-gauss", bias=False)
    with pytest.warns(UserWarning, match="empty") as caught:
        assert not make(theta_cutoff=0.001)(field()).any()
    assert make(theta_cutoff=float(str(caught[0].message).split()[-1]))(field()).all()


@pytest.mark.parametrize("layer", [ds.NeighborhoodAttentionS2, dd.DistributedNeighborhoodAttentionS2])
def test_attention_warns_of_a_cutoff_in_degrees(layer, tmp_path):
    assert_quiet_from_now_on(warns_once("radians", layer, 4, FINE, FINE, theta_cutoff=10), tmp_path)


@pytest.mark.parametrize(("north", "south", "excess"), [(60, 120, "33.6"), (0, 90, "57.8"), (10, 180, "5.5")])
def test_a_band_without_weights_warns(north, south, excess, capfd):
    rings = torch.arange(north, south + 1, dtype=torch.float64).deg2rad()
    grid = warns_once(f"{excess} times its own.*pass weights", ds.Grid.from_rings, rings, None, 8)
    assert pickle.loads(pickle.dumps(grid)) == grid
    ds.ResampleS2(*grid.shape, *grid.shape, grid, ds.AvgPool2dS2(1, grid=grid).pooled_grid(grid))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "name", ["equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal", "equidistant"]
)
def test_rings_that_cover_the_sphere_need_no_weights(name, recwarn):
    for nlat in (2, 3, 8, 721):
        ds.Grid.from_rings(ds.Grid(name, nlat, 1).colatitudes, None, 8)
    assert recwarn.list == []


@pytest.mark.parametrize("name", EVERY_LAYER)
def test_assigning_to_any_fixed_option_warns(name):
    # These take effect, or never had any.
    free = {"algorithm", "scale", "drop_rate", "bias", "optimized_kernel", "fused"}
    for option in inspect.signature(type(EVERY_LAYER[name]())).parameters.keys() - free:
        layer = EVERY_LAYER[name]()
        if hasattr(layer, option):
            setattr(layer, option, copy.deepcopy(getattr(layer, option)))
        warns_once(f"{option} is fixed.*Build a new layer", setattr, layer, option, "other")


def test_options_that_take_effect_are_assigned_silently():
    layer, attention, x = conv(algorithm="direct"), LAYERS["one-head attention"](), field()
    layer.theta_cutoff = np.float64(layer.theta_cutoff)
    layer.algorithm = "spectral"
    assert "spectral (" in repr(layer)
    before = attention(x)
    attention.scale = 3.0
    assert not torch.equal(attention(x), before)
    everywhere = LAYERS["global attention"]()
    everywhere.drop_rate = 0.5
    assert not torch.equal(everywhere(x), everywhere(x))


def test_a_subclass_may_keep_its_options_and_a_layer_may_migrate():
    class Block(ds.DiscreteContinuousConvS2):
        def __init__(self):
            super().__init__(4, 4, FINE, FINE, [3, 4], convention="torch-harmonics-0.9.2")
            self.in_shape, self.basis_type, self.kernel_shape = list(FINE), "piecewise linear", (3, 4)
            self.mode = "first"
            self.mode = "second"

    model = torch.nn.Sequential(Block(), ds.NeighborhoodAttentionS2(4, FINE, FINE, convention=OLD))
    assert ds.migrate(model, "torch-harmonics-0.9.3") == []
    assert [layer.convention for layer in model] == ["torch-harmonics-0.9.3"] * 2


def test_convert_warns_when_there_is_nothing_to_swap_and_still_checks_its_options():
    model = torch.nn.Sequential(conv())
    assert warns_once("found no torch-harmonics.*changed nothing", ds.convert, model) is model
    with pytest.raises(ValueError, match='unknown algorithm "fast"'):
        ds.convert(model, algorithm="fast")
