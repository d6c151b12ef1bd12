"""Files saved by an earlier build. If one of these tests fails, saved models have changed: fix the code."""

import hashlib

import frozen
import pytest
from safetensors.torch import load_file

import discosphere as ds
from discosphere.__main__ import main
from support import ROOT, assert_close

WEIGHTS = frozen.FOLDER / "network.safetensors"
SAVED = load_file(frozen.FOLDER / "activations.safetensors")


def assert_frozen_outputs(model, device="cpu"):
    found = [y.cpu() for y in frozen.activations(model.to(device), SAVED["input"].to(device))]
    assert_close(found, [SAVED[str(i)] for i in range(len(SAVED) - 1)], 2e-5)


@pytest.mark.parametrize(
    ("names", "digest"),
    [
        (["network.safetensors", "activations.safetensors", "network.json"], "31fb33f08730cb84"),
        (["new-grids.safetensors", "new-grids-activations.safetensors"], "7af604106d19f734"),
        (["real-fields.safetensors", "real-fields-activations.safetensors"], "d744d8ebf53c1f0b"),
        (["harmonics.safetensors", "harmonics-activations.safetensors"], "c06db6ac7e7762ca"),
    ],
)
def test_the_files_are_the_ones_that_were_frozen(names, digest):
    content = b"".join((frozen.FOLDER / name).read_bytes() for name in names)
    assert hashlib.sha256(content).hexdigest()[:16] == digest


def test_the_layers_on_new_grids_give_their_outputs(device):
    layers = frozen.layers_on_new_grids()
    ds.load(layers, frozen.FOLDER / "new-grids.safetensors")
    saved = load_file(frozen.FOLDER / "new-grids-activations.safetensors")
    for i, layer in enumerate(layers.to(device)):
        assert_close(layer(saved[f"input.{i}"].to(device)).cpu(), saved[f"output.{i}"], 2e-5)


def test_the_layers_for_real_fields_give_their_outputs(device):
    layers = frozen.layers_for_real_fields()
    ds.load(layers, frozen.FOLDER / "real-fields.safetensors")
    saved = load_file(frozen.FOLDER / "real-fields-activations.safetensors")
    for i, layer in enumerate(layers):
        x = saved[f"input.{i}"].to(device)
        assert_close(layer(x, x.isfinite()), saved[f"output.{i}"], 2e-5)


def test_the_harmonic_layers_give_their_outputs(device):
    layers = frozen.harmonic_layers()
    ds.load(layers, frozen.FOLDER / "harmonics.safetensors")
    saved = load_file(frozen.FOLDER / "harmonics-activations.safetensors")
    for i, layer in enumerate(layers.to(device)):
        assert_close(layer(saved[f"input.{i}"].to(device)), saved[f"output.{i}"], 2e-5)


def test_the_list_command_names_each_new_grid(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["discosphere", "list", str(frozen.FOLDER / "new-grids.safetensors")])
    assert main() == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    for line, layer in zip(lines, frozen.layers_on_new_grids(), strict=True):
        for grid in [layer.grid] if hasattr(layer, "grid") else [layer.grid_in, layer.grid_out]:
            assert f"={repr(grid).removeprefix('Grid(').removesuffix(')')}" in line


@pytest.mark.parametrize("algorithm", ["auto", "direct", "spectral"])
def test_the_network_gives_its_outputs(algorithm, device):
    model = frozen.network(algorithm=algorithm)
    ds.load(model, WEIGHTS)
    assert_frozen_outputs(model, device)


def test_every_layer_is_frozen():
    newer = {type(layer).__name__ for layer in (*frozen.layers_for_real_fields(), *frozen.harmonic_layers())}
    assert {entry["layer"] for entry in frozen.layer_list()} | newer == {
        name for name in ds.__all__ if name.endswith(("S2", "SHT"))
    }


def test_a_file_saved_from_cpp_gives_the_same_outputs():
    path = ROOT / "build" / "saved-from-cpp.safetensors"
    if not path.exists():
        pytest.skip("the C++ tests write this file, and have not run; `make test` runs them first")
    model = frozen.network()
    ds.load(model, path)
    assert_frozen_outputs(model)


def planted(find, change):
    """The network with one layer's options changed."""
    layers = frozen.layer_list()
    (args, *_) = [entry["args"] for entry in layers if find.items() <= entry["args"].items()]
    args.update(change)
    return frozen.network(layers)


@pytest.mark.parametrize(
    ("find", "change"),
    [
        ({"zero_support": "exclude", "basis_norm_mode": "mean"}, {"zero_support": "legacy"}),
        ({"zero_support": "legacy", "basis_norm_mode": "mean"}, {"zero_support": "exclude"}),
        ({"zero_support": "include", "basis_norm_mode": "mean"}, {"zero_support": "exclude"}),
        ({"zero_support": "include", "basis_norm_mode": "support"}, {"zero_support": "legacy"}),
        ({"zero_support": "legacy", "basis_norm_mode": "support"}, {"zero_support": "include"}),
        ({"zero_support": "exclude", "basis_norm_mode": "support"}, {"zero_support": "include"}),
        ({"basis_type": "zernike"}, {"basis_norm_mode": "nodal"}),
    ],
    ids=str,
)
def test_a_planted_change_in_normalisation_is_caught_by_the_load_and_by_the_outputs(find, change):
    model, right = planted(find, change), frozen.network()
    with pytest.raises(ValueError, match=f'{next(iter(change))} is ".*" in the file and ".*" in the model'):
        ds.load(model, WEIGHTS)
    ds.load(right, WEIGHTS)
    model.load_state_dict(right.state_dict())
    model[-1] = right[-1]  # its table came from the file
    with pytest.raises(AssertionError):
        assert_frozen_outputs(model)
