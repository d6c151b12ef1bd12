"""One set of weights on several grids, and the examples that show it."""

import importlib
import itertools
import re

import pytest
import torch
from matplotlib.image import imread

import discosphere as ds
from support import ROOT, run_python, scattered


def test_the_results_on_three_kinds_of_grid_converge(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = importlib.import_module("any_grid")
    weights, places = example.network(ds.Grid.healpix(8)).state_dict(), scattered((2000,))

    def result(grid):
        model = example.network(grid)
        model.load_state_dict(weights)
        with torch.no_grad():
            return ds.ResampleS2(grid, places)(model((example.made_up_heights(grid, 1) - 5600) / 250))

    differences = []
    for n in (12, 24, 48):
        grids = (
            ds.Grid("equiangular", 3 * n + 1, 6 * n),
            ds.Grid.healpix(n, "xy"),
            ds.Grid.octahedral(3 * n // 2),
        )
        pairs = itertools.combinations(map(result, grids), 2)
        differences.append(torch.stack([(first - second).norm() / first.norm() for first, second in pairs]))
    coarse, middle, fine = differences
    assert (middle < coarse / 2).all()
    assert (fine < middle / 2).all()
    assert (fine < 0.01).all()


def test_the_example_trains_on_one_grid_and_runs_on_the_others(tmp_path):
    result = run_python(ROOT / "examples" / "any_grid.py", "--steps", "150", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    errors = [float(error) for error in re.findall(r"held-out error (\S+),", result.stdout)]
    assert errors == pytest.approx([errors[0]] * 3, abs=0.03)
    assert errors[0] < 0.25
    assert imread(tmp_path / "any-grid.png").std() > 0.05


def test_the_grids_are_drawn(tmp_path):
    result = run_python(ROOT / "examples" / "plot_grids.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert imread(tmp_path / "grids.png").std() > 0.05
