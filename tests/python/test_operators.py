"""The registered operators, called directly with arguments that do not fit together."""

import json
import math

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import discosphere as ds
from support import FINE, LAYERS, MASKED_LAYERS, SCATTERED, Recorder, dropping_attention, field, step

REFUSALS = (RuntimeError, ValueError, IndexError)


class AsExported(ds.NeighborhoodAttentionS2):
    """On points of which some have no area. It loads them in each call, as an exported program does."""

    def __init__(self):
        grid = ds.Grid.from_points(
            *SCATTERED.coords.T.unflatten(1, SCATTERED.shape),
            (SCATTERED.areas * (torch.arange(SCATTERED.npoints) % 5 != 0)).view(SCATTERED.shape),
        )
        super().__init__(grid, grid, 4, 2, theta_cutoff=0.8)

    def forward(self, x):
        return super().forward(x * torch.ops.discosphere.load_points(self._in_points, self._spec, "in"))


class Masked(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.mask = layer, torch.rand(FINE) < 0.7

    def forward(self, x):
        return self.layer(x, mask=self.mask)


class Winds(torch.nn.Module):
    def forward(self, x):
        return sum(ds.from_cartesian(*ds.to_cartesian(x, x.sin(), SCATTERED), SCATTERED))


ALL_LAYERS = LAYERS | {
    "attention with dropout": dropping_attention,
    "as exported": AsExported,
    "winds": Winds,
    "masked dropout": lambda: Masked(dropping_attention()),
    **{
        f"masked {name}": lambda name=name: Masked(MASKED_LAYERS[name]())
        for name in ("one-head attention", "fill", "conservative", "pool 1d")
    },
}


def calls_of(layer):
    """Under inference mode the whole-layer operators show too."""
    with Recorder() as recorder:
        step(layer, layer, field())
        with torch.inference_mode():
            layer(field())
    with Recorder() as forward_mode, torch.no_grad():
        torch.func.jvp(layer, (field(),), (field(),))
    return recorder.calls + [call for call in forward_mode.calls if "tangent" in call[0].name()]


def among_nans(tensor):
    """Dense in the layout that kernels take without a copy, so that reading past either end meets NaN."""
    order = [0, *range(2, tensor.dim()), 1] if tensor.dim() >= 4 else list(range(tensor.dim()))
    stored = tensor.permute(order)
    memory = torch.full((tensor.numel() + 2 * 4096,), math.nan).to(tensor.dtype)
    inside = memory[4096:-4096].view(stored.shape).copy_(stored)
    return inside.permute([order.index(axis) for axis in range(tensor.dim())])


def altered_tensors(tensor):
    for axis, size in enumerate(tensor.shape):
        for length in {0, size - 1}:
            yield among_nans(tensor.narrow(axis, 0, length))
        yield among_nans(torch.cat([tensor, tensor], axis))
    yield from (
        tensor[None],
        tensor.flatten(),
        tensor.sum(),
        tensor.to(torch.int32),
        tensor.to(torch.complex64),
    )
    yield from (among_nans(tensor.half()), tensor.to_sparse(), None)


def altered_fields(value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: altered} for altered in altered_fields(item))
    elif isinstance(value, list) and value:
        yield from ([*value[:-1], altered] for altered in altered_fields(value[-1]))
        yield from (value[:-1], value * 2)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield from (value + 1, value - 1, 0, -1, 2**62, 1e300)
    yield from (None, "x", [])


def alternatives(value):
    if isinstance(value, torch.Tensor):
        return altered_tensors(value)
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [0, -1, value + 1, 2**62]
    if isinstance(value, float):
        return [math.nan, math.inf, -0.5]
    if isinstance(value, str) and value.startswith("{"):
        spec = json.loads(value)
        windows = [{"in": rings, "out": [0, 5]} for rings in ([0, 10], [-1, 8], [3, 3], [0])]
        return [
            value[:-1],
            *map(json.dumps, [*altered_fields(spec), *(spec | {"window": w} for w in windows)]),
        ]
    return [torch.ones(3)] if value is None else ["", "x"]


@pytest.mark.parametrize("size", ["9.5", "9.0", "1e110", "18446744073709551615", "true"])
def test_a_size_in_a_spec_must_be_a_whole_number(size):
    layer = ds.ResampleS2(9, 12, 5, 6)
    saved = layer.__getstate__()
    saved["_spec"] = saved["_spec"].replace('"nlat":9', f'"nlat":{size}')
    with pytest.raises(ValueError, match="in place of a whole number; take it from a layer"):
        layer.__setstate__(saved)


@pytest.mark.parametrize("name", ALL_LAYERS)
def test_each_argument_in_turn_gives_an_error_or_a_clean_result(name):
    tried = refused = 0
    for operator, arguments in calls_of(ALL_LAYERS[name]()):
        leaves, structure = tree_flatten(arguments)
        variants = [
            tree_unflatten([*leaves[:i], other, *leaves[i + 1 :]], structure)
            for i, value in enumerate(leaves)
            for other in alternatives(value)
        ]
        for i, value in enumerate(arguments):
            if isinstance(value, list):
                variants += [
                    (*arguments[:i], other, *arguments[i + 1 :]) for other in ([], value[1:], value * 2)
                ]
        for variant in variants:
            tried += 1
            try:
                results = operator(*variant)
            except REFUSALS as error:
                refused += 1
                if "INTERNAL ASSERT" in str(error):
                    raise
            else:
                assert all(result.isfinite().all() for result in tree_leaves(results)), (operator, variant)
    assert refused > 0.7 * tried > 0


def test_every_operator_with_a_kernel_is_tried():
    tried = {operator.name() for make in ALL_LAYERS.values() for operator, _ in calls_of(make())}
    public = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("discosphere::")}
    with_dropout = {"discosphere::_attention_tangent_in_blocks"}
    assert tried == {name for name in public if "::_" not in name} | with_dropout
