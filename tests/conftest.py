"""The Python tests' flags, and their rule for skips.

Until pytest knows the flags, it takes "cuda" in `--device cuda` for a path, and looks no deeper than this
folder.
"""

import os

import hypothesis
import pytest
import torch

import discosphere as ds

# A test may skip itself in CI only for want of these. There is no GPU, .ci/run itself insists on nvcc, and
# real fields are no part of the repository.
EXCUSES = ("--device cuda", "nvcc", "--data")


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "cuda"], help="run only the tests that take a device, on this one"
    )
    parser.addoption(
        "--data", default="../shared/data", metavar="FOLDER", help="of real fields, as .npy files"
    )
    parser.addoption("--examples", type=int, default=1, metavar="N", help="N times the property tests' cases")


def pytest_configure(config):
    if (factor := config.getoption("--examples")) < 1:
        raise pytest.UsageError(f"--examples is {factor}; expected 1 or more")
    examples = 60 * factor
    hypothesis.settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, max_examples=examples
    )
    hypothesis.settings.load_profile("seeded")
    if config.getoption("--device") == "cuda":
        if not ds.disco.cuda_kernels_is_available():
            raise pytest.UsageError("--device is cuda, but this build has no CUDA kernels; see docs/gpu.md")
        if not torch.cuda.is_available():
            raise pytest.UsageError(
                "--device is cuda, but PyTorch finds no GPU; leave it out to test the CPU"
            )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device"):
        config.hook.pytest_deselected(items=[item for item in items if "device" not in item.fixturenames])
        items[:] = [item for item in items if "device" in item.fixturenames]


def failed_if_skipped_in_ci(report, config):
    """There a skip means that an install or an earlier step failed. The GPU check makes do with less."""
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false") and not config.getoption("--device")
    if in_ci and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(excuse in reason for excuse in EXCUSES):
            report.outcome, report.longrepr = "failed", f"CI is set, so this may not skip itself. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return failed_if_skipped_in_ci((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return failed_if_skipped_in_ci((yield), item.config)


@pytest.fixture
def real_data(request):
    def path_of(name):
        if not (path := request.config.rootpath / request.config.getoption("--data") / name).exists():
            pytest.skip(f"it needs --data with a folder that holds {name}")
        return path

    return path_of


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device") or "cpu"
