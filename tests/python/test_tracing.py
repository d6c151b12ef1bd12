"""opcheck, torch.compile and torch.export."""

import pytest
import torch
import torch._inductor.cudagraph_trees

import discosphere as ds
from support import (
    FEW_SCATTERED,
    LAYERS,
    SCATTERED,
    Recorder,
    assert_close,
    conv,
    dropping_attention,
    field,
    randomized,
    run_python,
    step,
)

KERNELS = {
    "disco_conv",
    "attention",
    "project",
    "interpolate",
    "pool",
    "harmonics",
    "mix_degrees",
    "quadrature_weights",
}
BACKWARD_KERNELS = {"disco_conv_backward", "attention_backward", "project_backward", "correlate_degrees"}


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(randomized(make()) for make in LAYERS.values())
        self.levels = ds.AvgPool3dS2(2)

    def forward(self, x):
        outputs = [layer(x) for layer in self.layers] + [self.levels(x.unflatten(1, (2, 2)))]
        return torch.cat([output.flatten(1) for output in outputs], 1)


def test_every_kernel_passes_opcheck():
    model = Everything()
    with Recorder() as recorder:
        step(model, model, field())
    assert {operator.name().split("::")[1] for operator, _ in recorder.calls} == KERNELS | BACKWARD_KERNELS
    for operator, args in recorder.calls:
        # Attention's second derivatives cannot be traced, and torch.compile never asks for them.
        differentiable = not operator.name().endswith(("attention_backward", "project_backward"))
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor,
            lambda t, on=differentiable: t.detach().requires_grad_(
                on and t.dtype in (torch.float32, torch.complex64)
            ),
            args,
        )
        torch.library.opcheck(operator, leaves)


@pytest.mark.parametrize(
    "make",
    [
        conv,
        lambda **options: ds.DiscreteContinuousConvS2(
            SCATTERED, FEW_SCATTERED, 4, 6, (2, 2), "morlet", **options
        ),
    ],
    ids=["regular", "flat"],
)
def test_convolutions_with_contiguous_results_pass_opcheck(make):
    layer = make(memory_format=torch.contiguous_format)
    with Recorder() as recorder:
        step(layer, layer, field())
    assert [args[-1] for _, args in recorder.calls] == [True, True]
    for operator, args in recorder.calls:
        torch.library.opcheck(
            operator, torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        )


def test_attention_with_dropout_passes_opcheck():
    layer = dropping_attention()
    with Recorder() as recorder:
        layer(field())
    ((operator, args),) = [call for call in recorder.calls if call[0].name().endswith("with_dropout")]
    torch.library.opcheck(operator, (*(field.detach().requires_grad_() for field in args[:3]), *args[3:]))


def test_compiles_once_for_any_batch(device):
    model = Everything().to(device)
    compiled = torch.compile(model, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch in (2, 5):
            x = field(batch, device=device)
            torch._dynamo.mark_dynamic(x, 0)
            assert_close(step(compiled, model, x), step(model, model, x))


def test_compiled_steps_replay_as_cuda_graphs(device):
    if device == "cpu":
        pytest.skip("CUDA graphs need --device cuda")
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    model = Everything().to(device)
    # PyTorch makes no graph of a layer with a stored table, which is a tensor on the CPU.
    del model.layers[list(LAYERS).index("custom conv")]
    compiled = torch.compile(model, fullgraph=True, dynamic=False, mode="reduce-overhead")
    for _ in range(4):  # one to warm up, one to record, and two replays
        torch.compiler.cudagraph_mark_step_begin()
        x = field(device=device)
        found = [tensor.cpu() for tensor in step(compiled, model, x)]
        assert_close(found, step(model, model, x))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0
    manager = torch._inductor.cudagraph_trees.get_manager(x.device.index, create_if_none_exists=False)
    assert list(manager.get_roots())


def test_compiled_dropout_is_drawn_anew_and_matches_eager(device):
    layer, x = dropping_attention().to(device), field(device=device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    results = []
    for call in (layer, compiled):
        torch.manual_seed(1)
        results.append(step(call, layer, x))
    assert_close(*results)
    assert not torch.equal(compiled(x), compiled(x))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_a_new_process(tmp_path, strict, device):
    model = Everything().eval().to(device)
    program = torch.export.export(
        model,
        (field(device=device).detach(),),
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        strict=strict,
    )
    torch.export.save(program, tmp_path / "model.pt2")
    x = field(3, device=device).detach()
    torch.save(x, tmp_path / "x.pt")
    script = (
        "import torch, discosphere\n"
        "torch.save(torch.export.load('model.pt2').module()(torch.load('x.pt')), 'y.pt')"
    )
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_close(torch.load(tmp_path / "y.pt"), model(x))


def test_the_version_joins_the_users_tag_in_the_compilers_cache_key(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_COMPILE_CACHE_KEY_TAG", "mine")
    result = run_python(
        "-c", "import torch, discosphere; print(torch.compiler.config.cache_key_tag)", cwd=tmp_path
    )
    assert result.stdout.strip() == f"minediscosphere-{ds.__version__}", result.stderr


def test_a_stored_table_on_the_cpu_traces_beside_gpu_tensors():
    layer = LAYERS["custom conv"]()
    with torch._subclasses.FakeTensorMode() as mode:
        x, weight = torch.empty(2, 4, 9, 12, device="cuda"), torch.empty(6, 4, 3, device="cuda")
        settings = layer._spec, mode.from_tensor(layer._values), 1, "auto"
        output = torch.ops.discosphere.disco_conv(x, weight, None, *settings)
        grads = torch.ops.discosphere.disco_conv_backward(output, x, weight, *settings)
    assert [(t.device.type, t.shape) for t in (output, *grads)] == [
        ("cuda", shape) for shape in ((2, 6, 5, 6), x.shape, weight.shape)
    ]
