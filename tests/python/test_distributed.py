"""Split layers on real processes, over loopback. tests/layers/distributed_test.cpp tries more meshes."""

import re

import pytest
import torch
import torch.distributed as dist
from ranks import LAYERS, gradients, pair, train
from torch.autograd import forward_ad

import discosphere as ds
from discosphere import distributed as dd
from support import FINE, ROOT, assert_close, field, import_torch_harmonics, run_python, started_ranks


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.mark.parametrize("scenario", ["equal serial", "new grids", "masked", "modules", "disagree"])
def test_four_processes(scenario, tmp_path):
    with started_ranks(4, "ranks.py", scenario, folder=tmp_path) as (ranks, logs):
        statuses = [process.wait(600) for process in ranks]
    assert statuses == [0] * 4, "\n".join(log.read_text()[-2000:] for log in logs)


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_lost_rank_gives_the_others_an_error(fate, tmp_path):
    """Their group's timeout is 5 s, and the wait here would end before the default group's."""
    with started_ranks(3, "ranks.py", fate, folder=tmp_path) as (ranks, logs):
        for rank in (0, 2):
            assert ranks[rank].wait(150) == 0, logs[rank].read_text()
            assert "raised an error" in logs[rank].read_text()


def torchrun(count, *arguments, cwd):
    launcher = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return run_python(*launcher, "--local-addr=127.0.0.1", f"--nproc-per-node={count}", *arguments, cwd=cwd)


def test_torch_harmonics_split_layers_are_patched_and_converted(tmp_path):
    import_torch_harmonics()
    result = torchrun(
        2, "-m", "discosphere", "run", ROOT / "tests" / "python" / "peer_ranks.py", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("all compared") == 2


def test_the_example_trains_alike_on_one_and_two_processes(tmp_path):
    def losses(count):
        result = torchrun(count, ROOT / "examples" / "train_split.py", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]

    alone = losses(1)
    assert alone[-1] < 0.8 * alone[0]
    assert losses(2) == pytest.approx(alone, rel=1e-4)


@pytest.fixture
def _alone_in_a_group(device, tmp_path, monkeypatch):
    """On NCCL for a GPU, which takes one rank per card."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    backend = "gloo" if device == "cpu" else "nccl"
    dist.init_process_group(backend, (tmp_path / "store").as_uri(), world_size=1, rank=0)
    dd.init(dist.group.WORLD, dist.group.WORLD)
    yield
    dd.finalize()
    dist.destroy_process_group()


@pytest.mark.usefixtures("_alone_in_a_group")
def test_split_layers_on_a_group_of_one_rank(device):
    for name, arguments, options in LAYERS:
        serial, split, inputs = pair(name, arguments, options)
        grad = torch.randn_like(serial(*inputs))
        expected = train(serial, serial, inputs, grad)
        split.to(device)
        # A group of one sends no halo. The wrapper's sums are what goes through the back end.
        model = torch.nn.parallel.DistributedDataParallel(split) if list(split.parameters()) else split
        for _ in range(2):  # on a GPU, only the first call compares the ranks
            found = train(model, split, [field.to(device) for field in inputs], grad.to(device))
            dd.sum_gradients(split)
            assert found[0].device.type == device
            assert_close([*found, gradients(split)], [*expected, gradients(serial)])


@pytest.mark.usefixtures("_alone_in_a_group")
def test_split_layers_refuse_transforms_and_tangents(device):
    def with_tangent(layer, x):
        with forward_ad.dual_level():
            layer(forward_ad.make_dual(x, x))

    for name, arguments, options in LAYERS:
        _, split, inputs = pair(name, arguments, options)
        x, *others = (field.detach().to(device) for field in inputs)
        split.to(device)

        def layer(x, split=split, others=others):
            return split(x, *others)

        for transform in (torch.func.vjp, lambda f, x: torch.vmap(f)(x[None]), with_tangent):
            with pytest.raises(RuntimeError, match="a split layer works neither"):
                transform(layer, x)


def test_without_groups_a_split_layer_is_the_serial_one():
    x = field()
    assert not dd.is_initialized()
    assert_close(dd.DistributedResampleS2(*FINE, 6, 10)(x[0]), ds.ResampleS2(*FINE, 6, 10)(x[0]))


def test_split_shapes_and_bad_arguments():
    assert dd.compute_split_shapes(721, 4) == [181, 180, 180, 180]
    assert dd.compute_split_shapes(5, num_chunks=2) == [3, 2]
    assert [part.shape[2] for part in dd.split_tensor_along_dim(field(), -2, 2)] == [5, 4]
    with pytest.raises(TypeError, match="azimuth_group is missing"):
        dd.init(polar_process_group=None)
    with pytest.raises(RuntimeError, match="distributed.init first"):
        dd.DistributedResampleS2(18, 12, 6, 10)(field())
    with pytest.raises(ValueError, match="size is 3, and cannot be split into 4"):
        dd.compute_split_shapes(3, 4)
    with pytest.raises(TypeError, match="polar_group is -100"):
        dd.init(-100, None)
    with pytest.raises(ValueError, match="algorithm"):
        dd.DistributedDiscreteContinuousConvS2(4, 4, FINE, FINE, 3, algorithm="fast")
