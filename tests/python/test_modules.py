"""Copying, saving, placing and distributing layers."""

import copy
import gc
import os
import pickle
from datetime import timedelta

import pytest
import torch

import discosphere as ds
from support import LAYERS, ROOT, assert_close, field, randomized, run_python, step


def test_a_deep_copy_has_its_own_parameters(layer):
    x, twin = field(), copy.deepcopy(layer)
    expected = step(layer, layer, x)
    randomized(layer)
    del layer
    gc.collect()
    assert_close(step(twin, twin, x), expected, 0)


def test_a_parametrized_convolution_can_be_copied():
    layer, x = torch.nn.utils.parametrizations.spectral_norm(LAYERS["conv"]()).eval(), field()
    assert torch.equal(copy.deepcopy(layer)(x), layer(x))


def test_pickled_layers_run_in_a_new_process(tmp_path):
    layers, x = [randomized(make()) for make in LAYERS.values()], field()
    (tmp_path / "layers.pkl").write_bytes(pickle.dumps((layers, x)))
    script = (
        f"import pickle, sys, torch; sys.path.append({str(ROOT / 'tests' / 'python')!r})\n"
        "layers, x = pickle.load(open('layers.pkl', 'rb'))\n"
        "torch.save([layer(x) for layer in layers], 'y.pt')"
    )
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_close(torch.load(tmp_path / "y.pt"), [layer(x) for layer in layers])


def test_built_on_the_meta_device(make_layer, layer):
    with torch.device("meta"):
        empty = make_layer()
    x = field()
    assert all(parameter.is_meta for parameter in empty.parameters())
    assert empty(x.to("meta")).shape == layer(x).shape
    empty.to_empty(device="cpu").load_state_dict(layer.state_dict())
    assert torch.equal(empty(x), layer(x))


def test_second_derivatives_on_the_meta_device(layer):
    x = field().to("meta").requires_grad_()
    (first,) = torch.autograd.grad(layer.to("meta")(x).square().sum(), x, create_graph=True)
    assert torch.autograd.grad(first.square().sum(), x)[0].shape == x.shape


def test_casting_does_not_round_the_tables(layer):
    x, state = field(dtype=torch.float64), copy.deepcopy(layer.double().state_dict())
    expected = layer(x)
    layer.bfloat16().double().load_state_dict(state)
    assert torch.equal(layer(x), expected)


class SumOfSquares(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(randomized(make()) for make in LAYERS.values())

    def forward(self, x):
        return sum(layer(x).square().mean() for layer in self.layers)


def train_one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=120), world_size=2, rank=rank
    )
    torch.manual_seed(rank)  # DistributedDataParallel then hands out rank 0's parameters
    model = SumOfSquares()
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        model.zero_grad()
        wrapped(torch.load(folder / "x.pt")[rank]).backward()
    torch.save([parameter.grad for parameter in model.parameters()], folder / f"grads{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this PyTorch has no distributed support")
def test_distributed_data_parallel_averages_the_gradients(tmp_path):
    model = SumOfSquares()
    x = torch.stack([field(), field()]).detach()
    torch.save(x, tmp_path / "x.pt")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    expected = torch.autograd.grad(model(x.flatten(0, 1)), list(model.parameters()))
    for rank in range(2):
        found = torch.load(tmp_path / f"grads{rank}.pt")
        assert_close(*(torch.cat([grad.flatten() for grad in grads]) for grads in (found, expected)))


@pytest.mark.parametrize("shape", [(3,), (2, 1, 1, 1, 1), (5, 1)])
def test_a_scale_of_the_wrong_shape_is_named(shape):
    layer = ds.NeighborhoodAttentionS2(4, (9, 12), (9, 12), scale=torch.ones(shape))
    with pytest.raises(RuntimeError, match=r"scale has shape \[.*\]; expected one number, or a shape"):
        layer(torch.randn(1, 4, 9, 12))
