"""Masks and FillS2 against the dense oracle. Hidden values are NaN, unless a test says otherwise."""

import copy
import pickle
import re

import numpy as np
import points
import pytest
import torch
from matplotlib.image import imread
from test_flat_layers import GRIDS, TOLERANCES, WITH_RINGS
from torch.utils.flop_counter import FlopCounterMode

import discosphere as ds
from support import FINE, MASKED_LAYERS, ROOT, assert_close, dropping_attention, randomized, run_python, step

SOME_GRIDS = ["regular", "south first", "nested", "reduced", "scattered", "mesh", "box"]


def random_mask(channels, shape):
    """Three samples: the first has scattered holes, the second also lacks a half, and the third is empty."""
    mask = torch.rand(3, channels, *shape) < 0.7
    mask[1].flatten(1)[:, : mask[0, 0].numel() // 2] = False
    mask[2] = False
    return mask


def holed(channels, mask, dtype=torch.float64, fill=torch.nan):
    return torch.randn(3, channels, *mask.shape[2:], dtype=torch.float64).masked_fill(~mask, fill).to(dtype)


def expect_like_oracle(layer, oracle, inputs, mask, device, tolerance=None):
    """`oracle` takes the parameters, the flattened mask and the flattened inputs."""
    parameters = {name: p.detach().double().requires_grad_() for name, p in layer.named_parameters()}
    flat = [field.double().flatten(2).detach().requires_grad_() for field in inputs]
    fields = [field.to(device).detach().requires_grad_() for field in inputs]
    expected, found = (
        oracle(parameters, mask.flatten(2), *flat),
        layer.to(device)(*fields, mask=mask.to(device)),
    )
    assert found.dtype == inputs[0].dtype
    grad = torch.randn(found.shape).to(found)
    theirs = torch.autograd.grad(expected, [*flat, *parameters.values()], grad.cpu().double().flatten(2))
    ours = torch.autograd.grad(found, [*fields, *layer.parameters()], grad)
    tolerance, count = tolerance or TOLERANCES[found.dtype], len(inputs)
    assert_close([t.flatten(2) for t in (found, *ours[:count])], [expected, *theirs[:count]], tolerance)
    if parameters:
        assert_close(
            *(torch.cat([g.flatten() for g in grads[count:]]) for grads in (ours, theirs)), tolerance
        )
    assert not ours[count - 1].cpu().masked_select(~mask).any()


@pytest.mark.parametrize("name", SOME_GRIDS)
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(name, transposed, device):
    (grid, source), (out, target) = GRIDS[name], GRIDS["xy"]
    make = ds.DiscreteContinuousConvTransposeS2 if transposed else ds.DiscreteContinuousConvS2
    psi = points.disco_matrix(source, target, "zernike", (2,), 0.7, transposed=transposed)
    for channels, dtype in ((1, torch.float64), (4, torch.float32), (4, torch.bfloat16)):
        layer = randomized(make(grid, out, 4, 6, 2, "zernike", groups=2, theta_cutoff=0.7)).to(dtype)
        mask = random_mask(channels, grid.shape)
        oracle = lambda p, m, x: points.disco(psi, p, points.hidden(x, m), 2)  # noqa: E731
        expect_like_oracle(layer, oracle, [holed(4, mask, dtype)], mask, device)


def attention(grid, out, heads, cutoff):
    if cutoff is None:
        return randomized(ds.AttentionS2(grid, out, 4, heads))
    return randomized(ds.NeighborhoodAttentionS2(grid, out, 4, heads, theta_cutoff=cutoff))


@pytest.mark.parametrize("name", SOME_GRIDS)
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("cutoff", [0.7, None])
def test_attention(name, heads, cutoff, device):
    (grid, source), (out, target) = GRIDS[name], GRIDS["gaussian"]
    mask = random_mask(1, grid.shape)

    def on_itself(p, m, x):
        return points.attention(source, source, p, points.hidden(x, m), x, x, heads, cutoff, m)

    def across(p, m, *fields):
        return points.attention(source, target, p, *fields, heads, cutoff, m)

    for dtype in (torch.float64, torch.float32):
        key, value = holed(4, mask, dtype), holed(4, mask, dtype)
        expect_like_oracle(attention(grid, grid, heads, cutoff).to(dtype), on_itself, [key], mask, device)
        query = torch.randn(3, 4, *out.shape, dtype=dtype)
        expect_like_oracle(
            attention(grid, out, heads, cutoff).to(dtype), across, [query, key, value], mask, device
        )


@pytest.mark.parametrize("heads", [1, 2])
def test_attention_with_wide_heads(heads, device):
    (grid, source), (out, target) = GRIDS["regular"], GRIDS["gaussian"]
    layer, mask = (
        ds.NeighborhoodAttentionS2(grid, out, 64, heads, theta_cutoff=0.7),
        random_mask(1, grid.shape),
    )
    fields = [torch.randn(3, 64, *out.shape), *(holed(64, mask, torch.float32) for _ in range(2))]
    oracle = lambda p, m, *fields: points.attention(source, target, p, *fields, heads, 0.7, m)  # noqa: E731
    expect_like_oracle(layer, oracle, fields, mask, device)


@pytest.mark.parametrize("cutoff", [0.7, None])
def test_attention_on_temperatures_is_as_accurate_as_without_holes(cutoff):
    """One head merges its projections unless the input has a mean, which zeros over land must not hide."""
    grid, source = GRIDS["regular"]
    layer, x = attention(grid, grid, 1, cutoff), 280 + torch.randn(1, 4, *grid.shape)
    for name in "qkv":
        getattr(layer, f"{name}_bias").data = -280 * getattr(layer, f"{name}_weights").detach().sum((1, 2, 3))
    parameters = {name: p.double() for name, p in layer.named_parameters()}
    query = torch.randn_like(x) + 280

    def error(mask):
        flat = [field.double().flatten(2) for field in (query, x, x)]
        expected = points.attention(source, source, parameters, *flat, 1, cutoff, mask.flatten(2))
        key = x.masked_fill(~mask, torch.nan)
        return (layer(query, key, key, mask).flatten(2) - expected).norm() / expected.norm()

    mask = torch.rand(1, 1, *grid.shape) < 0.6
    assert error(mask) < 2 * error(torch.ones_like(mask))


@pytest.mark.parametrize("name", WITH_RINGS)
@pytest.mark.parametrize("other", ["regular", "scattered"])
def test_resampling(name, other, device):
    (grid, source), (out, target) = GRIDS[name], GRIDS[other]
    matrix = points.resample_matrix(source, target)
    matrix[matrix < 1e-11] = 0  # a point on a ring or a meridian takes nothing from the next
    for channels, dtype in ((1, torch.float64), (3, torch.float32), (3, torch.float16)):
        mask = random_mask(channels, grid.shape)
        oracle = lambda _, m, x: points.masked_mean(matrix, x, m)  # noqa: E731
        expect_like_oracle(ds.ResampleS2(grid, out), oracle, [holed(3, mask, dtype)], mask, device)


@pytest.mark.parametrize("other", ["regular", "xy"])
def test_resampled_angles_go_the_shorter_way_between_valid_points(other):
    (grid, source), (out, target) = GRIDS["gaussian"], GRIDS[other]
    layer, mask = ds.ResampleS2(grid, out, "bilinear-spherical"), random_mask(2, grid.shape)
    matrix = points.resample_matrix(source, target)
    matrix[matrix < 1e-11] = 0
    small = 0.3 * holed(2, mask).tanh()
    has_valid = mask.double().flatten(2) @ matrix.T > 0
    for centre in (0, 1.5, np.pi, -2):
        expected = points.masked_mean(matrix, (small + centre).flatten(2), mask.flatten(2))
        for start in (0, -np.pi):
            found = layer((small + centre - start) % (2 * np.pi) + start, mask).flatten(2)
            assert ((found - expected + np.pi) % (2 * np.pi) - np.pi).abs().max() < 1e-12
            assert not found[~has_valid].any()
    angles = 3 * torch.randn(3, 2, *grid.shape)
    assert torch.equal(layer(angles, torch.tensor(True)), layer(angles))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (ds.AvgPool1dS2(3, 2, 1), (10,)),
        (ds.AvgPool2dS2(3, 2, 1), FINE),
        (ds.AvgPool3dS2(2, grid="legendre-gauss"), (4, 4, 6)),
        (ds.AvgPool2dS2(2, grid=ds.Grid.healpix(4)), (192,)),
    ],
)
def test_pooling(layer, shape, device):
    count = int(np.prod(shape))
    matrix = layer(torch.eye(count, dtype=torch.float64).view(count, 1, *shape)).flatten(1).T
    for channels in (1, 2):
        mask = random_mask(channels, shape)
        expect_like_oracle(
            layer, lambda _, m, x: points.masked_mean(matrix, x, m), [holed(2, mask)], mask, device
        )


@pytest.mark.parametrize("name", SOME_GRIDS)
def test_filling(name, device):
    grid, source = GRIDS[name]
    for channels, dtype in ((1, torch.float64), (3, torch.float32), (1, torch.bfloat16)):
        mask = random_mask(channels, grid.shape)
        layer, x = ds.FillS2(grid, 0.5), holed(3, mask, dtype)
        expect_like_oracle(layer, lambda _, m, x: points.fill(source, 0.5, x, m), [x], mask, device)
        assert torch.equal(layer(x, mask).masked_select(mask), x.masked_select(mask))


def test_a_derivative_filter_sees_no_coast_after_filling():
    grid = ds.Grid("equiangular", 46, 90)
    ocean = (grid.coords[:, 1] > 2).view(grid.shape)
    x = torch.full((1, 1, *grid.shape), 280.0).masked_fill(~ocean, torch.nan)
    slope = ds.DiscreteContinuousConvS2(
        grid, grid, 1, 1, 2, "zernike", "modal", bias=False, theta_cutoff=0.15
    )
    slope.weight.data = torch.tensor([[[0.0, 1, 1]]])
    assert slope(x, ocean)[..., ocean].abs().max() > 100
    assert slope(ds.FillS2(grid, 0.15)(x, ocean))[..., ocean].abs().max() < 1e-3


@pytest.fixture(params=MASKED_LAYERS)
def layer(request):
    return randomized(MASKED_LAYERS[request.param]())


def field_and_mask(dtype=torch.float32, device="cpu"):
    mask = random_mask(1, FINE)
    return holed(4, mask, dtype).to(device).requires_grad_(), mask.to(device)


def test_what_is_hidden_changes_no_bit(layer):
    x, mask = field_and_mask()
    expected = step(lambda x: layer(x, mask=mask), layer, x)
    assert all(result.isfinite().all() for result in expected)
    for fill in (0, 9.97e36, -torch.inf):
        found = step(
            lambda x: layer(x, mask=mask), layer, x.detach().masked_fill(~mask, fill).requires_grad_()
        )
        assert all(map(torch.equal, found, expected))


def test_a_gradient_that_somebody_else_holds_is_left_alone():
    x, mask = field_and_mask()
    output, held = torch.ops.discosphere.hide(x, mask), [torch.ones_like(x)]
    torch.autograd.grad(output, x, held[0], retain_graph=True)
    for keep in (lambda grad: grad, torch.Tensor.detach, torch.Tensor.numpy):
        with output.register_hook(lambda grad, keep=keep: held.append(keep(grad))):
            assert torch.equal(
                torch.autograd.grad((output * 1).sum(), x, retain_graph=True)[0], mask.expand_as(x).float()
            )
    assert [bool((grad == 1).all()) for grad in held] == [True] * 4


def test_a_mask_may_hide_nothing_or_everything(layer):
    x = torch.randn(2, 4, *FINE, requires_grad=True)
    plain = (lambda x: x) if isinstance(layer, ds.FillS2) else layer
    assert_close(step(lambda x: layer(x, mask=torch.tensor(True)), layer, x), step(plain, layer, x))
    output, grads = step(lambda x: layer(x * torch.nan, mask=torch.tensor(False)), layer, x)
    assert output.isfinite().all()
    assert grads[x.numel() :].isfinite().all()
    assert layer(x[:0], mask=torch.ones(FINE, dtype=torch.bool)).shape == (0, *output.shape[1:])


def test_every_shape_that_broadcasts_and_every_layout_agree(layer):
    x = torch.randn(3, 4, *FINE)
    for shape in (FINE, FINE[1:], (FINE[0], 1), (1, *FINE), (3, 1, 1, 1), (3, 1, *FINE)):
        mask = torch.rand(shape) < 0.7
        whole = mask.expand(3, 1, *FINE).clone()
        for field in (x.clone(), x.to(memory_format=torch.channels_last), x.mT.contiguous().mT):
            output = layer(field.requires_grad_(), mask=mask)
            assert_close(output, layer(x, mask=whole))
            assert output.is_contiguous(memory_format=torch.channels_last)
            assert torch.autograd.grad(output.sum(), field)[0].stride() == field.stride()


def test_resampling_takes_a_mask_for_any_leading_axes():
    layer, x = MASKED_LAYERS["resample"](), torch.randn(2, 3, 4, *FINE)
    mask = torch.rand(3, 1, *FINE) < 0.7
    assert_close(layer(x, mask), torch.stack([layer(part, mask) for part in x]))
    assert_close(layer(x[0, 0, 0], mask[0, 0]), layer(x, mask)[0, 0, 0])


def test_derivatives_of_every_kind(layer, device):
    layer.to(device, torch.float64)
    x, mask = field_and_mask(torch.float64, device)
    names, values = zip(("", x), *layer.named_parameters(), strict=True)

    def call(x, *parameters):
        return torch.func.functional_call(
            layer, dict(zip(names[1:], parameters, strict=True)), x, {"mask": mask}
        )

    options = {"fast_mode": True, "nondet_tol": 1e-10}
    assert torch.autograd.gradcheck(call, values, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(call, values, check_fwd_over_rev=True, **options)


def test_a_gradient_that_is_zero_and_has_no_memory(layer):
    """The derivative of a sign gives one, and so does the second derivative of an L1 loss."""
    x, mask = field_and_mask()
    assert not torch.autograd.grad(layer(x, mask=mask).sgn().sum(), x)[0].any()


def test_an_error_shows_the_shape_of_the_input_and_not_of_its_mask(layer):
    with pytest.raises(RuntimeError, match=r"has shape \[2, 3, 4, 9, 11\]"):
        layer(torch.ones(2, 3, 4, 9, 11), mask=torch.tensor(True))


def test_vmap_maps_the_field_or_the_mask_or_both(layer, device):
    layer.to(device, torch.float64)
    fields = torch.randn(2, 3, 4, *FINE, dtype=torch.float64, device=device)
    masks = (torch.rand(2, *FINE) < 0.5).to(device)

    def derivatives(x, mask):
        gradient = torch.func.grad(lambda x: layer(x, mask=mask).sin().sum())
        return *torch.func.jvp(lambda x: layer(x, mask=mask), (x,), (x.cos(),)), *torch.func.jvp(
            gradient, (x,), (x.cos(),)
        )

    for axes in ((0, 0), (0, None), (None, 0)):
        given = [stack if axis == 0 else stack[0] for stack, axis in zip((fields, masks), axes, strict=True)]
        each = [derivatives(fields[n * (axes[0] == 0)], masks[n * (axes[1] == 0)]) for n in range(2)]
        assert_close(
            torch.vmap(derivatives, axes)(*given), [torch.stack(r) for r in zip(*each, strict=True)], 1e-10
        )


def test_autocast(layer, device):
    x, mask = field_and_mask(device=device)
    expected = step(lambda x: layer(x, mask=mask), layer.to(device), x)
    with torch.autocast(device, torch.bfloat16):
        found = step(lambda x: layer(x, mask=mask), layer, x)
    assert_close(found, expected, 0.05 if list(layer.parameters()) else 0)


def test_dropout_draws_the_same_with_a_mask_and_keeps_hidden_keys_out(device):
    layer = randomized(dropping_attention()).to(device)
    x, mask = field_and_mask(device=device)

    def seeded(x, mask):
        torch.manual_seed(1)
        return step(lambda x: layer(x, mask=mask), layer, x.detach().requires_grad_())

    clean = x.nan_to_num()
    assert_close(seeded(clean, torch.ones_like(mask)), seeded(clean, None))
    lone = torch.zeros_like(mask)
    lone[..., 4, 5] = True
    # Each head keeps the one key or drops it, so a sample has at most four different outputs.
    assert len(seeded(clean, lone)[0][0].flatten(1).T.round(decimals=3).unique(dim=0)) == 4
    assert all(result.isfinite().all() for result in seeded(x, mask))


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(randomized(make()) for make in MASKED_LAYERS.values())

    def forward(self, x, mask):
        return torch.cat([layer(x, mask=mask).flatten(1) for layer in self.layers], 1)


def test_compile_takes_a_new_mask_without_compiling_again(device):
    model = Everything().to(device)
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    for stance in ("default", "fail_on_recompile"):
        x, mask = field_and_mask(device=device)
        with torch.compiler.set_stance(stance):
            found = step(lambda x, mask=mask: compiled(x, mask), model, x)
        assert_close(found, step(lambda x, mask=mask: model(x, mask), model, x))


def test_an_exported_program_takes_any_mask_and_batch(tmp_path, device):
    model, batch = Everything().to(device), torch.export.Dim("batch")
    program = torch.export.export(
        model, field_and_mask(device=device), dynamic_shapes=({0: batch}, {0: batch})
    )
    torch.export.save(program.run_decompositions(), tmp_path / "masked.pt2")
    x, mask = (tensor[:2] for tensor in field_and_mask(device=device))
    assert_close(torch.export.load(tmp_path / "masked.pt2").module()(x, mask), model(x, mask))


def test_fx_traces_a_lone_convolution_whose_mask_may_be_absent():
    layer, (x, mask) = MASKED_LAYERS["conv"](), field_and_mask()
    traced = torch.fx.symbolic_trace(layer)
    assert torch.equal(traced(x, mask), layer(x, mask))
    assert torch.equal(traced(x.nan_to_num()), layer(x, mask))


def test_a_masked_attention_counts_as_many_operations():
    layer, (x, mask) = MASKED_LAYERS["neighborhood attention"](), field_and_mask()
    counts = []
    for given in (None, mask):
        with FlopCounterMode(display=False) as counter:
            layer(x, mask=given).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_bad_masks_are_refused(layer):
    x, good = torch.randn(2, 4, *FINE), torch.ones(FINE, dtype=torch.bool)
    for mask, error, message in (
        (good.float(), RuntimeError, "mask has type Float; expected bool"),
        (good.byte(), RuntimeError, "mask has type Byte; expected bool"),
        (good.T, RuntimeError, r"mask has shape \[12, 9\]; expected one that broadcasts.*\[2, 4, 9, 12\]"),
        (good.expand(3, 1, *FINE), RuntimeError, r"mask has shape \[3, 1, 9, 12\]"),
        (good[None, None, None], RuntimeError, r"mask has shape \[1, 1, 1, 9, 12\]"),
        (good.to("meta"), RuntimeError, "mask is on meta and .* on cpu"),
        (good.numpy(), TypeError, "mask is a ndarray; expected a boolean tensor"),
    ):
        with pytest.raises(error, match=message):
            layer(x, mask=mask)
    if "Attention" in type(layer).__name__:
        with pytest.raises(RuntimeError, match="4 channels; attention hides whole points"):
            layer(x, mask=good.expand(4, *FINE))


def test_a_fill_is_copied_saved_and_checked(tmp_path):
    (x, mask), grid = field_and_mask(), ds.Grid("equiangular", *FINE)
    for layer in (MASKED_LAYERS["flat fill"](), ds.FillS2(grid, 0.6)):
        for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            assert torch.equal(twin(x, mask), layer(x, mask))
    assert repr(layer) == "FillS2(Grid('equiangular', 9, 12), theta_cutoff=0.6)"
    assert ds.migrate(layer, "torch-harmonics-0.8.0") == []
    ds.save(layer, tmp_path / "fill.safetensors")
    ds.load(ds.FillS2(grid, 0.6), tmp_path / "fill.safetensors")
    with pytest.raises(ValueError, match="theta_cutoff is 0.6 in the file and 0.9 in the model"):
        ds.load(ds.FillS2(grid, 0.9), tmp_path / "fill.safetensors")
    with pytest.raises(ValueError, match="theta_cutoff is -1"):
        ds.FillS2(grid, -1)
    with pytest.raises(TypeError, match="expected a Grid"):
        ds.FillS2("equiangular", 0.6)
    with pytest.raises(TypeError, match="mask is None"):
        layer(x, None)


def test_in_the_example_filling_lowers_the_error_along_the_coasts(tmp_path):
    result = run_python(ROOT / "examples" / "ocean.py", "--steps", "300", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    with_zeros, filled = map(float, re.findall(r"error (\S+) along", result.stdout))
    assert filled < 0.7 * with_zeros
    assert imread(tmp_path / "ocean.png").std() > 0.05
