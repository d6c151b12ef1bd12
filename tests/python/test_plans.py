"""Layers hold their plans, and take their parameters from one description."""

import copy
import gc
import math
import pickle

import pytest
import torch

import discosphere as ds
from discosphere import _native
from support import FINE, assert_close, conv, field, randomized, step


def test_a_layer_keeps_its_plan_when_the_cache_is_cleared(layer):
    x = field()
    expected = step(layer, layer, x)
    ds.clear_cache()
    assert _native.plan_of_any_kind(layer._spec, b"") is layer._plan
    assert pickle.loads(pickle.dumps(layer))._plan is copy.deepcopy(layer)._plan is layer._plan
    assert_close(step(layer, layer, x), expected, 0)


def test_clearing_frees_a_table_that_no_layer_holds():
    layer = conv(theta_cutoff=0.8765)
    spec, size = layer._spec, layer._plan.nbytes
    del layer
    gc.collect()
    assert _native.plan_of_any_kind(spec, b"").nbytes == size > len(spec)
    ds.clear_cache()
    assert _native.plan_of_any_kind(spec, b"").nbytes == len(spec)


def test_a_graph_and_an_exported_program_outlive_their_layer_and_the_cache(make_layer):
    layer, x = randomized(make_layer()), field()
    expected = layer(x).detach(), torch.autograd.grad(layer(x).square().sum(), x)[0]
    program, loss = torch.export.export(layer, (x,)).module(), layer(x).square().sum()
    del layer
    gc.collect()
    ds.clear_cache()
    (gradient,) = torch.autograd.grad(loss, x)
    ds.clear_cache()
    assert_close((program(x), gradient), expected, 0)


def test_reset_parameters_starts_again_from_the_same_seed(make_layer):
    torch.manual_seed(5)
    layer = make_layer()
    expected = copy.deepcopy(layer.state_dict())
    if not expected:
        assert not hasattr(layer, "reset_parameters")
        return
    randomized(layer)
    torch.manual_seed(5)
    layer.reset_parameters()
    assert_close(list(layer.state_dict().values()), list(expected.values()), 0)


def attention(local, scale):
    if local:
        return ds.NeighborhoodAttentionS2(4, FINE, FINE, theta_cutoff=0.6, scale=scale)
    return ds.AttentionS2(4, 1, FINE, FINE, scale=scale)


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("start", [0.25, [0.5, 1.0, -2.0, 3.0]])
def test_a_learned_scale_is_reset_to_where_it_started(local, start):
    layer = randomized(attention(local, torch.nn.Parameter(torch.tensor(start))))
    layer = pickle.loads(pickle.dumps(layer))
    layer.reset_parameters()
    assert layer.scale.tolist() == start


@pytest.mark.parametrize("local", [True, False])
def test_a_learned_scale_made_on_the_meta_device_starts_at_the_default(local):
    with torch.device("meta"):
        layer = attention(local, torch.nn.Parameter(torch.tensor(0.25)))
    randomized(layer.to_empty(device="cpu")).reset_parameters()
    assert layer.scale.item() == 1 / math.sqrt(4)


@pytest.mark.parametrize("removed", ["q_bias", "k_bias"])
def test_reset_parameters_follows_what_the_layer_has_now(removed):
    layer = randomized(attention(True, torch.nn.Parameter(torch.arange(4.0))))
    setattr(layer, removed, None)
    layer.scale = torch.nn.Parameter(torch.tensor([0.75]))
    layer.reset_parameters()
    assert not any(value.any() for name, value in layer.named_parameters() if "bias" in name)
    assert layer.scale.item() == 0.75


def test_reset_parameters_leaves_a_fixed_scale():
    scale = torch.tensor(0.25, requires_grad=True).exp()
    loss = scale.square()
    attention(True, scale).reset_parameters()
    loss.backward()  # raises if the scale was written to
    assert scale.item() == pytest.approx(math.exp(0.25))


class OwnGetState(ds.AttentionS2):
    def __getstate__(self):
        return dict(vars(self))


class OwnSetState(ds.AttentionS2):
    def __setstate__(self, state):
        vars(self).update(state)


class OwnState(OwnGetState, OwnSetState):
    pass


@pytest.mark.parametrize("kind", [OwnGetState, OwnSetState, OwnState])
def test_a_subclass_may_pickle_itself(kind):
    layer, x = randomized(kind(4, 2, FINE, FINE)), field()
    again = copy.deepcopy(pickle.loads(pickle.dumps(layer)))
    assert_close(again(x), layer(x), 0)
    assert again._plan is layer._plan
