"""LayerRecord in one process. test_sharded.py takes it through torch.distributed.checkpoint."""

import base64
import copy
import gc
import hashlib
import io
import json

import frozen
import pytest
import safetensors
import safetensors.torch
import torch
from test_frozen import WEIGHTS, assert_frozen_outputs
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn import Identity, ModuleDict, Sequential
from torch.nn.utils.parametrizations import weight_norm

import discosphere as ds
from support import FINE, bumps, conv, custom_conv, field

FROZEN = frozen.FOLDER / "record.json"


def through_a_pickle(model):
    torch.save({"layers": ds.LayerRecord(model).state_dict()}, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, map_location="meta", weights_only=True)["layers"]


def network_without_its_table():
    """A table that is still in memory would be found by its digest, whatever the record brings."""
    gc.collect()
    ds.clear_cache()
    return frozen.network()


def test_a_layer_takes_its_own_record_and_no_other(make_layer):
    state = through_a_pickle(make_layer())
    ds.LayerRecord(make_layer().to("meta")).load_state_dict(state)
    with pytest.raises(
        ValueError, match=r"the layer would not compute what was saved|no discosphere layer .isht"
    ):
        ds.LayerRecord(conv(theta_cutoff=1.0)).load_state_dict(state)


@pytest.mark.parametrize(
    ("saved", "live", "message"),
    [
        (conv, lambda: conv(theta_cutoff=0.8), "theta_cutoff is 0.9 in the file and 0.8 in the model"),
        (
            lambda: custom_conv(bumps),
            lambda: custom_conv(lambda u, phi: bumps(u * 1.001, phi)),
            "fingerprint",
        ),
        (conv, Identity, 'the model has no discosphere layer "1"'),
        (Identity, lambda: ds.AttentionS2(4, 2, FINE, FINE), 'the file has no layer "1"'),
    ],
)
def test_another_model_is_refused(saved, live, message):
    state = through_a_pickle(Sequential(Identity(), saved()))
    with pytest.raises(ValueError, match=f"cannot load the LayerRecord.*{message}"):
        ds.LayerRecord(Sequential(Identity(), live())).load_state_dict(state)


def test_wrappers_do_not_matter():
    def wrapped(**options):
        inner = Sequential(checkpoint_wrapper(conv(**options)))
        return torch.compile(ModuleDict({"module": inner}), backend="eager")

    ds.LayerRecord(Sequential(conv())).load_state_dict(through_a_pickle(wrapped()))
    with pytest.raises(ValueError, match="theta_cutoff"):
        ds.LayerRecord(wrapped(theta_cutoff=1.0)).load_state_dict(through_a_pickle(Sequential(conv())))


def test_a_record_follows_its_model():
    record = ds.LayerRecord(model := Sequential(conv()))
    earlier = record.state_dict()
    model[0] = conv(theta_cutoff=1.0)
    assert record.state_dict() != earlier
    with pytest.raises(ValueError, match="theta_cutoff"):
        record.load_state_dict(earlier)


def test_the_frozen_record_brings_its_table():
    assert hashlib.sha256(FROZEN.read_bytes()).hexdigest()[:16] == "1f2cbaed43667217"
    model = network_without_its_table()
    weights = safetensors.torch.load_file(WEIGHTS)
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    with pytest.raises(AssertionError):
        assert_frozen_outputs(model)
    ds.LayerRecord(model).load_state_dict(json.loads(FROZEN.read_text()))
    assert_frozen_outputs(model)


def test_the_state_is_the_documented_one():
    ds.load(model := frozen.network(), WEIGHTS)
    ((key, text),) = ds.LayerRecord(model).state_dict().items()
    content, last = json.loads(text), str(len(model) - 1)
    assert (key, content["version"], list(content["tables"])) == ("discosphere", 1, [last])
    with safetensors.safe_open(WEIGHTS, "pt") as file:
        assert (
            base64.b64decode(content["tables"][last])
            == file.get_tensor(f"__table__.{last}").numpy().tobytes()
        )
        for name in map(str, range(len(model))):
            in_file = json.loads(file.metadata()[f"discosphere.layer.{name}"])
            assert content["layers"][name].keys() == in_file.keys()
            assert content["layers"][name]["numbers"] == pytest.approx(in_file["numbers"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(version=2), "version is 2.*upgrade"),
        (lambda content: content.pop("layers"), "damaged"),
        (lambda content: content.update(layers=[]), "damaged"),
        (lambda content: content["layers"].update({"0": 5}), "damaged"),
        (lambda content: content["layers"].update({"\ud800": {}}), "damaged"),
        (lambda content: content["layers"].update(extra={}), 'no discosphere layer "extra"'),
        (lambda content: content["tables"].clear(), "table"),
        (lambda content: content.update(tables=dict.fromkeys(content["tables"], "?")), "damaged"),
        (lambda content: content.update(tables=dict.fromkeys(content["tables"], "A" * 32)), "table"),
    ],
)
def test_a_damaged_record_is_refused_and_changes_nothing(change, message):
    change(content := json.loads(json.loads(FROZEN.read_text())["discosphere"]))
    record = ds.LayerRecord(network_without_its_table())
    before = record.state_dict()
    with pytest.raises(ValueError, match=message):
        record.load_state_dict({"discosphere": json.dumps(content)})
    assert record.state_dict() == before


def test_bad_arguments():
    with pytest.raises(TypeError, match="model is a OrderedDict"):
        ds.LayerRecord(conv().state_dict())
    with pytest.raises(TypeError, match="state_dict is a NoneType"):
        ds.LayerRecord(conv()).load_state_dict(None)
    with pytest.raises(ValueError, match=r"keys \['weight', 'bias'\].*expected what LayerRecord"):
        ds.LayerRecord(conv()).load_state_dict(conv().state_dict())


def test_load_checks_the_record_in_a_pickle_and_takes_its_tables(tmp_path):
    def save(model, **more):
        record = ds.LayerRecord(model).state_dict()
        torch.save({"model": model.state_dict(), "layers": record, **more}, tmp_path / "run.pt")

    critic = ModuleDict({"head": conv(theta_cutoff=0.8)})
    save(Sequential(conv()), critic=critic.state_dict())
    ds.load(Sequential(conv()), tmp_path / "run.pt")
    with pytest.warns(UserWarning, match="0 of the file's 1 LayerRecords name layers of these weights"):
        ds.load(critic, tmp_path / "run.pt", "torch-harmonics-0.9.3", key="critic")
    with pytest.raises(ValueError, match="theta_cutoff is 0.9 in the file and 0.8 in the model"):
        ds.load(Sequential(conv(theta_cutoff=0.8)), tmp_path / "run.pt", "torch-harmonics-0.9.3")

    model = network_without_its_table()
    ds.load(model, WEIGHTS)
    save(model)
    del model
    model = network_without_its_table()
    ds.load(model, tmp_path / "run.pt")
    assert_frozen_outputs(model)


WRAPPERS = {
    "plain": lambda model: model,
    "compiled": lambda model: torch.compile(model, backend="eager"),
    "data parallel": lambda model: ModuleDict({"module": model}),
    "recomputed": lambda model: Sequential(checkpoint_wrapper(model[0])),
}


@pytest.mark.parametrize("weights", WRAPPERS)
@pytest.mark.parametrize("layers", WRAPPERS)
def test_load_finds_a_nested_record_whatever_the_wrappers(tmp_path, weights, layers):
    def make(**options):
        return Sequential(weight_norm(conv(bias=False, **options)))

    model, again, x = make(), make(), field()
    record = ds.LayerRecord(WRAPPERS[layers](model)).state_dict()
    torch.save(
        {"run": {"model": WRAPPERS[weights](model).state_dict(), "layers": record}}, tmp_path / "run.pt"
    )
    ds.load(again, tmp_path / "run.pt")
    assert torch.equal(again(x), model(x))
    with pytest.raises(ValueError, match="theta_cutoff is 0.9 in the file and 0.8 in the model"):
        ds.load(make(theta_cutoff=0.8), tmp_path / "run.pt", "torch-harmonics-0.9.3")


@pytest.mark.filterwarnings("error")
def test_a_note_of_our_version_is_no_record(tmp_path):
    model, again = conv(), conv()
    torch.save({"model": model.state_dict(), "versions": {"discosphere": "0.1.0"}}, tmp_path / "run.pt")
    ds.load(again, tmp_path / "run.pt", "torch-harmonics-0.9.3")
    assert torch.equal(again.weight, model.weight)


def test_a_record_is_copied_and_never_pickled_in_place_of_its_state():
    record = ds.LayerRecord(conv())
    assert copy.deepcopy(record).state_dict() == record.state_dict()
    with pytest.raises(TypeError, match=r"store its state_dict\(\)"):
        torch.save({"layers": record}, io.BytesIO())
