"""Saving, loading and migrating."""

import argparse
import collections
import copy
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn.utils import parametrize, prune

import discosphere as ds
from discosphere.__main__ import main
from support import COARSE, FINE, LAYERS, assert_close, bumps, conv, field, randomized, step

OLD, NEW = "torch-harmonics-0.8.0", "torch-harmonics-0.9.3"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"


def small_model(**options):
    return randomized(torch.nn.Sequential(conv(**options), torch.nn.BatchNorm2d(6))).eval()


def attention(**options):
    return ds.NeighborhoodAttentionS2(4, FINE, FINE, **{"num_heads": 2, "theta_cutoff": 0.6, **options})


def custom(function):
    return conv(kernel_shape=None, basis_type=ds.FilterBasis.custom(3, function))


def assert_refused(model, path, message, **options):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=message):
        ds.load(model, path, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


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
            lambda: custom(bumps),
            lambda: custom(lambda u, phi: bumps(u * 1.0001, phi)),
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
            lambda: custom(bumps),
            lambda: custom(lambda u, phi: bumps(u, phi) + 1e-12 * torch.randn(len(u), 3)),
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


def as_from_a_gpu(state, path):
    torch.save(state, plain := path.with_name("plain"))
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("data.pkl"):
                assert b"\x03\0\0\0cpu" in data
                data = data.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:3")
            target.writestr(name, data)


def beside_training_state(key):
    optimizer = torch.optim.Adam([weight := torch.ones(2, requires_grad=True)])
    weight.sum().backward()
    optimizer.step()
    extras = {
        "epoch": 3,
        "loss": np.float64(0.5),
        "config": argparse.Namespace(out=Path("runs")),
        "mean": np.ones(3),
        "history": collections.defaultdict(list, loss=[1.0]),
        "recent": collections.deque([1, 2]),
    }
    return lambda state, path: torch.save({"optimizer": optimizer.state_dict(), key: state, **extras}, path)


def with_prefix(prefix):
    return lambda state, path: torch.save(
        collections.OrderedDict((prefix + k, v) for k, v in state.items()), path
    )


@pytest.mark.parametrize(
    "write",
    [
        torch.save,
        lambda state, path: torch.save(
            {k: v.half() if v.is_floating_point() else v for k, v in state.items()}, path
        ),
        safetensors.torch.save_file,
        as_from_a_gpu,
        *map(beside_training_state, ["model_state", "state_dict", "generator"]),
        *map(with_prefix, ["module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod."]),
    ],
)
def test_checkpoints_as_users_save_them(path, write):
    trained, x = small_model(convention=OLD).half().float(), field()
    write(trained.state_dict(), path)
    assert_refused(
        small_model(), path, 'which release trained layer "0".*basis_norm_mode is "mean" in .*convention'
    )
    assert_refused(
        small_model(), path, f"what it did in {OLD}.*Build it with that convention", convention=OLD
    )
    model = small_model(convention=OLD)
    ds.load(torch.compile(model), path, convention=OLD)
    assert torch.equal(model(x), trained(x))


def test_no_convention_is_needed_where_all_releases_agree(path):
    def make():
        return torch.nn.Sequential(ds.AttentionS2(4, 2, FINE, FINE), ds.ResampleS2(*FINE, *COARSE))

    torch.save((trained := make()).state_dict(), path)
    ds.load(model := make(), path)
    assert torch.equal(model[0].q_weights, trained[0].q_weights)
    torch.save(attention().state_dict(), path)
    assert_refused(attention(), path, "scale is 0.5 in torch-harmonics-0.9.0")


@pytest.mark.parametrize(
    ("make", "convention", "message"),
    [
        (
            lambda: hats(basis_norm_mode="mean", zero_support="exclude"),
            NEW,
            'zero_support is "legacy" in torch',
        ),
        (lambda: hats(basis_norm_mode="modal"), NEW, "decides by rounding.*convert"),
        (lambda: ds.ResampleS2(*FINE, *COARSE, mode="bilinear-spherical"), OLD, "another formula"),
    ],
)
def test_what_a_release_computed_differently_is_refused(path, make, convention, message):
    model = torch.nn.Sequential(make(), torch.nn.Linear(1, 1))
    torch.save(model.state_dict(), path)
    assert_refused(model, path, message, convention=convention)


def test_a_refusal_names_the_models_convention_beside_the_release(path):
    torch.save(conv().state_dict(), path)
    assert_refused(conv(), path, f"""the model's convention is "{NEW}" and not "{OLD}".""", convention=OLD)


def test_values_that_overflow_the_models_type_are_refused(path):
    layer = conv()
    layer.weight.data[0, 0, 0] = 1e6
    ds.save(layer, path)
    assert_refused(conv().half(), path, "too large for float16")


def test_a_key_chooses_among_several_models(path):
    first, second = conv(), conv()
    torch.save({"student": first.state_dict(), "teacher": second.state_dict()}, path)
    assert_refused(conv(), path, r"choose one of \['student', 'teacher'\]", convention=NEW)
    ds.load(first, path, NEW, key="teacher")
    assert torch.equal(first.weight, second.weight)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, Path.touch])
def test_loading_runs_no_code_from_the_file(path, function, zipped):
    mark = path.with_name("mark")

    class Trap:
        def __reduce__(self):
            return function, (mark,)

    torch.save({"trap": Trap()}, path, _use_new_zipfile_serialization=zipped)
    assert_refused(conv(), path, "without running code|holds no state_dict")
    assert not mark.exists()


def test_the_commands(path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["discosphere", *map(str, arguments)])
        return main(), "".join(capsys.readouterr())

    trained, converted = small_model(convention=OLD), path.with_name("converted")
    beside_training_state("model_state")(trained.state_dict(), path)
    assert "0.weight: [6, 4, 4]" in run("list", path)[1]
    assert run("verify", path) == (0, "ok: the checksum matches\n")
    assert run("to-safetensors", path, path)[0] == 1
    assert run("to-safetensors", path, converted)[0] == 0
    assert_refused(small_model(), converted, "which release")
    ds.load(model := small_model(convention=OLD), converted, OLD)
    assert torch.equal(model[0].weight, trained[0].weight)

    ds.save(model, converted)
    assert f"0: disco, basis=morlet[2, 2], convention={OLD}, cutoff=0.9" in run("list", converted)[1]
    assert run("verify", converted) == (0, "ok: the checksum matches\n")
    for file in (path, converted):
        values = trained[0].weight.detach().numpy().tobytes()
        file.write_bytes(file.read_bytes().replace(values, values[::-1]))
        status, output = run("verify", file)
        assert (status, "checksum" in output) == (1, True)
        assert_refused(model, file, "checksum", convention=OLD)
    assert run("list", path.with_name("missing"))[0] == 1


def hats(**options):
    shape, grid = (8, 16), "legendre-gauss"
    return ds.DiscreteContinuousConvS2(
        4, 2, shape, shape, (5, 3), grid_in=grid, grid_out=grid, theta_cutoff=0.3, **options
    )


@pytest.mark.parametrize(
    ("make", "old", "new", "now_explicit"),
    [
        (hats, {"basis_norm_mode": "mean"}, {"zero_support": "exclude"}, {}),
        (
            conv,
            {"convention": OLD, "basis_type": "piecewise linear"},
            {"convention": NEW},
            {"basis_norm_mode": "mean"},
        ),
        (
            conv,
            {"convention": OLD, "basis_type": "zernike", "basis_norm_mode": "support"},
            {"convention": NEW},
            {},
        ),
        (attention, {"convention": OLD}, {"convention": NEW}, {"scale": 0.5}),
        (attention, {"scale": 0.3}, {"convention": OLD}, {}),
    ],
)
def test_migration_keeps_the_outputs(path, make, old, new, now_explicit):
    layer = randomized(make(**old))
    x = torch.randn(1, 4, layer.nlat_in, layer.nlon_in)
    expected = layer(x)
    assert ds.migrate(torch.nn.Sequential(layer, layer), **new) == []
    assert_close(pickle.loads(pickle.dumps(layer))(x), expected)
    assert {name: getattr(layer, name) for name in new} == new
    ds.save(layer, path)
    ds.load(rebuilt := make(**old | new | now_explicit), path)
    assert_close(rebuilt(x), expected)


def test_what_no_weights_can_migrate_is_reported_and_kept():
    tied = hats(basis_norm_mode="mean"), hats(basis_norm_mode="mean")
    tied[1].weight = tied[0].weight
    model = torch.nn.Sequential(hats(basis_norm_mode="support", zero_support="include"), *tied)
    x = torch.randn(1, 4, 8, 16)
    expected = [layer(x) for layer in model]
    by_ring, *shared = ds.migrate(model, zero_support="exclude")
    assert 'layer "0" keeps' in by_ring
    assert "no weights can make up" in by_ring
    assert ["shared with another layer" in line for line in shared] == [True, True]
    assert [layer.zero_support for layer in model] == ["include", "legacy", "legacy"]
    assert_close([layer(x) for layer in model], expected, 0)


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


def test_an_exported_program_is_not_called_damaged(tmp_path):
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "model.pt2")
    with pytest.raises(ValueError, match="it is an exported program"):
        ds.load(conv(), tmp_path / "model.pt2")
