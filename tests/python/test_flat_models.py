"""A model on grids of one dimension, under all that users do to models."""

import gc
import json
import pickle

import pytest
import torch
from safetensors import safe_open
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import discosphere as ds
from support import assert_close, bumps, conv, randomized, run_python, scattered, step

G = ds.Grid
NESTED = G.healpix(4, "nested")


def stations_with_gaps():
    grid = scattered((70,), 5)
    return G.from_points(*grid.coords.T, grid.areas * (torch.arange(70, device="cpu") % 9 != 0))


def network(grid=NESTED, stations=None, cutoff=0.7, **options):
    stations = stations or stations_with_gaps()
    pool = ds.AvgPool2dS2(2, grid=grid, **options)
    coarse, reduced = pool.pooled_grid(grid), G.octahedral(3)
    return torch.nn.Sequential(
        ds.DiscreteContinuousConvS2(grid, grid, 3, 4, (3, 4), **options),
        torch.nn.InstanceNorm1d(4, affine=True),
        pool,
        ds.AttentionS2(coarse, coarse, 4, 2, **options),
        ds.DiscreteContinuousConvTransposeS2(
            coarse, reduced, 4, 4, None, ds.FilterBasis.custom(3, bumps), **options
        ),
        torch.nn.Tanh(),
        ds.ResampleS2(reduced, stations, **options),
        ds.NeighborhoodAttentionS2(stations, stations, 4, theta_cutoff=cutoff, **options),
        ds.DiscreteContinuousConvS2(stations, scattered((30,), 6), 4, 2, (2, 2), "morlet", **options),
    )


def points_last(batch=2, dtype=torch.float32):
    return torch.randn(batch, NESTED.npoints, 3, dtype=dtype).mT.requires_grad_()


def test_channels_are_last_in_memory_and_cost_no_copy():
    layer, x = network()[0], points_last()
    with torch.profiler.profile() as profile, torch.no_grad():
        y = layer(x)
    assert not [event for event in profile.events() if "copy" in event.name]
    assert y.mT.is_contiguous()
    with pytest.raises(
        RuntimeError, match=r"input has shape \[2, 192, 3\]; expected \(batch, channels, 192\).* mT"
    ):
        layer(x.mT)
    with pytest.raises(RuntimeError, match=r"expected \(batch, channels, 192\)$"):
        layer(x[..., 1:])


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize(
    "memory_format", [torch.channels_last, torch.contiguous_format, torch.preserve_format]
)
def test_outputs_and_gradients_have_the_promised_layout(memory_format, contiguous):
    x = points_last()
    for layer in network(memory_format=memory_format):
        x = (x.contiguous() if contiguous else x.mT.contiguous().mT).detach().requires_grad_()
        y = layer(x)
        if type(layer).__name__.endswith("S2"):
            planes = (
                contiguous
                if memory_format == torch.preserve_format
                else memory_format == torch.contiguous_format
            )
            assert (y if planes else y.mT).is_contiguous(), layer
            assert torch.autograd.grad(y, x, torch.randn_like(y))[0].stride() == x.stride(), layer
        x = y


def test_derivatives_agree_with_differences():
    model = randomized(network()).double()
    options = {"fast_mode": True, "check_batched_grad": False}
    assert torch.autograd.gradcheck(model, points_last(1, torch.float64), check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(
        model, points_last(1, torch.float64), check_fwd_over_rev=True, **options
    )


def test_vmap_over_inputs_and_over_weights():
    models = [randomized(network()).double() for _ in range(3)]
    xs = torch.randn(3, 2, 3, NESTED.npoints, dtype=torch.float64)
    loss = lambda state, x: torch.func.functional_call(models[0], state, x).square().sum()  # noqa: E731
    states = torch.func.stack_module_state(models)[0]
    found = torch.vmap(torch.func.grad(loss))(states, xs)
    for i, (model, x) in enumerate(zip(models, xs, strict=True)):
        expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
        assert_close(
            *(torch.cat([g.flatten() for g in gs]) for gs in ([g[i] for g in found.values()], expected)), 1e-9
        )
    assert_close(torch.vmap(models[0])(xs), torch.stack([models[0](x) for x in xs]), 1e-12)


def test_autocast_an_empty_batch_the_meta_device_and_flop_counts():
    model, x = network(), points_last()
    with torch.autocast("cpu"):
        narrow = model(x)
    assert narrow.dtype == torch.bfloat16
    assert_close(narrow, model(x), 0.1)
    assert model[2:](torch.randn(0, 4, NESTED.npoints)).shape == (0, 2, 30)
    with FlopCounterMode(display=False) as counter:
        model[2](x)
    assert counter.get_total_flops() == 2 * x.numel()
    with torch.device("meta"):
        assert network()(torch.randn(5, 3, NESTED.npoints)).shape == (5, 2, 30)


def test_symbolic_tracing_and_building_on_fake_tensors():
    layer, x = network()[0], points_last()
    assert_close(torch.fx.symbolic_trace(layer)(x), layer(x))
    with FakeTensorMode():
        stations, box = G.from_points([1, 2, 2.1], [0, 1, 1]), G.from_latlon([10, 20], [30, 40])
        assert ds.AttentionS2(stations, stations, 2, 1)(torch.randn(1, 2, 3)).shape == (1, 2, 3)
        assert ds.ResampleS2(G.reduced_gaussian([4, 4]), box)(torch.randn(8)).shape == (2, 2)


def test_compile():
    model, x = randomized(network()), points_last()
    assert_close(step(torch.compile(model, fullgraph=True), model, x), step(model, model, x), 1e-4)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_brings_its_points_to_another_process(tmp_path, strict):
    model, x = randomized(network()).eval(), points_last(3).detach()
    program = torch.export.export(
        model, (x[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}], strict=strict
    )
    assert max(len(text) for node in program.graph.nodes for text in node.args if isinstance(text, str)) < 500
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((x, model(x)), tmp_path / "case.pt")
    script = """
import torch, discosphere
x, y = torch.load("case.pt")
program = torch.export.load("model.pt2")
for each in (program.run_decompositions(), program):
    discosphere.clear_cache()
    torch.testing.assert_close(each.module()(x), y)
"""
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_spec_without_its_points_is_refused():
    layer = ds.ResampleS2(NESTED, scattered((11,), 99))
    spec, numbers = layer._spec, layer._out_points.clone()
    del layer
    gc.collect()
    ds.clear_cache()
    with pytest.raises(RuntimeError, match="its points are not at hand"):
        torch.ops.discosphere.resample(points_last(), spec)
    with pytest.raises(RuntimeError, match="is not the list that the spec names"):
        torch.ops.discosphere.load_points(numbers / 2, spec, "out")


def test_a_pickle_opens_in_another_process(tmp_path):
    model, x = randomized(network()), points_last()
    del model[4:6]  # its basis is a function of the tests
    model[4] = ds.ResampleS2(G.healpix(2, "nested"), model[4].grid_out)
    (tmp_path / "model.pickle").write_bytes(pickle.dumps((model, x, model(x).detach())))
    script = """
import pickle, torch
model, x, y = pickle.load(open("model.pickle", "rb"))
torch.testing.assert_close(model(x), y)
"""
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def versions_in(path):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    records = [json.loads(text) for key, text in metadata.items() if key.startswith("discosphere.layer.")]
    return metadata["discosphere.version"], {
        (record["version"], record["spec"]["version"]) for record in records
    }


def test_only_new_grids_make_a_file_version_2(tmp_path):
    path = tmp_path / "model.safetensors"
    plain = G.from_latlon(torch.linspace(90, -90, 9), torch.arange(0, 360, 30))
    ds.save(torch.nn.ModuleList([conv(), ds.NeighborhoodAttentionS2(plain, plain, 4)]), path)
    assert versions_in(path) == ("1", {(1, 1)})
    for grid in (NESTED, G.from_latlon([-90, 0, 90], [0, 180]), G.from_latlon([20, 0], [0, 180])):
        ds.save(torch.nn.ModuleList([conv(), ds.ResampleS2(plain, grid)]), path)
        assert versions_in(path) == ("2", {(1, 1), (2, 2)})


def moved(grid, by, area=1.0):
    coords, areas = grid.coords, grid.areas
    coords[17, 1] += by
    areas[17] *= area
    return G.from_points(*coords.T, areas)


def test_a_saved_model_loads_only_where_it_computes_the_same(tmp_path):
    path, stations, x = tmp_path / "model.safetensors", stations_with_gaps(), points_last()
    model = randomized(network())
    ds.save(model, path)
    rounded = network(stations=moved(stations, 1e-13))
    ds.load(rounded, path)
    assert_close(rounded(x), model(x))
    for other, option in [
        (network(G.healpix(4, "xy")), "grid_in"),
        (network(G.healpix(8, "nested")), "in_shape"),
        (network(stations=moved(stations, 1e-3)), "grid_out"),
        (network(stations=moved(stations, 0, 1.01)), "grid_in"),
        (network(cutoff=0.71), "theta_cutoff"),
    ]:
        with pytest.raises(ValueError, match=f"would not compute what was saved: .*{option}"):
            ds.load(other, path)
        with pytest.raises(ValueError, match=option):
            ds.LayerRecord(other).load_state_dict(ds.LayerRecord(model).state_dict())


def test_a_change_between_the_points_that_a_fingerprint_samples_is_refused():
    lengths, fine = G.octahedral(160).points_per_ring, G.healpix(128)
    swapped = [*lengths[:-2], lengths[-1], lengths[-2]]
    for make in (
        lambda grid: ds.DiscreteContinuousConvS2(grid, fine, 1, 1, 3, theta_cutoff=0.012),
        lambda grid: ds.NeighborhoodAttentionS2(grid, fine, 1, theta_cutoff=0.012),
    ):
        saved, live = (ds.LayerRecord(make(G.reduced_gaussian(each))) for each in (lengths, swapped))
        with pytest.raises(ValueError, match=r"grid_in's points_per_ring\[318\] is 24 in the file and 20"):
            live.load_state_dict(saved.state_dict())


def test_migration_keeps_the_results():
    old = {"convention": "torch-harmonics-0.9.0", "basis_norm_mode": "geometric", "theta_cutoff": 0.6}
    layer, x = ds.DiscreteContinuousConvS2(NESTED, NESTED, 3, 2, 3, "zernike", **old), points_last()
    before, weight = layer(x), layer.weight.clone()
    assert not ds.migrate(layer, convention="torch-harmonics-0.9.3")
    assert not torch.allclose(layer.weight, weight)
    assert_close(layer(x), before)
