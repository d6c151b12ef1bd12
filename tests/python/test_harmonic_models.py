"""Harmonic layers inside models: converted, patched, saved, and loaded from C++."""

import copy
import importlib.util
import pickle
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import discosphere as ds
from support import FINE, OLD, ROOT, assert_close, field, import_torch_harmonics, randomized, run_python, step

FOURCASTNET = ROOT / "build" / "tests" / "fourcastnet"
pytestmark = pytest.mark.filterwarnings("ignore:Default SHT truncation", "error:discosphere (left|cannot)")


@pytest.fixture
def th():
    with torch.compiler.set_stance("force_eager"):  # their convolution compiles a part of itself
        yield import_torch_harmonics()
    ds.unpatch()


class AllSix(nn.Module):
    """With neighbours that mind a gradient's layout, and code that minds an output's."""

    def __init__(self, library):
        super().__init__()
        self.norm = nn.InstanceNorm2d(4, affine=True)
        self.local = library.DiscreteContinuousConvS2(4, 4, FINE, FINE, 3)
        self.mix = library.SpectralConvS2(FINE, FINE, 4, 4, 2, grid_out="lobatto", bias=True)
        self.there = library.RealSHT(*FINE, norm="schmidt", csphase=False)
        self.back = library.InverseRealSHT(*FINE, 5, grid="legendre-gauss", norm="whatever")
        self.winds = nn.Sequential(library.RealVectorSHT(*FINE), library.InverseRealVectorSHT(*FINE))
        self.mean = library.QuadratureS2(FINE, "lobatto", normalize=True)

    def forward(self, x):
        coefficients = self.there(self.norm(self.mix(self.norm(self.local(x))).tanh()))
        smooth = self.back(coefficients.view(-1).flip(0).view(coefficients.shape))
        return smooth + self.winds(x.unflatten(1, (2, 2))).view(x.shape) + self.mean(x)[..., None, None]


def theirs_in(model):
    return [
        name for name, part in model.named_modules() if type(part).__module__.startswith("torch_harmonics")
    ]


@pytest.mark.parametrize("batch", [1, 3])
def test_convert_swaps_all_six_and_keeps_their_outputs_contiguous(th, batch, device, capsys):
    theirs, x = randomized(AllSix(th)), field(batch)
    ours = copy.deepcopy(theirs).to(device)
    weight, calls = ours.mix.weight, []
    ours.mix.sht.register_forward_hook(lambda module, inputs, output: calls.append(output.is_contiguous()))
    ds.convert(ours)
    assert "swapped 10 of 10" in capsys.readouterr().err
    assert not theirs_in(ours)
    assert ours.mix.weight is weight
    assert not list(ours.buffers())
    assert_close(step(ours, ours, x.to(device)), step(theirs, theirs, x), 2e-5)
    assert calls == [True]
    assert_close(pickle.loads(pickle.dumps(ours.winds))(x[:, :2]), theirs.winds(x[:, :2]))


def test_patch_builds_all_six_with_their_weights(th):
    models = []
    for prepare in (ds.unpatch, ds.patch):
        prepare()
        torch.manual_seed(2)
        models.append(AllSix(th))
    theirs, ours = models
    assert not theirs_in(ours)
    assert isinstance(ours.there, th.RealSHT)
    assert not isinstance(ours.there, th.InverseRealSHT)
    assert torch.equal(ours.mix.weight, theirs.mix.weight)
    ours.load_state_dict(theirs.state_dict())
    x = field()
    assert_close(step(ours, ours, x), step(theirs, theirs, x), 2e-5)


def test_their_own_solver_and_random_fields_run_on_ours(th):
    results = []
    for prepare in (ds.unpatch, ds.patch):
        prepare()
        torch.manual_seed(0)
        solver = th.examples.ShallowWaterSolver(32, 64, dt=100)
        noise = th.random_fields.GaussianRandomFieldS2(16)
        results.append([solver.timestep(solver.galewsky_initial_condition(), 5), noise(2)])
    assert isinstance(noise.isht, ds.InverseRealSHT)
    assert isinstance(solver.ivsht, ds.InverseRealVectorSHT)
    assert_close(*results)


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.preserve_format])
def test_an_sfno_keeps_its_own_convolution_and_gets_our_transforms(th, memory_format):
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    theirs = SphericalFourierNeuralOperator(
        (17, 32), scale_factor=2, embed_dim=8, num_layers=2, normalization_layer="instance_norm"
    )
    ours = ds.convert(copy.deepcopy(theirs), memory_format=memory_format)
    assert isinstance(ours.blocks[0].global_conv.forward_transform, ds.RealSHT)
    x = torch.randn(1, 17, 32, 3).permute(0, 3, 1, 2).requires_grad_()
    assert_close(step(ours, ours, x), step(theirs, theirs, x), 2e-5)
    assert ours(x.contiguous()).stride() == theirs(x.contiguous()).stride()


def test_a_convolutions_transforms_may_be_shared_wrapped_and_called(th):
    theirs, x = th.SpectralConvS2(FINE, FINE, 4, 4), field()
    expected = theirs(x)
    model = ds.convert(nn.ModuleList([theirs, theirs.sht]))
    assert model[1] is model[0].sht
    assert model[1](x).is_contiguous()
    model[0].isht = nn.Sequential(th.InverseRealSHT(*FINE))
    assert_close(model[0](x), expected)


def test_under_patch_a_channels_last_input_still_gives_contiguous_outputs(th):
    ds.patch()
    x, layer = field().contiguous(memory_format=torch.channels_last), th.SpectralConvS2(FINE, FINE, 4, 4)
    assert all(part(x).is_contiguous() for part in (layer, layer.sht, th.RealSHT(*FINE)))
    ds.patch(memory_format=torch.channels_last)
    assert not th.RealSHT(*FINE)(x).is_contiguous()


def test_convert_leaves_a_transform_whose_table_was_changed(th):
    layer = th.RealSHT(*FINE)
    layer.weights[:, 3] = 0
    with pytest.warns(UserWarning, match="gives another output"):
        assert ds.convert(layer) is layer


def test_convert_takes_aces_transforms(th, monkeypatch):
    """`fme.sht_fix` alone. It was written for torch-harmonics 0.8.0, and puts its classes there."""
    package = importlib.util.find_spec("fme")
    if package is None:
        pytest.skip("it needs `pip install --no-deps fme`")
    stand_ins = {f"fme.core.{name}": mock.MagicMock() for name in ("benchmark.timer", "typing_")}
    stand_ins["fme.core.benchmark.benchmark"] = mock.MagicMock(BenchmarkABC=object)
    stand_ins["fme.core.device"] = types.SimpleNamespace(get_device=lambda: "cpu")
    for name, module in (stand_ins | {"fme.fft": th.fft}).items():
        monkeypatch.setitem(sys.modules, name, module)
    for name in ("RealSHT", "InverseRealSHT"):
        monkeypatch.setattr(th, name, getattr(th, name))
    spec = importlib.util.spec_from_file_location("ace_sht", Path(package.origin).with_name("sht_fix.py"))
    monkeypatch.setitem(sys.modules, spec.name, ace := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(ace)
    ace._precompute_legpoly = lambda mmax, lmax, theta, **options: th.legendre.legpoly(
        mmax, lmax, theta.cos(), **options
    )

    theirs, x = nn.Sequential(ace.RealSHT(*FINE), ace.InverseRealSHT(*FINE)), field()
    ours = ds.convert(copy.deepcopy(theirs))
    assert [(part.convention, part.lmax, part.mmax) for part in ours] == [(OLD, 8, 7)] * 2
    assert_close(step(ours, ours, x), step(theirs, theirs, x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convention": OLD}, "lmax is 5 in the file and 9 in the model"),
        ({"norm": "schmidt"}, 'norm is "ortho" in the file'),
        ({"csphase": False}, "csphase is true in the file"),
        ({"grid": "lobatto", "lmax": 5}, 'grid is "equiangular" in the file and "lobatto" in the model'),
    ],
)
def test_a_saved_model_records_its_transforms(tmp_path, options, message):
    ds.save(nn.Sequential(ds.RealSHT(*FINE)), tmp_path / "model")
    ds.load(nn.Sequential(ds.RealSHT(*FINE, 5, 5, convention=OLD)), tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        ds.load(nn.Sequential(ds.RealSHT(*FINE, **options)), tmp_path / "model")


def test_plain_weights_need_their_release_only_where_the_truncation_differs(tmp_path):
    def load(transform, convention=None):
        ds.load(nn.Sequential(nn.Linear(1, 1), transform), tmp_path / "weights.pt", convention)

    torch.save(nn.Sequential(nn.Linear(1, 1)).state_dict(), tmp_path / "weights.pt")
    load(ds.RealSHT(9, 24, grid="legendre-gauss"))
    load(ds.RealSHT(9, 24, 6))
    load(ds.RealSHT(9, 24, convention=OLD), OLD)
    with pytest.raises(ValueError, match=r"does not say which release trained.*lmax is 9"):
        load(ds.RealSHT(9, 24))
    with pytest.raises(ValueError, match=r"would not compute what it did in .*lmax is 9"):
        load(ds.RealSHT(9, 24), OLD)


@pytest.mark.filterwarnings("error:the layers")
def test_files_pass_between_converted_transforms_and_torch_harmonics_own(th, tmp_path):
    """As in release 0.1, where a converted model kept theirs."""
    for order in (1, -1):
        mixed, converted, x = randomized(AllSix(th)), randomized(ds.convert(AllSix(th))), field()
        mixed.local = ds.convert(mixed.local)
        saved, loaded = (mixed, converted)[::order]
        ds.save(saved, tmp_path / "model")
        ds.load(loaded, tmp_path / "model")
        ds.LayerRecord(loaded).load_state_dict(ds.LayerRecord(saved).state_dict())
        assert_close(loaded(x), saved(x), 2e-5)


def test_a_transform_that_was_built_here_must_be_on_both_sides(tmp_path):
    one, two = (nn.Sequential(*(ds.RealSHT(*FINE, 4) for _ in range(count))) for count in (1, 2))
    for saved, loaded, message in (
        (one, two, 'the file has no layer "1"'),
        (two, one, 'no discosphere layer "1"'),
    ):
        ds.save(saved, tmp_path / "model")
        with pytest.raises(ValueError, match=message):
            ds.load(loaded, tmp_path / "model")
    # Unless the file is from when no transform was recorded.
    ds.save(nn.Sequential(ds.AvgPool2dS2(1)), tmp_path / "model")
    ds.load(nn.Sequential(ds.AvgPool2dS2(1), *one), tmp_path / "model")


def test_migrate_names_a_transform_whose_truncation_depends_on_its_convention():
    model = nn.Sequential(ds.RealSHT(*FINE, 4, 4, convention=OLD), ds.RealSHT(*FINE, convention=OLD))
    (line,) = ds.migrate(model, "torch-harmonics-0.9.3")
    assert line == f'layer "1" keeps convention "{OLD}": its lmax of 9 and mmax of 7 follow from that'


@pytest.mark.skipif(not FOURCASTNET.exists(), reason=f"{FOURCASTNET} is not built; `make test` builds it")
def test_fourcastnet_trains_without_torch_harmonics_and_runs_in_cpp(tmp_path):
    script = f"""
import sys
sys.modules["torch_harmonics"] = None
sys.path.append({str(ROOT / "bench")!r})
import torch, discosphere as ds, fourcastnet

model, x = fourcastnet.FourCastNet(ds, (13, 24)), torch.randn(2, fourcastnet.INPUTS, 13, 24)
model(x).square().mean().backward()
assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())
torch.optim.SGD(model.parameters(), 0.01).step()
ds.save(model, "model.safetensors")
torch.save(x, "x.pt")
torch.save(model(x).detach(), "expected.pt")
"""
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    result = subprocess.run(
        [FOURCASTNET, "model.safetensors", "x.pt", "y.pt"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert_close(torch.load(tmp_path / "y.pt"), torch.load(tmp_path / "expected.pt"))
