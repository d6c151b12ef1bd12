"""`patch`, beside a live torch-harmonics."""

import abc
import copy
import functools
import inspect
import pickle
import sys
import types

import pytest
import torch
from peer_layers import CALLS, COARSE, FINE, ROUNDING_DEPENDENT, field

import discosphere as ds
from support import assert_close, import_torch_harmonics, randomized, step

th = import_torch_harmonics()
models = pytest.importorskip("torch_harmonics.examples.models")
thd = pytest.importorskip("torch_harmonics.distributed")
pytestmark = pytest.mark.filterwarnings(
    "error:.*discosphere", "ignore:The 'morlet' basis", "ignore:Default theta_cutoff"
)
CONV = (4, 4, FINE, FINE, 3)


@pytest.fixture(autouse=True)
def _unpatched_afterwards():
    yield
    ds.unpatch()
    thd.finalize()
    ds.distributed.finalize()


def names():
    modules = [module for name, module in sys.modules.items() if name.startswith("torch_harmonics")]
    return {(module.__name__, name): id(value) for module in modules for name, value in vars(module).items()}


def before_and_after(make):
    layers = []
    for change in (ds.unpatch, ds.patch):
        change()
        torch.manual_seed(0)
        layers.append(make())
    return layers


def assert_alike(theirs, ours):
    ours.load_state_dict(randomized(theirs).state_dict())
    x = field()
    assert_close(step(ours, ours, x), step(theirs, theirs, x))


@pytest.mark.parametrize(
    ("name", "args", "options"), [*CALLS, ("DiscreteContinuousConvS2", CONV[:4], ROUNDING_DEPENDENT)]
)
def test_their_names_build_our_layers_with_their_weights_and_numbers(name, args, options):
    theirs, ours = before_and_after(lambda: getattr(th, name)(*args, **copy.deepcopy(options)))
    assert type(ours) is getattr(ds, name)
    assert isinstance(ours, getattr(th, name))
    assert isinstance(theirs, getattr(th, name))
    assert_close(list(ours.parameters()), list(theirs.parameters()), 1e-6)
    assert_alike(theirs, ours)
    assert ours(field()).is_contiguous()


def test_nothing_else_changes_and_unpatch_undoes_it():
    before, signature = names(), inspect.signature(th.ResampleS2)
    ds.patch()
    ds.patch(algorithm="direct", memory_format=torch.channels_last)
    changed = {name for (_, name), value in names().items() if value != before.get((_, name), value)}
    assert {name.removeprefix("Distributed") for name in changed} == {
        *(name for name, _, _ in CALLS),
        *(
            "RealSHT",
            "InverseRealSHT",
            "RealVectorSHT",
            "InverseRealVectorSHT",
            "SpectralConvS2",
            "QuadratureS2",
        ),
        *("init", "finalize"),
    }
    assert inspect.signature(th.ResampleS2) == signature
    imported_meanwhile = th.disco.convolution.DiscreteContinuousConvS2
    layer = imported_meanwhile(*CONV)
    assert layer.algorithm == "direct"
    assert not layer(field()).is_contiguous()
    ds.unpatch()
    ds.unpatch()
    assert names().items() >= before.items()
    assert type(imported_meanwhile(*CONV)) is th.DiscreteContinuousConvS2


def test_type_checks_answer_as_they_did():
    def answers():
        split, serial = thd.DistributedDiscreteContinuousConvS2, th.DiscreteContinuousConvS2
        classes = (
            split,
            serial,
            th.disco.convolution.DiscreteContinuousConv,
            th.DiscreteContinuousConvTransposeS2,
        )
        return [isinstance(make(*CONV), cls) for make in (split, serial) for cls in classes]

    theirs, ours = before_and_after(answers)
    assert ours == theirs


def test_subclasses_defined_afterwards_are_ours(tmp_path):
    def make():
        class Scaled(th.DiscreteContinuousConvS2, abc.ABC):
            def __init__(self, factor):
                super().__init__(4, 4, FINE, FINE, **ROUNDING_DEPENDENT)
                self.factor = torch.nn.Parameter(torch.tensor(factor))

            def forward(self, x):
                return self.factor * super().forward(x)

        return Scaled(2.0)

    theirs, ours = before_and_after(make)
    assert isinstance(ours, ds.DiscreteContinuousConvS2)
    assert not isinstance(th.DiscreteContinuousConvS2(*CONV), type(ours))
    ds.unpatch()
    assert_alike(theirs, copy.deepcopy(ours))
    ds.save(ours, tmp_path / "model")
    ds.load(type(ours)(1.0), tmp_path / "model")


def test_a_subclass_may_have_other_bases_and_set_attributes_first():
    class Gain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.randn(()))

    def make():
        class Mixed(th.DiscreteContinuousConvS2, Gain):
            def __init__(self):
                self.in_channels, self.offset = 4, 0.5
                super().__init__(*CONV)

            def forward(self, x):
                return self.gain * super().forward(x) + self.offset

        return Mixed()

    theirs, ours = before_and_after(make)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(list(ours.parameters()), list(theirs.parameters()), 1e-6)
    assert_alike(theirs, ours)


def test_a_subclass_that_would_compute_something_else_is_refused():
    ds.patch()

    class Nearest(th.ResampleS2):
        def _upscale_longitudes(self, x):
            return x[..., ::2]

    class Residual(th.NeighborhoodAttentionS2):
        def _attend(self, x):
            return super().forward(x)

    class Gated(th.DiscreteContinuousConvS2):
        def __init__(self):
            self.out_channels = 2
            super().__init__(*CONV)

    with pytest.raises(ValueError, match='overrides "_upscale_longitudes".*Define Nearest before patch'):
        Nearest(*FINE, *COARSE)
    with pytest.raises(ValueError, match='"_attend" means something else'):
        Residual(4, FINE, FINE)
    with pytest.raises(ValueError, match='"out_channels" means something else'):
        Gated()


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_setting_one_of_their_tables_warns(name, args, options):
    theirs, ours = before_and_after(lambda: getattr(th, name)(*args, **options))
    tables = theirs._non_persistent_buffers_set
    assert tables
    for table in tables:
        for assign in (ours.__setattr__, ours.register_buffer):
            with pytest.warns(UserWarning, match=f'"{table}" is a table in torch-harmonics'):
                assign(table, torch.ones(3))
            delattr(ours, table)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_replaced_forward_is_called(monkeypatch, recwarn, when):
    theirs, x = th.DiscreteContinuousConvS2(*CONV), field()
    expected = 2 * theirs(x)
    if when == "after":
        ds.patch()
    cls = th.DiscreteContinuousConvS2
    forward = cls.forward
    monkeypatch.setattr(cls, "forward", functools.wraps(forward)(lambda self, x: 2 * forward(self, x)))
    ds.patch()
    layer = th.DiscreteContinuousConvS2(*CONV)
    layer.load_state_dict(theirs.state_dict())
    assert_close(layer(x), expected)
    assert isinstance(layer, ds.DiscreteContinuousConvS2) == (when == "after")
    assert any("stays torch-harmonics' own" in str(w.message) for w in recwarn) == (when == "before")


def test_unchanged_classes_are_not_built_at_all(monkeypatch):
    monkeypatch.setattr("discosphere._patched_layers.replacement", None)
    ds.patch()
    for name, args, options in CALLS:
        assert type(getattr(th, name)(*args, **options)) is getattr(ds, name)
    assert type(thd.DistributedDiscreteContinuousConvS2(*CONV)).__module__ == "discosphere.distributed"


def test_a_subclass_is_unpickled_only_under_the_patch(monkeypatch):
    def define():
        cls = type("Mine", (th.DiscreteContinuousConvS2,), {"__module__": __name__})
        monkeypatch.setitem(globals(), "Mine", cls)
        return cls

    ds.patch()
    layer, x = define()(*CONV), field()
    saved = pickle.dumps(layer)
    assert torch.equal(pickle.loads(saved)(x), layer(x))
    ds.unpatch()
    define()
    with pytest.raises(ValueError, match=r"this Mine was pickled under discosphere.patch\(\)"):
        pickle.loads(saved)


def test_names_from_before_are_reported(monkeypatch):
    early = types.ModuleType("early")
    early.Conv = th.DiscreteContinuousConvS2
    hidden = functools.partial(th.ResampleS2, *FINE, *COARSE)
    monkeypatch.setitem(sys.modules, "early", early)
    with pytest.warns(UserWarning, match=r"before discosphere.patch\(\).*early.Conv") as caught:
        ds.patch()
    with pytest.warns(UserWarning, match="this ResampleS2 is torch-harmonics' own") as later:
        hidden()
    assert [warning.filename for warning in (*caught, *later)] == [__file__] * 2


def test_pickles_do_not_depend_on_the_patch():
    theirs, x = th.DiscreteContinuousConvS2(*CONV), field()
    earlier = pickle.dumps(theirs)
    ds.patch()
    assert b"torch_harmonics" not in pickle.dumps(th.DiscreteContinuousConvS2(*CONV))
    with pytest.warns(UserWarning, match="stays its own"):
        loaded = pickle.loads(earlier)
    meanwhile = pickle.dumps(loaded)
    assert_close(ds.convert(loaded)(x), theirs(x))
    ds.unpatch()
    assert torch.equal(pickle.loads(meanwhile)(x), theirs(x))


def test_their_init_sets_our_groups():
    ds.patch()
    thd.init(polar_process_group=None, azimuth_process_group=None)
    assert (thd.is_initialized(), ds.distributed.is_initialized()) == (True, True)
    thd.finalize()
    assert (thd.is_initialized(), ds.distributed.is_initialized()) == (False, False)


@pytest.mark.parametrize(("release", "mode"), [("0.8.0", "mean"), ("0.9.1+cu128", "nodal")])
def test_the_installed_release_decides_the_convention(monkeypatch, release, mode):
    monkeypatch.setattr(th, "__version__", release)
    ds.patch()
    layer = th.DiscreteContinuousConvS2(*CONV)
    assert (layer.convention, layer.basis_norm_mode) == (f"torch-harmonics-{release[:5]}", mode)


def test_split_convolutions_of_0_9_1_keep_their_own_default(monkeypatch):
    initialize = thd.DistributedDiscreteContinuousConvS2.__init__
    defaults = tuple("mean" if value == "nodal" else value for value in initialize.__defaults__)
    monkeypatch.setattr(initialize, "__defaults__", defaults)
    monkeypatch.setattr(th, "__version__", "0.9.1")
    ds.patch()
    assert thd.DistributedDiscreteContinuousConvS2(*CONV).basis_norm_mode == "mean"


@pytest.mark.parametrize("release", ["0.9.7", "0.9.3.dev4+g1234", "1.0.0", "0.0.0"])
@pytest.mark.parametrize("change", ["table", "forward"])
def test_an_unknown_release_is_compared_layer_by_layer(monkeypatch, release, change):
    monkeypatch.setattr(th, "__version__", release)
    cls = th.DiscreteContinuousConvS2
    if change == "table":
        module = th.disco.convolution
        normalize = module._normalize_convolution_tensor_s2
        monkeypatch.setattr(module, normalize.__name__, lambda *a, **k: 1.01 * normalize(*a, **k))
    else:
        forward = cls.forward
        monkeypatch.setattr(cls, "forward", lambda self, x: 1.01 * forward(self, x))
    theirs = cls(4, 4, FINE, FINE, 3, theta_cutoff=0.41)
    with pytest.warns(UserWarning, match=f"does not know torch-harmonics {release[:5]}"):
        ds.patch()
    assert type(th.ResampleS2(*FINE, *COARSE)) is ds.ResampleS2
    if change == "table":
        ours = th.DiscreteContinuousConvS2(4, 4, FINE, FINE, 3, theta_cutoff=0.41)
        assert "stored table" in repr(ours)
        assert_alike(theirs, ours)
        return
    with pytest.warns(UserWarning, match="cannot reproduce this DiscreteContinuousConvS2"):
        assert type(th.DiscreteContinuousConvS2(*CONV)) is cls
    with pytest.raises(ValueError, match="cannot reproduce.*Define Mine before patch"):
        type("Mine", (th.DiscreteContinuousConvS2,), {})(*CONV)


def test_a_changed_basis_is_taken_over(monkeypatch):
    cls = th.filter_basis.ZernikeFilterBasis
    compute = cls.compute_support_vals

    def steeper(self, *args, **options):
        indices, values = compute(self, *args, **options)
        return indices, values * (1 + indices[:, 0])

    monkeypatch.setattr(cls, "compute_support_vals", functools.wraps(compute)(steeper))
    args = 4, 4, FINE, FINE, 2, "zernike", "none"
    theirs, ours = before_and_after(lambda: th.DiscreteContinuousConvS2(*args, theta_cutoff=0.61))
    assert "stored table" in repr(ours)
    assert_alike(theirs, ours)


def test_a_basis_slipped_into_torch_harmonics_is_taken_over(monkeypatch):
    zernike, module = th.filter_basis.ZernikeFilterBasis(2), th.disco.convolution
    monkeypatch.setattr(
        module, "get_filter_basis", functools.wraps(module.get_filter_basis)(lambda **_: zernike)
    )
    theirs, ours = before_and_after(lambda: th.DiscreteContinuousConvS2(4, 4, FINE, FINE, 5))
    assert ours.filter_basis.basis_type == "zernike"
    assert_alike(theirs, ours)


def test_bad_arguments_are_explained(monkeypatch):
    with pytest.raises(ValueError, match='unknown algorithm "fast"'):
        ds.patch(algorithm="fast")
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "torch_harmonics", None)
        with pytest.raises(ImportError, match="needs torch-harmonics"):
            ds.patch()
    ds.patch()
    with pytest.raises(TypeError, match="in_channels"):
        th.DiscreteContinuousConvS2()
    with pytest.raises(ValueError, match="theta_cutoff"):
        th.DiscreteContinuousConvS2(*CONV, theta_cutoff=-1)
    with pytest.warns(UserWarning, match="radians"):
        th.DiscreteContinuousConvS2(*CONV, theta_cutoff=10)


SMALL = {"img_size": FINE, "in_chans": 4, "scale_factor": 2}
NORMS = ["none", "instance_norm", "layer_norm"]
NETWORKS = [
    *(
        (name, {"embed_dim": 8, "num_layers": 2, "normalization_layer": norm})
        for name in ("LocalSphericalNeuralOperator", "SphericalTransformer")
        for norm in NORMS
    ),
    ("SphericalUNet", {"embed_dims": [8], "depths": [2], "activation_function": "gelu"}),
    ("SphericalSegformer", {"embed_dims": [8], "depths": [1], "heads": [2]}),
]


@pytest.mark.parametrize(("name", "options"), NETWORKS, ids=str)
def test_their_example_networks(name, options):
    theirs, ours = before_and_after(lambda: getattr(models, name)(**SMALL, **options).eval())
    assert any(isinstance(part, ds.DiscreteContinuousConvS2) for part in ours.modules())
    ours.load_state_dict(theirs.state_dict())
    x, grad = field()[:1], torch.randn(1, 3, *FINE)

    def results(model):
        output = model(x)
        grads = torch.autograd.grad(output, [x, *model.parameters()], grad, materialize_grads=True)
        parts = [torch.view_as_real(part) if part.is_complex() else part for part in grads[1:]]
        return output, grads[0], torch.cat([part.flatten() for part in parts])

    assert_close(results(ours), results(theirs))
