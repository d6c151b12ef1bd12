"""The harmonic transforms against SciPy, torch-harmonics, and what mathematics says of them."""

import decimal
import math

import numpy as np
import pytest
import scipy.special
import torch
from harmonic_cases import GRIDS, TRANSFORMS, input_of
from hypothesis import given
from hypothesis import strategies as st

import discosphere as ds
from support import OLD, SCATTERED, assert_close, import_torch_harmonics, step

NAMED_GRIDS = ("equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal")
pytestmark = pytest.mark.filterwarnings("ignore:Default SHT truncation")


def harmonics_at(grid, lmax):
    """(l, m, point)"""
    degree, order = np.arange(lmax)[:, None, None], np.arange(lmax)[:, None]
    return torch.from_numpy(scipy.special.sph_harm_y(degree, order, *grid.coords.T.numpy()))


def of_real_field(coefficients):
    """With the entries cleared that no real field has."""
    cleared = coefficients.tril()
    cleared[..., 0].imag.zero_()
    return cleared


@pytest.mark.parametrize("name", GRIDS)
def test_scalar_transforms_are_scipys_sums(name, device):
    grid = GRIDS[name]
    there, back = ds.RealSHT(grid, 9), ds.InverseRealSHT(grid, 9)
    x, a, table = input_of(there, 2, 3), input_of(back, 2, 3), harmonics_at(grid, 9)
    analysed = torch.einsum("bcn,lmn->bclm", (x.flatten(2) * grid.areas).cdouble(), table.conj())
    counts = torch.tensor([1] + [2] * 8)
    assert_close(there(x.to(device)), analysed, 1e-13)
    assert_close(back(a.to(device)), torch.einsum("bclm,lmn->bcn", a * counts, table).real.view_as(x), 1e-13)


@pytest.mark.parametrize("name", GRIDS)
def test_the_vector_basis_is_the_gradient_of_scipys_harmonics_and_that_turned(name):
    grid = GRIDS[name]
    theta, phi = grid.coords.T.numpy()
    theta = theta.clip(1e-7, math.pi - 1e-7)
    degree, order = np.arange(8)[:, None, None], np.arange(8)[:, None]
    south, east = torch.from_numpy(scipy.special.sph_harm_y(degree, order, theta, phi, diff_n=1)[1]).unbind(
        -1
    )
    gradient = torch.stack([south, east / torch.from_numpy(np.sin(theta))])
    back = ds.InverseRealVectorSHT(grid, 8)
    a = input_of(back)
    basis = torch.stack([gradient, torch.stack([gradient[1], -gradient[0]])])
    expected = torch.einsum("klm,kclmn->cn", a * torch.tensor([1] + [2] * 7), basis).real
    assert_close(
        back(a).flatten(1), expected, 1e-6 if name in ("equiangular", "equidistant", "south first") else 1e-13
    )


@given(
    name=st.sampled_from(TRANSFORMS),
    size=st.tuples(st.integers(3, 14), st.integers(2, 27)),
    truncation=st.tuples(*[st.none() | st.integers(0, 18)] * 2),
    grid=st.sampled_from(NAMED_GRIDS),
    norm=st.sampled_from(["ortho", "schmidt", "four-pi", "unnorm", "backward"]),
    csphase=st.booleans(),
    leading=st.lists(st.integers(1, 5), max_size=3),
)
def test_results_gradients_and_attributes_are_torch_harmonics(
    name, size, truncation, grid, norm, csphase, leading
):
    theirs, ours = (
        getattr(library, name)(*size, *truncation, grid, norm, csphase)
        for library in (import_torch_harmonics(), ds)
    )
    # They round 1 / (l (l + 1)) to float32.
    tolerance = 1e-7 if name == "RealVectorSHT" else 1e-12
    x = input_of(ours, *leading).requires_grad_()
    expected = theirs(x)
    grad = torch.randn_like(expected)
    assert_close(ours(x), expected, tolerance)
    assert_close(torch.autograd.grad(ours(x), x, grad), torch.autograd.grad(expected, x, grad), tolerance)
    for attribute in ("nlat", "nlon", "lmax", "mmax", "grid", "norm", "csphase"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    ((table, values),) = theirs.named_buffers()
    assert_close(getattr(ours, table), values, tolerance)
    assert getattr(ours.float(), table).dtype == torch.float32
    assert ours.state_dict() == theirs.state_dict() == {}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_the_convolution_starts_and_computes_as_torch_harmonics(groups, bias, device):
    layers = []
    for library in (import_torch_harmonics(), ds):
        torch.manual_seed(3)
        layers.append(
            library.SpectralConvS2((21, 40), (12, 26), 4, 8, groups, "equiangular", "lobatto", bias)
        )
    theirs, ours = layers
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert [name for name, _ in ours.named_children()] == [name for name, _ in theirs.named_children()]
    for name in ("in_channels", "out_channels", "num_groups", "lmax", "mmax"):
        assert getattr(ours, name) == getattr(theirs, name)
    ours.load_state_dict({name: tensor.normal_() for name, tensor in theirs.state_dict().items()})
    x = (torch.randn(3, 4, 21, 40) + 1).requires_grad_()
    with torch.compiler.set_stance("force_eager"):
        assert_close(step(ours.to(device), ours, x.to(device)), step(theirs, theirs, x))


@pytest.mark.parametrize("grid", NAMED_GRIDS)
@pytest.mark.parametrize("normalize", [False, True])
def test_the_integral_is_torch_harmonics(grid, normalize, device):
    theirs = import_torch_harmonics().QuadratureS2((7, 10), grid, normalize)
    ours = ds.quadrature.QuadratureS2((7, 10), grid, normalize)
    assert_close(ours.quad_weight, theirs.quad_weight, 1e-7)
    for leading in ((), (3,), (2, 3), (2, 1, 3)):
        for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.int64):
            x = (100 * torch.rand(*leading, 7, 10)).to(dtype)
            assert ours(x.to(device)).dtype == theirs(x).dtype
            assert_close(ours(x.to(device)), theirs(x), 1e-6)
    for x in (torch.rand(3, 7, 1), torch.rand(3, 1, 10)):
        assert_close(ours(x.to(device)), theirs(x), 1e-6)


def test_the_integral_never_reads_a_point_without_area():
    areas = SCATTERED.areas * (torch.arange(SCATTERED.npoints) % 3 != 0)
    layer = ds.QuadratureS2(ds.Grid.from_points(*SCATTERED.coords.T, areas))
    x = torch.randn(2, 3, len(areas), dtype=torch.float64)
    assert_close(layer(x.masked_fill(areas == 0, math.nan)), x @ areas, 1e-14)


@pytest.mark.parametrize(
    ("grid", "given", "old", "new"),
    [
        ("equiangular", (), (9, 13), (5, 5)),
        ("legendre-gauss", (), (9, 13), (9, 9)),
        ("lobatto", (), (8, 13), (8, 8)),
        ("equiangular", (7, 3), (7, 3), (3, 3)),
        ("equiangular", (20,), (20, 13), (13, 13)),
    ],
)
def test_the_convention_decides_the_truncation(grid, given, old, new):
    for release, expected in {"0.7.4": old, "0.8.0": old, "0.9.0": new, "0.9.3": new}.items():
        layer = ds.RealSHT(9, 24, *given, grid=grid, convention=f"torch-harmonics-{release}")
        assert (layer.lmax, layer.mmax) == layer(torch.ones(9, 24)).shape == expected


def test_flat_grids_have_half_as_many_degrees_as_rings_unless_asked():
    for convention in (None, OLD):
        assert ds.RealSHT(ds.Grid.healpix(8), convention=convention).mmax == 16
        assert ds.RealSHT(ds.Grid.octahedral(8), convention=convention).mmax == 8
        assert ds.RealSHT(grid=ds.Grid.healpix(8), lmax=24, convention=convention).mmax == 24


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("grid", ["south first", "nested", "reduced"])
def test_a_gradient_is_the_adjoint(name, grid, device):
    layer = getattr(ds, name)(GRIDS[grid], 8, norm="schmidt")
    x = input_of(layer, 2, 3, device=device).requires_grad_()
    y = torch.randn_like(layer(x))
    (adjoint,) = torch.autograd.grad(layer(x), x, y)
    assert_close((adjoint.conj() * x).real.sum(), (y.conj() * layer(x)).real.sum(), 1e-12)


@pytest.mark.parametrize("name", ["equiangular", "legendre-gauss", "lobatto"])
@pytest.mark.parametrize("vector", [False, True])
def test_a_round_trip_is_exact_at_the_default_truncation(name, vector, device):
    kinds = (ds.RealVectorSHT, ds.InverseRealVectorSHT) if vector else (ds.RealSHT, ds.InverseRealSHT)
    there, back = (cls(65, 131, grid=name) for cls in kinds)
    a = of_real_field(input_of(back, 1, 2, device=device))
    a[..., 0, 0] *= not vector
    assert_close(there(back(a)), a, 1e-12)
    assert_close(there(back(a.cfloat())), a, 1e-5)


def test_single_harmonics_of_degree_2048_are_accurate():
    """SciPy's overflow there, so they come from the recurrence in the order, in decimal numbers."""
    colatitudes = [0.003, 0.1, math.asin(1 / math.e), 0.8, math.pi / 2 - 1e-3, math.pi - 0.8, 2.9]
    grid, degree = ds.Grid.from_rings(colatitudes, None, 4100), 2048
    a = torch.zeros(degree + 1, degree + 1, dtype=torch.cdouble)
    a[degree] = 1
    back = ds.InverseRealSHT(grid, degree + 1, csphase=False)
    expected = torch.tensor([orders_of_degree(degree, theta) for theta in colatitudes], dtype=torch.float64)
    for dtype, tolerance in ((torch.cdouble, 1e-10), (torch.cfloat, 1e-6)):
        found = torch.fft.rfft(back(a.to(dtype)).double(), norm="forward")[:, : degree + 1].real
        assert_close(found.unbind(), expected.unbind(), tolerance)


def orders_of_degree(degree, theta):
    """Downward from P_ll = 1, and then scaled so that the squares over all orders sum to (2l + 1) / 4π."""
    values = [decimal.Decimal(0), decimal.Decimal(1)]
    cotangent = decimal.Decimal(math.cos(theta)) / decimal.Decimal(math.sin(theta))
    for m in range(degree, 0, -1):
        above, below = (decimal.Decimal((degree + n) * (degree - n + 1)).sqrt() for n in (m + 1, m))
        values.append((2 * m * cotangent * values[-1] - above * values[-2]) / below)
    size = (2 * sum(value**2 for value in values) - values[-1] ** 2).sqrt()
    return [float(value / size) * math.sqrt((2 * degree + 1) / (4 * math.pi)) for value in values[:0:-1]]


def divergence_and_vorticity(u, v, grid):
    """On the unit sphere."""
    there = ds.RealVectorSHT(grid)
    degree = torch.arange(there.lmax)[:, None]
    spheroidal, toroidal = (
        there(torch.stack([-v, u], dim=-1 - len(grid.shape))) * degree * (degree + 1)
    ).unbind(-3)
    back = ds.InverseRealSHT(grid)
    return back(-spheroidal), back(toroidal)


@pytest.mark.parametrize("name", ["equiangular", "south first", "octahedral"])
def test_a_solid_body_rotation_has_twice_its_rate_as_vorticity(name):
    grid, axis = GRIDS[name], torch.tensor([0.3, -0.5, 0.8], dtype=torch.float64)
    theta, phi = grid.coords.T.unflatten(1, grid.shape)
    up = torch.stack([theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()], dim=-1)
    u, v = ds.from_cartesian(*torch.linalg.cross(axis.expand_as(up), up).unbind(-1), grid)
    divergence, vorticity = divergence_and_vorticity(u, v, grid)
    assert_close(vorticity, 2 * up @ axis, 1e-13)
    assert divergence.abs().max() < 1e-13


def test_real_winds_come_back_and_have_the_vorticity_of_their_differences(real_data):
    wind, grid = torch.from_numpy(np.load(real_data("wind_64x128.npy"))), ds.Grid("legendre-gauss", 64, 128)
    u, v = wind.unbind(1)
    field = torch.stack([-v, u], dim=1)
    coefficients = ds.RealVectorSHT(grid)(field)
    assert_close(
        coefficients,
        import_torch_harmonics().RealVectorSHT(64, 128, grid="legendre-gauss")(field.double()),
        1e-6,
    )
    assert_close(ds.InverseRealVectorSHT(grid)(coefficients), field, 5e-3)

    divergence, vorticity = divergence_and_vorticity(u, v, grid)
    sine = grid.colatitudes.sin()[:, None]
    (southward,) = torch.gradient(u * sine, spacing=(grid.colatitudes,), dim=1)
    eastward = (v.roll(-1, 2) - v.roll(1, 2)) / (4 * math.pi / 128)
    assert_close(vorticity[:, 2:-2], ((eastward + southward) / sine)[:, 2:-2], 0.08)
    assert divergence.norm() < 0.15 * vorticity.norm()  # the upper air's flow is nearly all rotation


def test_a_large_mean_costs_no_more_than_its_own_rounding(device):
    there = ds.RealSHT(90, 180, grid="legendre-gauss")
    anomaly = 100 * torch.randn(1, 2, 90, 180, device=device)
    found, exact = there(anomaly + 50_000), there((anomaly + 50_000).double())
    assert (found - exact).abs().max() < 4 * torch.finfo(torch.float32).eps * exact.abs().max()


def test_a_bad_value_stays_in_its_own_field(device):
    there, back = ds.RealSHT(9, 16), ds.InverseRealSHT(9, 16)
    x = torch.randn(2, 9, 9, 16, device=device)
    x[1, 3, 4, 5] = math.nan
    spoiled = back(there(x)).isnan().flatten(2)
    assert spoiled[1, 3].all()
    assert spoiled.any(2).sum() == 1
