"""`python -m discosphere run`, beside a live torch-harmonics."""

import sys

import pytest

import discosphere as ds
from discosphere.__main__ import main
from support import ROOT, import_torch_harmonics, run_python

import_torch_harmonics()
pytestmark = pytest.mark.filterwarnings("error:.*discosphere")


@pytest.fixture(autouse=True)
def _unpatched_afterwards():
    yield
    ds.unpatch()


SCRIPT = """
import atexit, multiprocessing, pickle, sys
from torch_harmonics import DiscreteContinuousConvS2 as Conv
from neighbour import SHAPE

def report():
    layer = Conv(1, 1, SHAPE, SHAPE, 3)
    print(type(layer).__module__, layer.algorithm, flush=True)

if __name__ == "__main__":
    report()
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    print(sys.argv[1:])
    atexit.register(pickle.dumps, report)
    sys.exit(7)
"""


def test_run_patches_an_unedited_script_and_its_spawned_processes(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("SHAPE = 6, 12")
    flags = ["--algorithm", "mine", "--", "-h"]
    command = "-m", "discosphere", "run", "--algorithm", "direct", tmp_path / "train.py", *flags
    result = run_python(*command, cwd=ROOT / "docs")
    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout.splitlines() == ["discosphere.disco direct"] * 2 + [str(flags)]


def test_run_takes_a_module_and_explains_a_missing_script(tmp_path, monkeypatch, capsys):
    (tmp_path / "tool.py").write_text("import torch_harmonics as th\nprint(type(th.ResampleS2(2, 2, 3, 3)))")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr("sys.argv", ["discosphere", "run", "-m", "tool"])
    assert main() == 0
    assert "discosphere.resample.ResampleS2" in capsys.readouterr().out
    monkeypatch.setattr("sys.argv", ["discosphere", "run", "absent.py"])
    with pytest.raises(SystemExit):
        main()
    assert "SCRIPT is 'absent.py', and there is no such file" in capsys.readouterr().err
