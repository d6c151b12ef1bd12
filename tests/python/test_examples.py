"""The demo. It gets files as NumPy writes them."""

import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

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


def parts_of_picture(folder):
    """Three rows of two panels and a scale, laid out as picture.cpp does for a small grid."""
    picture = imread(folder / "demo.png")
    assert picture.shape == (778, 1072, 3)
    columns = [slice(16, 448), slice(464, 896), slice(912, None)]
    return [
        [SimpleNamespace(title=row[:14, column], body=row[22:238, column]) for column in columns]
        for row in np.split(picture[16:], 3)
    ]


def has_text(pixels):
    return (pixels.max(axis=2) < 0.2).sum() > 100


def test_the_network_beats_bilinear_interpolation(tmp_path, device):
    result = run(tmp_path, "--steps", "150", "--device", device)
    assert result.returncode == 0, result.stderr
    errors = {name: float(error) for name, error in re.findall(r"  (bilinear|network) +(\S+)", result.stdout)}
    assert 0 < errors["network"] < 0.7 * errors["bilinear"]
    (_, truth, _), (bilinear, network, _), (bilinear_error, network_error, _) = parts_of_picture(tmp_path)
    assert np.abs(network.body - truth.body).mean() < np.abs(bilinear.body - truth.body).mean()
    assert 0 < network_error.body.std() < bilinear_error.body.std()


def test_each_panel_has_a_title_and_each_row_a_scale_with_numbers(tmp_path):
    report(tmp_path, FIELDS)
    for *panels, scale in parts_of_picture(tmp_path):
        for panel in panels:
            assert has_text(panel.title)
            assert len(np.unique(panel.body)) > 10
        assert has_text(scale.title)
        assert has_text(scale.body[:, 30:])  # right of the bar and its ticks


def test_the_scales_are_in_the_files_units(tmp_path):
    report(tmp_path, FIELDS)
    (*_, values), _, (*_, errors) = parts_of_picture(tmp_path)
    report(tmp_path, FIELDS + 256)
    (*_, shifted_values), _, (*_, shifted_errors) = parts_of_picture(tmp_path)
    assert not np.array_equal(shifted_values.body, values.body)
    assert np.array_equal(shifted_errors.body, errors.body)


def test_a_constant_held_out_field_is_drawn(tmp_path):
    report(tmp_path, np.stack([FIELDS[0, 0], np.ones((12, 16))]))
    (_, truth, _), *_ = parts_of_picture(tmp_path)
    assert has_text(truth.title)
    assert np.ptp(truth.body, axis=(0, 1)).max() == 0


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
