"""The harmonic layers as PyTorch modules: derivatives, compilation, layouts, types and errors."""

import pytest
import torch
from harmonic_cases import GRIDS, TRANSFORMS, input_of

import discosphere as ds
from support import OLD, SCATTERED, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Default SHT truncation")


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_derivative_and_transform(name, device):
    layer = getattr(ds, name)(ds.Grid.healpix(1), 3)
    x = input_of(layer, 1, 2, device=device).requires_grad_()

    def curved(x):
        return layer(x).square()

    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(
        curved, x, check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert torch.autograd.gradgradcheck(curved, x, check_fwd_over_rev=True, **checks)
    stack = input_of(layer, 4, 3, device=device)
    assert_close(torch.vmap(torch.vmap(layer), 1)(stack), layer(stack).transpose(0, 1), 1e-14)
    assert_close(torch.func.jvp(layer, (stack,), (stack.flip(0),))[1], layer(stack).flip(0), 1e-14)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_compiles_and_exports_with_any_batch(name, device):
    torch.compiler.reset()
    layer = getattr(ds, name)(GRIDS["nested"])
    x = input_of(layer, 2, 3, device=device)
    program = torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    x = input_of(layer, 5, 3, device=device).requires_grad_()
    expected = layer(x)
    for traced in (
        program.run_decompositions().module(),
        torch.compile(layer, fullgraph=True, backend="aot_eager"),
    ):
        assert_close(traced(x), expected, 1e-14)
        assert_close(*(torch.autograd.grad(call(x), x, expected.detach()) for call in (traced, layer)), 1e-14)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_any_strides_in_and_the_asked_layout_out(name, device):
    def make(memory_format):
        return getattr(ds, name)(6, 12, grid="lobatto", memory_format=memory_format)

    def last(tensor):
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)

    preserving = make(torch.preserve_format)
    x = input_of(preserving, 2, 9, device=device)
    expected = preserving(x)
    assert expected.is_contiguous()
    for strided in (
        x,
        last(x),
        x.mT.contiguous().mT,
        last(torch.cat([x, x], 1))[:, 9:],
        x.conj().clone().conj(),
    ):
        leaf = strided.detach().requires_grad_()
        for memory_format, layout in (
            (torch.channels_last, last),
            (torch.contiguous_format, torch.Tensor.contiguous),
        ):
            found = make(memory_format)(leaf)
            assert found.stride() == layout(expected).stride()
            assert_close(found, expected, 1e-14)
    leaf = last(x).requires_grad_()
    assert preserving(leaf).stride() == last(expected).stride()
    assert torch.autograd.grad(preserving(leaf), leaf, expected)[0].stride() == leaf.stride()
    for other in (x[0, 0], x[0], x[None], x[:0], x[:, :0]):
        assert make(torch.channels_last)(other).is_contiguous()


def test_the_convolution_makes_no_channels_first_tensor():
    class Layouts(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if (
                isinstance(result, torch.Tensor)
                and result.shape in ((2, 8, 9, 16), (2, 8, 5, 5))
                and all(result.stride())
            ):
                strides.append(result.stride(1))
            return result

    strides, layer = [], ds.SpectralConvS2((9, 16), (9, 16), 8, 8, bias=True)
    x, grad = (torch.randn(2, 9, 16, 8).permute(0, 3, 1, 2) for _ in range(2))
    with Layouts():
        torch.autograd.grad(layer(x.requires_grad_()), x, grad)
    assert len(strides) >= 6
    assert max(strides) <= 2  # the real part of a complex tensor has twice its strides


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_sums_in_float32(dtype, device):
    there, back, layer = (
        ds.RealSHT(9, 14),
        ds.InverseRealSHT(9, 14),
        ds.SpectralConvS2((9, 14), (9, 14), 3, 3, bias=True).to(device),
    )
    x = torch.randn(2, 3, 9, 14, device=device).to(dtype).requires_grad_()
    with torch.autocast(device, dtype):
        found, convolved = back(there(x)), layer(x)
        (grad,) = torch.autograd.grad(found.square().sum() + convolved.sum(), x)
    assert (found.dtype, convolved.dtype, grad.dtype) == (torch.float32, dtype, dtype)
    assert_close(found, back(there(x.double())), 1e-6)
    assert_close(convolved, layer(x.double()), torch.finfo(dtype).eps)


def test_casting_the_convolution_keeps_its_imaginary_parts():
    layer = ds.SpectralConvS2((9, 14), (9, 14), 3, 3)
    weight = layer.weight.detach().clone()
    for dtype in (torch.float64, torch.bfloat16):
        torch.testing.assert_close(layer.to(dtype).double().weight, weight, rtol=0, atol=0)


def test_results_do_not_depend_on_the_number_of_threads():
    layer, x, before = ds.RealSHT(GRIDS["octahedral"]), torch.randn(2, 9, 280), torch.get_num_threads()
    expected = layer(x)
    try:
        torch.set_num_threads(1 if before > 1 else 3)
        assert torch.equal(layer(x), expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ds.RealSHT(9, 16, norm="Ortho"), 'unknown norm "Ortho"; expected one of "ortho"'),
        (lambda: ds.RealSHT(9, 16, 2.5), "lmax is 2.5; expected an integer"),
        (lambda: ds.RealSHT((12, 24)), r"nlat is \(12, 24\); .* RealSHT\(nlat, nlon, .* RealSHT\(grid, "),
        (lambda: ds.InverseRealSHT([12, 24], 5), r"nlat is \[12, 24\]; .* InverseRealSHT\(nlat, nlon, "),
        (lambda: ds.RealSHT("lobatto", 12, 24), r"nlat is 'lobatto'; .* RealSHT\(nlat, nlon, "),
        (lambda: ds.RealSHT(12), r"missing .* 'nlon'. Call RealSHT\(nlat, nlon, "),
        (
            lambda: ds.SpectralConvS2(4, 6, (9, 16), (9, 16)),
            r"in_channels is \(9, 16\); .* SpectralConvS2\(in_shape, out_shape, in_channels, out_channels, ",
        ),
        (
            lambda: ds.SpectralConvS2(4, 6, GRIDS["healpix"], GRIDS["healpix"]),
            r"in_channels is Grid.* SpectralConvS2\(grid_in, grid_out, in_channels, out_channels, ",
        ),
        (
            lambda: ds.SpectralConvS2(4, 6, in_shape=(9, 16), out_shape=(9, 16)),
            r"multiple values for argument 'in_shape'. Call SpectralConvS2\(in_shape, out_shape, ",
        ),
        (lambda: ds.RealSHT(9, 16, mmax=-2), "mmax is -2; expected a positive number"),
        (lambda: ds.RealSHT(9, 16, 4000, 4000), "lmax is 4000; expected from 1 to 3500"),
        (lambda: ds.RealSHT(9, 16, grid="healpix"), 'unknown grid "healpix"'),
        (lambda: ds.RealSHT(9, 16, grid=GRIDS["healpix"]), r"grid is Grid\(healpix.* expected \(192,\)"),
        (lambda: ds.RealSHT(SCATTERED), "needs rings that circle the globe"),
        (lambda: ds.RealSHT(GRIDS["octahedral"], 12), "lmax is 12, and the 10 rings .* at most 11"),
        (lambda: ds.RealVectorSHT(9, 16, norm="schmidt", convention=OLD), "another formula"),
        (lambda: ds.RealSHT(9, 16)(torch.ones(9, 16, dtype=torch.cfloat)), "expected a real field"),
        (lambda: ds.RealSHT(9, 16)(torch.ones(16, 9)), r"shape \[16, 9\]; expected \(..., 9, 16\)"),
        (lambda: ds.RealSHT(9, 16)(torch.ones(16)), r"shape \[16\]; expected \(..., 9, 16\)"),
        (lambda: ds.InverseRealSHT(9, 16)(torch.ones(5, 5)), "expected dense, complex coefficients"),
        (lambda: ds.InverseRealSHT(9, 16)(torch.ones(9, 9).cfloat()), r"\(..., 5, 5\): lmax and mmax"),
        (lambda: ds.RealVectorSHT(9, 16)(torch.ones(9, 16)), r"\(..., 2, 9, 16\): two components"),
        (lambda: ds.QuadratureS2((9, 16))(torch.ones(9, 15)), r"expected \(..., 9, 16\)"),
        (
            lambda: ds.SpectralConvS2((9, 16), (9, 16), 4, 6, 4),
            "out_channels is 6; .* multiple of num_groups",
        ),
        (lambda: ds.SpectralConvS2((9, 16), (9, 16), 4, 6, lmax=11), "lmax is 11, and the 9 rings"),
        (lambda: ds.SpectralConvS2((9, 16), (9, 16), 4, 6, 0), "num_groups is 0"),
        (
            lambda: ds.SpectralConvS2((9, 16), (9, 16), 4, 6)(torch.ones(1, 3, 9, 16)),
            "3 channels .* expected 4",
        ),
        (lambda: ds.SpectralConvS2((9, 16), (9, 16), 4, 6)(torch.ones(4, 9, 16)), "batch and channels"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()
