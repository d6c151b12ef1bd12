"""Every layer that takes a mask: shapes, derivatives, compilation and errors. Hidden values are NaN."""

import copy
import pickle

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import discosphere as ds
from support import (
    FINE,
    MASKED_LAYERS,
    assert_close,
    dropping_attention,
    holed,
    random_mask,
    randomized,
    step,
)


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
