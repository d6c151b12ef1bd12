"""The quadrature rules and basis classes that real code takes from torch-harmonics."""

import math
import pickle

import pytest
import torch

import discosphere as ds
from discosphere import filter_basis, quadrature
from support import FINE, assert_close, bumps, conv, import_torch_harmonics

th = import_torch_harmonics()

BASES = [
    ("PiecewiseLinearFilterBasis", (5,), {}),
    ("PiecewiseLinearFilterBasis", (3, 4), {}),
    ("PiecewiseLinearFilterBasis", (4, 3), {}),
    ("HarmonicFilterBasis", (2, 3), {}),
    ("HarmonicFilterBasis", 3, {"normalize": False}),
    ("ZernikeFilterBasis", 4, {}),
    ("FourierBesselFilterBasis", (2, 2), {}),
]


def places(dtype=torch.float64):
    return torch.rand(7, 30, dtype=dtype), 2 * math.pi * torch.rand(7, 30, dtype=dtype)


@pytest.mark.parametrize("rule", ["legendre_gauss_weights", "lobatto_weights", "clenshaw_curtiss_weights"])
@pytest.mark.parametrize("arguments", [(2,), (9,), (64, 0, math.pi), (5, 3.0, -2.0)], ids=str)
def test_quadrature_rules(rule, arguments):
    found = getattr(quadrature, rule)(*arguments)
    assert [part.dtype for part in found] == [torch.float64] * 2
    assert_close(found, getattr(th.quadrature, rule)(*arguments), 1e-13)


@pytest.mark.parametrize(("name", "shape", "options"), BASES, ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-5)], ids=str)
def test_bases_have_their_supports_and_values(name, shape, options, dtype, tolerance):
    """Their Zernike polynomials take factorials in float32."""
    ours, theirs = (getattr(module, name)(shape, **options) for module in (filter_basis, th.filter_basis))
    r, phi = places(dtype)
    (indices, values), expected = (
        basis.compute_support_vals(r, phi, r_cutoff=0.7) for basis in (ours, theirs)
    )
    assert torch.equal(indices, expected[0])
    assert values.dtype == dtype
    assert_close(values, expected[1], tolerance)
    assert (ours.kernel_size, ours.isotropic_mask) == (theirs.kernel_size, theirs.isotropic_mask)
    assert isinstance(filter_basis.get_filter_basis(shape, ours.basis_type), type(ours))
    assert repr(pickle.loads(pickle.dumps(ours))) == repr(ours)


def test_support_values_of_older_releases_custom_bases_and_empty_disks():
    r, phi = places()
    _, constant = filter_basis.ZernikeFilterBasis(1).compute_support_vals(
        r, phi, 2.0, convention="torch-harmonics-0.8.0"
    )
    assert constant.tolist() == [1.0] * r.numel()
    indices, values = ds.FilterBasis.custom(3, bumps).compute_support_vals(r, phi, 0.5)
    assert len(indices) == 3 * (r <= 0.5).sum()
    assert_close(values, bumps(r / 0.5, phi).movedim(-1, 0)[indices.unbind(1)], 1e-14)
    indices, values = filter_basis.MorletFilterBasis(2).compute_support_vals(r + 1, phi, 0.5)
    assert (indices.shape, values.shape) == ((0, 3), (0,))


def test_bad_arguments_are_explained():
    class Tilted(filter_basis.ZernikeFilterBasis):
        def compute_support_vals(self, r, phi, r_cutoff):
            return super().compute_support_vals(r, phi + 1, r_cutoff)

    values_at, (r, phi) = filter_basis.MorletFilterBasis(2).compute_support_vals, places()
    for message, call in {
        "r_cutoff is 0": lambda: values_at(r, phi, 0),
        "negative number or NaN": lambda: values_at(r * math.nan, phi, 1),
        "requires a gradient": lambda: values_at(r.clone().requires_grad_(), phi, 1),
        "a is 0.0 and b is inf": lambda: quadrature.lobatto_weights(4, 0, math.inf),
        "FilterBasis.custom": lambda: conv(kernel_shape=None, basis_type=Tilted(2)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_trapezoidal_is_saved_under_the_name_that_every_release_reads(tmp_path):
    for name in ("trapezoidal", "equiangular-trapezoidal"):
        torch.manual_seed(0)
        ds.save(torch.nn.Sequential(conv(grid_in=name), ds.AvgPool2dS2(2, grid=name)), tmp_path / name)
    assert (tmp_path / "trapezoidal").read_bytes() == (tmp_path / "equiangular-trapezoidal").read_bytes()
    assert ds.Grid("trapezoidal", *FINE) == ds.Grid("equiangular-trapezoidal", *FINE)
