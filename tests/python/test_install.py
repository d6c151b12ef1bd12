"""The installed package, as a user meets it."""

import importlib.metadata
import re

import pytest
import torch

import discosphere as ds
from discosphere import _self_check
from discosphere.__main__ import main
from support import ROOT, run_python


def code_blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def test_the_wheel_requires_the_pytorch_it_was_built_against():
    assert importlib.metadata.requires("discosphere") == [f"torch=={torch.__version__.partition('+')[0]}"]
    assert importlib.metadata.version("discosphere") == ds.__version__


def test_another_pytorch_is_refused_with_the_remedy(tmp_path):
    result = run_python("-c", "import torch; torch.__version__ = '2.0.1'; import discosphere", cwd=tmp_path)
    assert result.returncode == 1
    assert re.search(
        r"this is PyTorch 2.0.1.*pip install torch==.*--no-build-isolation", result.stderr, re.DOTALL
    )


def test_the_self_check_passes(tmp_path, device):
    result = run_python("-m", "discosphere", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    for expected in (ds.__version__, torch.__version__, "instruction set: ", "CUDA: ", "cpu: attention: ok"):
        assert expected in result.stdout
    assert re.search(rf"^{device}(:0)?: attention: ok", result.stdout, re.MULTILINE)


@pytest.mark.parametrize("factor", [1.001, float("nan")])
def test_the_self_check_notices_wrong_results(monkeypatch, capsys, factor):
    monkeypatch.setattr("sys.argv", ["discosphere"])
    monkeypatch.setattr("discosphere._layer.Layer._laid_out", lambda self, output, x: output * factor)
    monkeypatch.setattr(ds.RealSHT, "forward", lambda self, x: self._transform(x * factor, False))
    assert main() == 1
    assert capsys.readouterr().out.count("FAILED") >= len(_self_check.CHECKS)


# test_tutorial.py runs the tutorial, which needs a file of data.
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "tutorial.md"})]
# test_serving.py runs the script that this page quotes, and one compilation of the model is enough.
SERVING = ROOT / "docs" / "serving.md"
SERVE = ROOT / "examples" / "serve"


def assert_quoted(page, language, paths):
    sources = [path.read_text() for path in paths]
    for block in code_blocks(page, language):
        assert any(all(line in source for line in block.splitlines()) for source in sources), block


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != SERVING and code_blocks(page, "python")], ids=lambda p: p.name
)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code_blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "cpp")], ids=lambda p: p.name)
def test_the_manuals_cpp_examples_are_ones_that_are_built(page):
    assert_quoted(page, "cpp", [*(ROOT / "tests" / "package").glob("*.cpp"), *SERVE.glob("*.cpp")])


@pytest.mark.parametrize(("language", "name"), [("python", "train.py"), ("cmake", "CMakeLists.txt")])
def test_the_page_on_serving_quotes_the_example(language, name):
    assert code_blocks(SERVING, language)
    assert_quoted(SERVING, language, [SERVE / name])


def test_the_bases_are_plotted(tmp_path):
    result = run_python(ROOT / "examples" / "plot_bases.py", "bases.png", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "bases.png").read_bytes().startswith(b"\x89PNG")
