"""Beside ACE's own layer, from PyPI's fme."""

import importlib.util
import sys
from pathlib import Path

import pytest
import torch

import discosphere as ds
from support import assert_close, field, step


@pytest.fixture(scope="module")
def ace():
    """`fme.core.disco` alone: the rest of fme needs dozens of packages."""
    package = importlib.util.find_spec("fme")
    if package is None:
        pytest.skip("it needs `pip install --no-deps fme`")
    spec = importlib.util.spec_from_file_location(
        "ace_disco", Path(package.origin).parent / "core" / "disco" / "__init__.py"
    )
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("kernel_shape", [1, 4, (5, 2)], ids=str)
@pytest.mark.parametrize("mode", ["mean", "support", "none"])
def test_isotropic_morlet_gives_aces_numbers(ace, kernel_shape, mode):
    options = {"groups": 2, "grid_out": "legendre-gauss", "theta_cutoff": 0.83}
    arguments = 4, 6, (9, 12), (6, 6), kernel_shape, "isotropic morlet", mode
    theirs = ace.DiscreteContinuousConvS2(*arguments, **options)
    ours = ds.DiscreteContinuousConvS2(*arguments, **options, convention="torch-harmonics-0.8.0")
    torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    x = field()
    assert_close(step(ours, ours, x), step(theirs, theirs, x))


@pytest.mark.filterwarnings("error:discosphere left")
@pytest.mark.parametrize("basis", ["isotropic morlet", "morlet", "zernike", "piecewise linear"])
def test_convert_takes_aces_layers_as_release_0_8_0(ace, tmp_path, basis):
    arguments = 4, 6, (9, 12), (6, 6), (3, 2), basis
    theirs, x = ace.DiscreteContinuousConvS2(*arguments, grid_out="legendre-gauss"), field()
    with pytest.warns(UserWarning, match="cannot record"):
        ds.save(theirs, tmp_path / "model")
    ours = ds.convert(theirs)
    assert (ours.convention, ours.filter_basis.basis_type) == ("torch-harmonics-0.8.0", basis)
    assert "stored table" not in repr(ours)
    assert not [name for name in vars(ours) if name.startswith("psi")]
    assert_close(step(ours, ours, x), step(theirs, theirs, x))
