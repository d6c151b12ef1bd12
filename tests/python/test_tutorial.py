"""The tutorial's own code, on a made-up field and on the real one."""

import importlib
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from scipy.io import netcdf_file

import discosphere as ds
from support import ROOT, assert_close

PAGE = ROOT / "docs" / "tutorial.md"
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)


def made_up_heights():
    """High in the tropics, with random waves that fade towards degree 24. North first."""
    grid, degrees = ds.Grid("equiangular", 73, 144), torch.arange(24)[:, None]
    coefficients = torch.randn(21, 24, 24, dtype=torch.complex64).tril() / (1 + (degrees / 6) ** 3)
    waves = ds.InverseRealSHT(grid, 24, 24)(coefficients)
    return (5100 + 750 * grid.colatitudes.sin()[:, None] ** 3 + 40 * waves / waves.std()).numpy()


def write_like_ncar(path, heights):
    """The format, names and axes of hgt.nc: classic NetCDF, float32, and south first."""
    axes = {"time": np.arange(21), "lat": np.linspace(-90, 90, 73), "lon": np.arange(0, 360, 2.5)}
    with netcdf_file(path, "w") as file:
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "i" if name == "time" else "f", (name,))[:] = values
        file.createVariable("HGT", "f", tuple(axes))[:] = heights[:, ::-1]


@pytest.fixture
def follow_page(tmp_path, monkeypatch):
    """Runs every block on these heights, and returns the page's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples" / "serve")
    names = {}

    def keep_uncompiled(program, **options):  # compiling is slow, and test_serving.py does it
        names["program_for_cpp"] = program

    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", keep_uncompiled)

    def follow(heights):
        write_like_ncar("hgt.nc", heights)
        for block in blocks("python"):
            exec(compile(block, PAGE.name, "exec"), names)
        return SimpleNamespace(**names)

    yield follow
    sys.modules.pop("train", None)


def assert_the_filters_are_as_told(page):
    planar, disco = page.planar_blur.amax((1, 2, 3)), page.disco_blur.amax((1, 2, 3))
    assert planar.max() > 3 * planar.min()
    assert disco.max() < 1.01 * disco.min()
    assert page.by_hand.item() == pytest.approx(page.by_layer, rel=1e-5)
    assert page.responses[5, "nodal"][3].abs().max() > 0.05
    assert page.responses[5, "modal"][3].abs().max() < 1e-5


def assert_the_network_beats_its_baselines(page):
    def error(estimate):
        return page.rms((estimate - page.heights)[page.test])

    network = error(page.model(page.coarse))
    assert network < 0.9 * min(map(error, page.baselines.values()))
    assert network < error(page.estimates["  on raw metres"])
    assert network < error(page.mistaken(page.coarse)) / 1.5


def assert_every_copy_computes_the_same(page):
    # The climate is taken off, or it would hide a wrong correction.
    example = torch.load("input.pt")
    for copy in (page.reloaded, page.served, page.program_for_cpp.module()):
        for batch in (example, example[:1]):
            assert_close(copy(batch) - page.climate, page.model(batch) - page.climate)
    with pytest.raises(ValueError, match='layer "first".*theta_cutoff'):
        ds.load(page.mistaken, "downscaler.safetensors")


def assert_the_lessons_hold(page):
    assert_the_filters_are_as_told(page)
    assert_the_network_beats_its_baselines(page)
    assert_every_copy_computes_the_same(page)


def test_the_tutorial_runs_on_a_made_up_field_and_is_drawn(follow_page, tmp_path, monkeypatch):
    page = follow_page(made_up_heights())
    assert_the_lessons_hold(page)

    monkeypatch.syspath_prepend(ROOT / "examples")
    importlib.import_module("plot_tutorial").draw_all(page, tmp_path / "tutorial")
    drawn = sorted(f"tutorial/{path.name}" for path in (tmp_path / "tutorial").iterdir())
    assert drawn == sorted(re.findall(r"^!\[.*\]\((.*)\)", PAGE.read_text(), re.MULTILINE))
    for name in drawn:
        assert imread(name).std() > 0.05
        assert (PAGE.parent / name).stat().st_size < 150_000


def test_the_tutorial_prints_what_it_shows_on_the_real_field(real_data, follow_page, capsys):
    assert_the_lessons_hold(follow_page(np.load(real_data("height_73x144.npy"))[:, 0]))

    printed, shown = capsys.readouterr().out, "".join(blocks("text"))
    assert NUMBER.sub("", printed).split() == NUMBER.sub("", shown).split()
    for found, quoted in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        # Another processor rounds differently, which may tip the last decimal.
        decimals = len(quoted.partition(".")[2])
        assert float(found) == pytest.approx(float(quoted), abs=1.5 * 10**-decimals if decimals else 0)
