"""`save`, and `load` of the files that it writes."""

import json

import pytest
import safetensors.torch
import torch
from saved_models import assert_refused, attention, small_model
from torch.nn.utils import parametrize, prune

import discosphere as ds
from support import COARSE, FINE, LAYERS, NEW, OLD, assert_close, bumps, conv, custom_conv, field, step


def test_a_layer_loads_as_it_was_saved(make_layer, layer, path):
    ds.save(layer, path)
    ds.load(loaded := make_layer(), path)
    x = field()
    assert torch.equal(loaded(x), layer(x))


def test_a_layer_moves_between_devices_through_a_file_or_a_pickle(make_layer, layer, path, device):
    x = field()
    expected = step(layer, layer, x)
    ds.save(layer, path)
    ds.load(there := make_layer().to(device), path)
    assert_close(step(there, there, x.to(device)), expected)
    ds.save(there, path)
    ds.load(back := make_layer(), path)
    assert_close(step(back, back, x), expected, 0)
    torch.save(layer, path)
    there = torch.load(path, map_location=device, weights_only=False)
    assert_close(step(there, there, x.to(device)), expected)


def test_the_standard_library_reads_every_type(path):
    model = small_model()
    for dtype in (
        torch.bool,
        torch.uint8,
        torch.int16,
        torch.float16,
        torch.bfloat16,
        torch.float64,
        torch.complex64,
    ):
        model.register_buffer(f"of_{dtype}".replace(".", "_"), (torch.rand(5, 3) * 9).to(dtype).T)
    model.register_buffer("empty", torch.zeros(0, 3))
    ds.save(model, path)
    torch.testing.assert_close(safetensors.torch.load_file(path), model.state_dict(), rtol=0, atol=0)
    with safetensors.safe_open(path, "pt") as file:
        spec = json.loads(file.metadata()["discosphere.layer.0"])["spec"]
    assert (spec["convention"], spec["normalization"], spec["cutoff"]) == (NEW, "nodal", 0.9)


@pytest.mark.parametrize(
    ("saved", "live", "message"),
    [
        (
            conv,
            lambda: conv(theta_cutoff=0.90001),
            "theta_cutoff is 0.9 in the file and 0.90001 in the model",
        ),
        (conv, lambda: conv(grid_in="lobatto"), 'grid_in is "equiangular" in the file and "lobatto"'),
        (conv, lambda: conv(kernel_shape=(4, 1)), r"kernel_shape is \[2,2\] in the file and \[4,1\]"),
        (conv, lambda: conv(groups=2), "groups is 1 in the file and 2"),
        (conv, lambda: conv(bias=False), "bias is 1 in the file and 0"),
        (conv, lambda: conv(convention=OLD), f'convention is "{NEW}" in the file and "{OLD}"'),
        (
            conv,
            lambda: ds.DiscreteContinuousConvTransposeS2(4, 6, FINE, COARSE, 2, "morlet"),
            "transposed is false",
        ),
        (conv, attention, 'kind is "disco" in the file and "attention"'),
        (
            lambda: custom_conv(bumps),
            lambda: custom_conv(lambda u, phi: bumps(u * 1.0001, phi)),
            "fingerprint is .* in the file",
        ),
        (attention, lambda: attention(num_heads=1), "num_heads is 2 in the file and 1"),
        (attention, lambda: attention(scale=torch.tensor(0.5)), "scale is 0.707.* in the file and 0.5"),
        (attention, lambda: attention(theta_cutoff=0.8), "theta_cutoff is 0.6 in the file and 0.8"),
        (
            attention,
            lambda: ds.AttentionS2(4, 2, FINE, FINE),
            "global attention is absent in the file and true",
        ),
        (LAYERS["resample"], lambda: ds.ResampleS2(*FINE, 6, 10), 'grid_in is "legendre-gauss" in the file'),
        (
            lambda: ds.AvgPool2dS2(2),
            lambda: ds.AvgPool2dS2(2, grid=None),
            'grid is "equiangular" in the file',
        ),
        (lambda: ds.AvgPool2dS2(2), torch.nn.Identity, "the model has no discosphere layer"),
        (torch.nn.Identity, lambda: ds.AvgPool2dS2(2), "the file has no layer"),
        (
            lambda: torch.nn.Linear(2, 3),
            lambda: torch.nn.Linear(3, 2),
            r"has the shape \[3\] in the file and \[2\]",
        ),
    ],
)
def test_a_layer_that_would_compute_something_else_is_refused(path, saved, live, message):
    ds.save(torch.nn.ModuleDict({"first": conv(), "block": saved()}), path)
    assert_refused(torch.nn.ModuleDict({"first": conv(), "block": live()}), path, f'(?=.*"block).*{message}')


@pytest.mark.parametrize(
    ("saved", "live"),
    [
        (
            conv,
            lambda: conv(theta_cutoff=0.9 + 1e-13, algorithm="spectral", convention="torch-harmonics-0.9.1"),
        ),
        (
            lambda: custom_conv(bumps),
            lambda: custom_conv(lambda u, phi: bumps(u, phi) + 1e-12 * torch.randn(len(u), 3)),
        ),
        (conv, lambda: conv(basis_type="harmonic")),  # the normalisation undoes their difference
        (attention, lambda: attention(theta_cutoff=0.601, scale=torch.tensor(0.5**0.5))),
    ],
)
def test_rounding_and_options_without_effect_are_tolerated(path, saved, live):
    saved, live, x = saved(), live(), field()
    ds.save(saved, path)
    ds.load(live, path)
    assert_close(live(x), saved(x))


def test_a_failure_in_the_models_own_loading_code_is_rolled_back(path):
    ds.save(small_model(), path)
    model = small_model()
    model[1].register_load_state_dict_pre_hook(lambda *_: int("nonsense"))
    assert_refused(model, path, "nonsense")


def test_a_model_without_memory_is_refused(path):
    ds.save(conv(), path)
    with pytest.raises(ValueError, match="to_empty"):
        ds.load(conv().to("meta"), path)


def test_saving_keeps_links_and_permissions_and_reports_a_bad_folder(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    ds.save(conv(), link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, path.stat().st_size > 0) == (0o600, True)
    with pytest.raises(FileNotFoundError, match="cannot write"):
        ds.save(conv(), path.with_name("missing") / "model")


def test_values_that_overflow_the_models_type_are_refused(path):
    layer = conv()
    layer.weight.data[0, 0, 0] = 1e6
    ds.save(layer, path)
    assert_refused(conv().half(), path, "too large for float16")


def test_a_models_own_state_dict_and_parameter_class_are_saved_and_loaded(tmp_path):
    class Marked(torch.nn.Parameter):
        pass

    class Model(torch.nn.Sequential):
        def __init__(self):
            super().__init__(conv())
            self[0].weight = Marked(self[0].weight.detach())

        def state_dict(self):
            return super().state_dict()

    model, again = Model(), Model()
    ds.save(model, tmp_path / "model")
    ds.load(again, tmp_path / "model")
    assert torch.equal(again[0].weight, model[0].weight)


@pytest.mark.parametrize(
    "compute",
    [
        lambda layer: parametrize.register_parametrization(layer, "scale", torch.nn.Softplus()),
        lambda layer: prune.identity(layer, "scale"),
    ],
    ids=["parametrization", "hook"],
)
def test_a_scale_that_is_computed_from_weights_loads_with_them(tmp_path, compute):
    model, again = (compute(attention(scale=torch.nn.Parameter(torch.tensor(s)))) for s in (0.3, 0.9))
    ds.save(model, tmp_path / "model")
    ds.load(again, tmp_path / "model")
    x = field()
    assert torch.equal(again(x), model(x))
    # Release 0.1 recorded it as a fixed number.
    ds.LayerRecord(again).load_state_dict(ds.LayerRecord(attention(scale=model.scale.item())).state_dict())
    with pytest.raises(ValueError, match="scale is absent in the file and 0.5 in the model"):
        ds.load(attention(scale=0.5), tmp_path / "model")
