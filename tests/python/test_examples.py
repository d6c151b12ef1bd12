"""The demo. It gets files as NumPy writes them."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from support import ROOT

DEMO = Path(os.environ.get("DISCOSPHERE_DEMO", ROOT / "build" / "examples" / "demo"))
SIMULATED_DEMO = DEMO.parents[1] / "tests" / "cuda" / "simulated_demo"
pytestmark = pytest.mark.skipif(not DEMO.exists(), reason=f"{DEMO} is not built; `make test` builds it")

# Multiples of 1/8, which every float type holds exactly.
FIELDS = np.random.default_rng(0).integers(-99, 99, (3, 2, 12, 16)) / 8


def run(folder, *arguments, program=DEMO):
    return subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, timeout=600)


def report(folder, array, *flags):
    np.save(folder / "fields.npy", array)
    result = run(folder, "--input", "fields.npy", "--steps", "2", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_network_beats_bilinear_interpolation(tmp_path, device):
    result = run(tmp_path, "--steps", "150", "--device", device)
    assert result.returncode == 0, result.stderr
    errors = {name: float(error) for name, error in re.findall(r"  (bilinear|network) +(\S+)", result.stdout)}
    assert 0 < errors["network"] < 0.7 * errors["bilinear"]
    picture = imread(tmp_path / "demo.png")
    assert picture.shape[2] == 3
    assert picture.std() > 0.05


def losses(folder, *flags, program=DEMO):
    """Of a few steps on a small grid, and then the two held-out errors."""
    np.save(folder / "fields.npy", FIELDS)
    result = run(folder, "--input", "fields.npy", "--steps", "6", *flags, program=program)
    assert result.returncode == 0, result.stderr
    found = [float(error) for error in re.findall(r"(?:  error|  bilinear|  network) +(\S+)", result.stdout)]
    assert len(found) == 8
    return found, result.stdout


@pytest.mark.skipif(not SIMULATED_DEMO.exists(), reason="the simulator is not built; it needs Boost.Context")
def test_training_through_the_simulated_cuda_operators_gives_the_cpus_losses(tmp_path, monkeypatch):
    expected, _ = losses(tmp_path)
    launches = {}
    for switch in "01":
        monkeypatch.setenv("DISCOSPHERE_FUSED_KERNELS", switch)
        found, printed = losses(tmp_path, program=SIMULATED_DEMO)
        assert found == pytest.approx(expected, rel=1e-4)
        launches[switch] = int(re.search(r"(\d+) simulated launches", printed)[1])
    assert launches["0"] > launches["1"] > 100


def test_training_on_a_gpu_gives_the_cpus_losses(tmp_path, device):
    if device == "cpu":
        pytest.skip("it needs --device cuda")
    found, printed = losses(tmp_path, "--device", device)
    assert "on cuda" in printed
    assert found == pytest.approx(losses(tmp_path)[0], rel=1e-4)


@pytest.mark.parametrize(("name", "message"), [("cuda", "use --device cpu"), ("gpu", "expected cpu, cuda")])
def test_a_device_that_is_not_there_is_explained(tmp_path, monkeypatch, name, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run(tmp_path, "--device", name)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f'demo: --device is "{name}".*{message}.*\n', result.stderr)


def test_every_way_of_saving_the_same_fields_gives_the_same_report(tmp_path):
    expected = report(tmp_path, FIELDS)
    for array in (
        FIELDS.astype("<f2"),
        FIELDS.astype(">f4"),
        FIELDS.astype(np.longdouble),
        np.asfortranarray(FIELDS.astype(">f8")),
        FIELDS.reshape(6, 12, 16),
    ):
        assert report(tmp_path, array) == expected
    assert report(tmp_path, FIELDS[..., ::-1, :], "--south-first") == expected
    assert report(tmp_path, FIELDS[..., ::-1, :]) != expected


def test_one_field_of_odd_size_on_another_grid(tmp_path):
    assert "legendre-gauss(11, 15)" in report(tmp_path, FIELDS[0, 0, 1:, 1:], "--grid", "legendre-gauss")


@pytest.mark.parametrize(
    ("array", "cut", "message"),
    [
        (FIELDS.astype(int), 0, "expected floats"),
        (FIELDS.flatten(), 0, "expected 2 to 4 dimensions"),
        (FIELDS * np.nan, 0, "fill the gaps"),
        (FIELDS, 1, "ends too early"),
        (FIELDS, FIELDS.nbytes + 125, "not a .npy file"),
    ],
)
def test_bad_files_are_explained(tmp_path, array, cut, message):
    path = tmp_path / "fields.npy"
    np.save(path, array)
    os.truncate(path, path.stat().st_size - cut)
    result = run(tmp_path, "--input", path)
    assert result.returncode == 1
    assert message in result.stderr
