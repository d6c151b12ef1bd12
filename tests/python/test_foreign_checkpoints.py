"""Loading files that `save` did not write, and that therefore record no layers."""

import argparse
import collections
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from saved_models import assert_refused, attention, hats, small_model

import discosphere as ds
from discosphere.__main__ import main
from support import (
    COARSE,
    FINE,
    NEW,
    OLD,
    conv,
    field,
)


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


def test_an_exported_program_is_not_called_damaged(tmp_path):
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "model.pt2")
    with pytest.raises(ValueError, match="it is an exported program"):
        ds.load(conv(), tmp_path / "model.pt2")
