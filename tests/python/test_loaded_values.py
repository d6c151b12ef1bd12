"""After `load`, a model holds the file's values up to rounding, or is as it was."""

import math

import pytest
import safetensors.torch
import torch
from torch import float16, float32, float64, int64

import discosphere as ds
from support import conv, randomized

FLOAT8 = [
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]


def holding(**buffers):
    model = torch.nn.Module()
    for name, tensor in buffers.items():
        model.register_buffer(name, tensor)
    return model


def load_into(dtype, saved, path):
    ds.save(holding(b=saved), path)
    ds.load(model := holding(b=torch.ones(saved.shape).to(dtype)), path)
    return model.b


@pytest.mark.parametrize(
    ("value", "saved", "live", "message"),
    [
        (2**40 + 5, int64, torch.int32, "holds 1099511627781, which does not fit int32 and would become 5"),
        (-1, torch.int8, torch.uint8, "would become 255"),
        (-1, int64, torch.uint64, "does not fit uint64"),
        (2**63, torch.uint64, int64, "does not fit int64"),
        (2**24 + 1, int64, float32, "would become 16777216"),
        (2**53 + 1, int64, float64, "integers that float64 would round"),
        (2**24 + 1, int64, torch.complex64, "would become 16777216"),
        (257, torch.int16, torch.bfloat16, "would become 256"),
        (70000, torch.int32, float16, "too large for float16"),
        (1e300, float64, float32, "too large for float32 and would become inf"),
        (-3.4e38, float32, torch.bfloat16, "too large for bfloat16 and would become -inf"),
        (1e5, torch.bfloat16, float16, "too large for float16"),
        (1e300, float64, torch.complex64, "too large for complex64"),
        (500, float32, torch.float8_e4m3fn, "does not fit float8_e4m3fn"),
        (math.inf, float32, torch.float8_e4m3fn, "does not fit"),
        (1e6, float32, torch.float8_e5m2fnuz, "would become -?nan"),
        (-2, float32, torch.float8_e8m0fnu, "would become 2"),
        (1e-12, float32, float16, "too small for float16"),
        (0.5, float32, int64, "type float32 in the file and int64 in the model"),
        (2, int64, torch.bool, "int64 in the file and bool"),
        (1j, torch.complex64, float64, "complex64 in the file and float64"),
    ],
    ids=str,
)
def test_a_cast_that_destroys_a_value_is_refused(path, value, saved, live, message):
    ds.save(holding(a=torch.zeros(2), b=torch.tensor([0, value], dtype=saved)), path)
    model = holding(a=torch.ones(2), b=torch.ones(2).to(live))
    with pytest.raises(ValueError, match=f'tensor "b" .*{message}'):
        ds.load(model, path)
    assert (model.a.tolist(), model.b.tolist()) == ([1, 1], [1, 1])


def test_a_destroyed_value_is_found_in_a_large_tensor_and_in_an_imaginary_part(path):
    saved = torch.zeros(3_000_000, dtype=torch.complex128)
    saved[-1] = 1e300j
    torch.save({"b": saved}, path)
    with pytest.raises(ValueError, match="1e\\+300"):
        ds.load(holding(b=torch.zeros(len(saved), dtype=torch.complex64)), path)


@pytest.mark.parametrize("live", [float32, torch.bfloat16, float16, torch.complex64, *FLOAT8], ids=str)
def test_rounding_is_accepted(path, live):
    saved = torch.cat([torch.logspace(-60, 2.3, 100_000, dtype=float64), torch.tensor([0, math.nan])])
    if live not in FLOAT8:
        saved = torch.cat([saved, -saved, torch.tensor([math.inf, -math.inf, 65519])])
    found = load_into(live, saved, path)
    assert torch.equal(found.view(torch.uint8), saved.to(live).view(torch.uint8))


@pytest.mark.parametrize("live", [torch.int8, torch.uint16, float16, torch.complex64], ids=str)
def test_integers_that_fit_are_accepted(path, live):
    assert load_into(live, torch.tensor([0, 1, 127]), path).tolist() == [0, 1, 127]
    assert load_into(live, torch.tensor(True), path).item() == 1
    assert load_into(live, torch.zeros(0, 3, dtype=int64), path).shape == (0, 3)


def test_weights_that_are_only_noise_may_vanish(path):
    layer = conv()
    layer.bias.data.fill_(1e-12)
    ds.save(layer, path)
    ds.load(narrow := randomized(conv()).half(), path)
    assert not narrow.bias.any()


@pytest.mark.parametrize(
    ("saved", "live"),
    [(torch.tensor(1e-8), float16), (torch.full((3,), 1e-60, dtype=float64), float32)],
    ids=str,
)
def test_other_parameters_may_not_vanish(path, saved, live):
    ds.save(torch.nn.ParameterList([saved]), path)
    with pytest.raises(ValueError, match="would become all zeros"):
        ds.load(torch.nn.ParameterList([torch.ones_like(saved, dtype=live)]), path)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_every_float8_type_goes_to_and_from_safetensors(path, dtype):
    values = torch.tensor([0.5, 2, 8]).to(dtype)
    safetensors.torch.save_file({"b": values}, path)
    ds.load(wide := holding(b=torch.zeros(3)), path)
    assert wide.b.tolist() == load_into(dtype, values, path).tolist() == [0.5, 2, 8]
    assert [(name, entry["data"]) for name, entry in safetensors.deserialize(path.read_bytes())] == [
        ("b", bytes(values.view(torch.uint8).tolist()))
    ]


def test_tied_parameters_take_equal_tensors_only(path):
    def tied():
        model = torch.nn.Sequential(conv(), conv())
        model[1].weight = model[0].weight
        return model

    ds.save(saved := tied(), path)
    ds.load(model := tied(), path)
    assert torch.equal(model[1].weight, saved[0].weight)
    ds.save(torch.nn.Sequential(conv(), conv()), path)
    with pytest.raises(ValueError, match='"0.weight" and "1.weight" are tied in the model and differ'):
        ds.load(model, path)
    assert torch.equal(model[0].weight, saved[0].weight)


VIEWS = {
    "the same": lambda memory: (memory, memory),
    "three times": lambda memory: (memory, memory, memory),
    "transposed": lambda memory: (memory, memory.T),
    "overlapping": lambda memory: (memory[:3], memory[2:]),
    "parts of a whole": lambda memory: (memory, memory[0], memory[3]),
    "another type": lambda memory: (memory.view(torch.int32), memory),
    "another storage": lambda memory: (memory, torch.from_numpy(memory.numpy())),
}


def viewing(views, memory):
    return holding(**dict(zip("abc", views(memory), strict=False)))


@pytest.mark.parametrize("name", VIEWS)
def test_views_of_one_memory_must_agree_where_they_meet(path, name):
    values = torch.randn(4, 4)
    values[2, 2] = math.nan
    ds.save(saved := viewing(VIEWS[name], values), path)
    ds.load(model := viewing(VIEWS[name], memory := torch.zeros(4, 4)), path)
    torch.testing.assert_close(memory, values, rtol=0, atol=0, equal_nan=True)
    *_, last = state = saved.state_dict()
    torch.save(state | {last: state[last] + 1}, path)
    with pytest.raises(ValueError, match=f'and "{last}" are tied'):
        ds.load(model, path)
    torch.testing.assert_close(memory, values, rtol=0, atol=0, equal_nan=True)


def test_interleaved_views_are_not_tied(path):
    ds.save(holding(a=torch.ones(3), b=torch.full((3,), 2.0)), path)
    ds.load(viewing(lambda memory: memory.unbind(1), memory := torch.zeros(3, 2)), path)
    assert memory.tolist() == [[1, 2]] * 3


def test_a_tensor_that_cannot_be_written_leaves_the_others_as_they_were(path):
    ds.save(holding(a=torch.ones(2), b=torch.ones(2), c=torch.ones(2)), path)
    model = holding(a=torch.zeros(2), b=torch.zeros(1).expand(2), c=torch.zeros(2))
    with pytest.raises(RuntimeError, match="single memory location"):
        ds.load(model, path)
    assert not any(tensor.any() for tensor in model.buffers())


def test_a_file_without_values_is_refused(path):
    torch.save({"b": torch.ones(2, device="meta")}, path)
    with pytest.raises(ValueError, match='"b" was saved from the meta device'):
        ds.load(holding(b=torch.ones(2)), path)
