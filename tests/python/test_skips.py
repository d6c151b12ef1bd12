"""In CI, a test that cannot run fails."""

import shutil

import pytest

from support import ROOT, run_python

TESTS = {
    "import": "pytest.importorskip('not_installed')",
    "mark": "@pytest.mark.skipif(True, reason='not built')\ndef test(): pass",
    "call": "def test(): pytest.skip('an earlier step writes this file')",
    "gpu": "def test(): pytest.skip('it needs --device cuda')",
}


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "4 skipped in"), ("true", "1 failed, 1 skipped, 2 errors in")]
)
def test_only_the_lack_of_a_gpu_excuses_a_test_in_ci(tmp_path, monkeypatch, ci, summary):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    for name, source in TESTS.items():
        (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{source}\n")
    monkeypatch.setenv("CI", ci)
    result = run_python("-m", "pytest", "--continue-on-collection-errors", cwd=tmp_path)
    assert summary in result.stdout
    assert result.returncode == (1 if ci else 0)
