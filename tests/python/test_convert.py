"""Beside a live torch-harmonics."""

import copy
import pickle
import re
import types
import warnings

import pytest
import torch
from peer_layers import CALLS, COARSE, FINE, ROUNDING_DEPENDENT, field
from torch.jit import _recursive
from torch.nn.utils import parametrizations, parametrize

import discosphere as ds
from support import assert_close, import_torch_harmonics, randomized, step

th = import_torch_harmonics()
pytestmark = pytest.mark.filterwarnings("error:discosphere left", "ignore:The 'morlet' basis")


def converted(theirs):
    """Also checks that the outputs and gradients stay."""
    x = field()
    expected = step(theirs, theirs, x)
    ours = ds.convert(theirs)
    assert not any(type(part).__module__.startswith("torch_harmonics") for part in ours.modules())
    assert_close(step(ours, ours, x), expected, 2e-5)
    return ours


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_states_load_strictly_in_both_directions(name, args, options):
    ours, theirs = (getattr(library, name)(*args, **copy.deepcopy(options)) for library in (ds, th))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x = field()
    for source, target in ((ours, theirs), (theirs, ours)):
        target.load_state_dict(randomized(source).state_dict(), strict=True)
        assert_close(step(ours, ours, x), step(theirs, theirs, x), 2e-5)


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_a_converted_layer_keeps_its_parameters_and_saves_as_one_built_here(tmp_path, name, args, options):
    theirs = randomized(getattr(th, name)(*args, **options))
    ours = converted(theirs)
    assert list(map(id, ours.parameters())) == list(map(id, theirs.parameters()))
    assert "stored table" not in repr(ours)
    ds.save(ours, tmp_path / "model")
    ds.load(getattr(ds, name)(*args, **options), tmp_path / "model")


@pytest.mark.parametrize("name", ["DiscreteContinuousConvS2", "DiscreteContinuousConvTransposeS2"])
def test_a_table_that_rounding_decided_is_taken_over_and_travels_in_checkpoints(tmp_path, name):
    ours = converted(getattr(th, name)(4, 3, FINE, FINE, **ROUNDING_DEPENDENT))
    with pytest.warns(UserWarning, match="anisotropic hats"):
        rebuilt, x = getattr(ds, name)(4, 3, FINE, FINE, **ROUNDING_DEPENDENT), field()
    rebuilt.load_state_dict(ours.state_dict())
    assert (rebuilt(x) - ours(x)).norm() > 1e-4 * ours(x).norm()
    ds.save(ours, tmp_path / "model")
    ds.load(rebuilt, tmp_path / "model")
    assert torch.equal(rebuilt(x), ours(x))
    assert torch.equal(pickle.loads(pickle.dumps(rebuilt))(x), ours(x))


def test_a_custom_basis_is_taken_over(monkeypatch):
    class Tilted(th.filter_basis.ZernikeFilterBasis):
        def compute_support_vals(self, *args, **options):
            places, values = super().compute_support_vals(*args, **options)
            return places, values.exp()

    monkeypatch.setattr("torch_harmonics.disco.convolution.get_filter_basis", lambda **_: Tilted(2))
    ours = converted(th.DiscreteContinuousConvS2(4, 3, FINE, COARSE, 2, grid_out="legendre-gauss"))
    assert ours.filter_basis.basis_type == "custom"
    x = field()
    assert torch.equal(pickle.loads(pickle.dumps(ours))(x), ours(x))


def test_sharing_hooks_buffers_and_the_random_state_survive():
    shared, frozen = (th.DiscreteContinuousConvS2(4, 4, FINE, FINE, 3) for _ in range(2))
    shared.register_forward_hook(lambda module, inputs, output: output.tanh())
    weight = frozen.weight.detach()
    del frozen.weight
    frozen.register_buffer("weight", weight)
    model = torch.nn.Sequential(shared, torch.nn.Sequential(frozen.eval(), shared))
    random_state, keys = torch.get_rng_state(), list(model.state_dict())
    ds.convert(copy.deepcopy(model))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert converted(model) is model
    assert list(model.state_dict()) == keys
    assert model[0] is model[1][1]
    assert model[1][0].weight is weight
    assert (model[0].training, model[1][0].training) == (True, False)


def test_what_cannot_be_reproduced_stays_and_is_reported():
    class Doubled(th.DiscreteContinuousConvS2):
        def forward(self, x):
            return 2 * super().forward(x)

    edited = th.NeighborhoodAttentionS2(4, FINE, FINE)
    edited.quad_weights[3] *= 2
    model = torch.nn.Sequential(Doubled(4, 4, FINE, FINE, 3), edited, th.ResampleS2(*FINE, *COARSE))
    with pytest.warns(UserWarning, match="discosphere left") as report:
        ds.convert(model)
    assert [str(line.message).split('"')[1] for line in report] == ["0", "1"]
    assert [type(layer) for layer in model] == [Doubled, th.NeighborhoodAttentionS2, ds.ResampleS2]


@pytest.mark.parametrize("name", ["DiscreteContinuousConvS2", "NeighborhoodAttentionS2"])
def test_loading_into_a_converted_layer_still_minds_the_releases_defaults(tmp_path, name):
    args = (4, 4, FINE, FINE, 3) if "Conv" in name else (4, FINE, FINE)
    theirs = getattr(th, name)(*args, grid_in="lobatto", grid_out="lobatto")
    torch.save(theirs.state_dict(), tmp_path / "old.pt")
    with pytest.warns(UserWarning, match="cannot record, check or migrate"):
        ds.load(theirs, tmp_path / "old.pt")
    ours = ds.convert(theirs)
    ds.load(ours, tmp_path / "old.pt", "torch-harmonics-0.9.3")
    with pytest.raises(ValueError, match="theta_cutoff is .* in torch-harmonics-0.9.1"):
        ds.load(ours, tmp_path / "old.pt", "torch-harmonics-0.9.1")


def test_convert_says_what_it_swapped_and_passes_on_its_options(capsys):
    model = torch.nn.Sequential(
        th.DiscreteContinuousConvS2(4, 4, FINE, FINE, **ROUNDING_DEPENDENT),
        th.DiscreteContinuousConvTransposeS2(4, 4, FINE, FINE, 3),
        th.DiscreteContinuousConvS2(4, 4, FINE, FINE, 3),
        th.ResampleS2(*FINE, *COARSE),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ds.convert(model, memory_format=torch.preserve_format, algorithm="spectral")
    assert capsys.readouterr() == (
        "",
        "discosphere swapped 4 of 4 torch-harmonics layers: 2 DiscreteContinuousConvS2, "
        "1 DiscreteContinuousConvTransposeS2, 1 ResampleS2\n",
    )
    assert [layer.algorithm for layer in model[:3]] == ["spectral"] * 3
    assert model(field()).is_contiguous()


def test_convert_warns_once_of_a_cutoff_in_degrees():
    layers = [
        th.NeighborhoodAttentionS2(2, COARSE, COARSE, "lobatto", "lobatto", theta_cutoff=5) for _ in range(2)
    ]
    with pytest.warns(UserWarning, match="radians") as caught:
        ds.convert(torch.nn.Sequential(*layers))
    assert [warning.filename for warning in caught] == [__file__]


def test_global_attention_keeps_a_grid_that_random_data_would_not_show():
    theirs = th.AttentionS2(2, 1, (256, 512), (4, 8), "legendre-gauss")
    assert ds.convert(theirs).grid_in == "legendre-gauss"


class LowRank(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.left = torch.nn.Parameter(torch.randn(len(weight), 2))
        self.right = torch.nn.Parameter(torch.randn(2, weight[0].numel()))

    def forward(self, weight):
        return weight + (self.left @ self.right).view_as(weight)


def low_rank(layer, name):
    return parametrize.register_parametrization(layer, name, LowRank(getattr(layer, name)))


@pytest.mark.parametrize("add", [low_rank, parametrizations.weight_norm, parametrizations.spectral_norm])
@pytest.mark.parametrize(("call", "weight"), [(CALLS[0], "weight"), (CALLS[3], "v_weights")])
def test_parametrizations_move_over_untouched(tmp_path, add, call, weight):
    name, args, options = call
    theirs = add(randomized(getattr(th, name)(*args, **options)), weight)
    state = copy.deepcopy(theirs.state_dict())
    ours = ds.convert(theirs)
    assert isinstance(ours, getattr(ds, name))
    assert list(map(id, ours.parameters())) == list(map(id, theirs.parameters()))
    assert list(ours.state_dict()) == list(state)
    assert all(torch.equal(tensor, state[key]) for key, tensor in ours.state_dict().items())
    assert all(part.training for part in ours.modules())
    x, expected = field(), theirs.eval()
    assert_close(step(ours.eval(), ours, x), step(expected, expected, x))
    ds.save(ours, tmp_path / "model")
    ds.load(add(getattr(ds, name)(*args, **options), weight), tmp_path / "model")
    before = ours(x)
    assert_close(parametrize.remove_parametrizations(ours, weight)(x), before)
    assert type(ours) is getattr(ds, name)


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_the_users_attributes_move_over_and_their_tables_do_not(name, args, options):
    theirs = getattr(th, name)(*args, **options)
    mine = {"psi_scale": torch.ones(2), "lat_mask": [1], "_stage": 3, "is_shared_mp": ["spatial"]}
    vars(theirs).update(mine)
    theirs.register_buffer("lon_idx", torch.arange(3), persistent=False)
    theirs.itself = types.MethodType(lambda self: self, theirs)
    ours = ds.convert(theirs)
    added = vars(ours).keys() - vars(getattr(ds, name)(*args, **options)).keys()
    assert {key for key in added if vars(ours)[key] is not None} - {"_defaults"} == {*mine, "itself"}
    assert all(getattr(ours, key) is value for key, value in mine.items())
    assert ours.itself() is ours
    assert [key for key, _ in ours.named_buffers()] == ["lon_idx"]
    assert list(ours.state_dict()) == list(theirs.state_dict())


def test_every_layer_that_looks_like_ours_and_stays_is_named():
    def named(name, *parts):
        return type(name, (torch.nn.Sequential,), {})(*parts)

    renamed, clashing, wrapped = (
        torch.nn.Module(),
        *(th.DiscreteContinuousConvS2(4, 4, FINE, FINE, 3) for _ in "12"),
    )
    renamed.register_buffer("psi_col_idx", torch.arange(3))
    clashing.algorithm = "my own"
    model = torch.nn.Sequential(
        named("NeighborhoodAttentionS2"), renamed, clashing, named("DiscreteContinuousConvS2", wrapped)
    )
    with pytest.warns(UserWarning, match="discosphere left") as report:
        ds.convert(model)
    reasons = ['"0" .* comes from', '"1" .* comes from', '"2" .* attribute "algorithm"']
    for warning, reason in zip(report, reasons, strict=True):
        assert re.search(reason, str(warning.message))
    assert type(model[3][0]) is ds.DiscreteContinuousConvS2


def test_layers_in_plain_containers_are_swapped_too():
    model = torch.nn.Module()
    model.layer = th.ResampleS2(*FINE, *COARSE)
    order = model.order = [model.layer]
    model.stages = {"down": (3, model.layer)}
    model.call = model.layer.forward
    ds.convert(model)
    assert type(model.layer) is ds.ResampleS2
    assert order == [model.layer]
    assert model.stages == {"down": (3, model.layer)}
    assert model.call == model.layer.forward


def test_a_torchscript_module_is_passed_over():
    scripted = _recursive.create_script_module(torch.nn.GELU(), _recursive.infer_methods_to_compile)
    model = ds.convert(torch.nn.Sequential(th.ResampleS2(*FINE, *COARSE), scripted))
    assert (type(model[0]), model[1]) == (ds.ResampleS2, scripted)
