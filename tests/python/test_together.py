"""The features work together: seeded draws of all of them, against the dense references."""

import os
import re
import subprocess
import sys

import pytest
import together

from support import ROOT

SIMULATED_LIBRARY = ROOT / "build" / "tests" / "cuda" / "libsimulated_library.so"
NEW_MEMORY_IS_NAN = "malloc_fill_byte=255:max_malloc_fill_size=16777216"


def test_random_combinations(device, request):
    endings = together.check_draws(range(1500 * request.config.getoption("--examples")), device)
    assert together.passed(endings), endings


@pytest.mark.parametrize("fault", ["sign", "nan", "one entry"])
def test_a_planted_fault_in_any_kind_of_layer_is_caught(fault, monkeypatch, capsys):
    def planted(*arguments):
        first, *others = together.tree_leaves(our_results(*arguments))
        first = first.detach().clone()
        entry = first[(0,) * first.dim()]
        size = sum(t.detach().abs().double().sum() for t in (first, *others)) + 100
        first.neg_().sub_(1) if fault == "sign" else entry.add_(float("nan") if fault == "nan" else size)
        return [first, *others]

    our_results = together.our_results
    monkeypatch.setattr(together, "our_results", planted)
    assert together.check_draws(range(40)) == {"failed": 40}
    assert capsys.readouterr().out.count(" is off by ") == 40


def test_random_combinations_on_the_simulator(request, tmp_path):
    """The package loads the library that has the simulator in place of its own, under AddressSanitizer."""
    if not SIMULATED_LIBRARY.exists():
        pytest.skip(
            f"{SIMULATED_LIBRARY} is not built; `make test` builds it where Boost.Context is installed"
        )
    needed = subprocess.check_output(["ldd", SIMULATED_LIBRARY], text=True)
    found = dict(re.findall(r"(lib[\w+.]+?)\.so\S* => (\S+)", needed))
    for name, path in {
        "libdiscosphere": SIMULATED_LIBRARY,
        "libdiscosphere_basis": found["libdiscosphere_basis"],
    }.items():
        for suffix in (
            ".so",
            ".so." + together.ds.__version__.rpartition(".")[0],
        ):  # in a wheel, and in a build
            (tmp_path / (name + suffix)).symlink_to(path)
    environment = {
        "DISCOSPHERE_TEST_SIMULATOR": str(SIMULATED_LIBRARY),
        "LD_LIBRARY_PATH": str(tmp_path),
        "LD_PRELOAD": f"{found['libasan']} {found['libstdc++']}",
        "ASAN_OPTIONS": f"{NEW_MEMORY_IS_NAN}:malloc_context_size=0:detect_leaks=0",
        "OMP_NUM_THREADS": "1",
    }
    draws = 400 * request.config.getoption("--examples")
    result = subprocess.run(
        [sys.executable, together.__file__, "0", str(draws)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    assert int(re.search(r"(\d+) kernels were launched", result.stdout)[1]) > draws
