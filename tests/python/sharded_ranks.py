"""What each process of test_sharded.py does. Usage: sharded_ranks.py FOLDER"""

import errno
import os
import re
import resource
import signal
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest import mock

import frozen
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import discosphere as ds
from support import COARSE, NEW, OLD, assert_close, bumps, conv, field, randomized

FROZEN = frozen.FOLDER / "network.safetensors"
MIB = 1 << 20


def network(seed=0, **options):
    """Has uneven and empty shards, a stored table, a tie, and buffers of several widths."""
    torch.manual_seed(seed)
    scale = nn.Parameter(torch.tensor([0.7]))
    custom = ds.FilterBasis.custom(3, bumps)
    model = nn.Sequential(
        conv(**options),
        nn.BatchNorm2d(6),
        ds.NeighborhoodAttentionS2(6, COARSE, COARSE, scale=scale, theta_cutoff=1.1, out_channels=3),
        ds.DiscreteContinuousConvS2(3, 3, COARSE, COARSE, None, custom, theta_cutoff=1.1),
        nn.Conv2d(3, 3, 1),
        nn.Conv2d(3, 3, 1),
    )
    model[5].weight = model[4].weight
    model[1].running_mean.normal_()
    model.register_buffer("mask", torch.rand(5) > 0.5)
    return randomized(model).eval()


def sharded(model, mesh=None, **options):
    """The root keeps the parameters of all but two layers."""
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh or WORLD, **options)
    return model


def whole(model):
    state = model.state_dict()
    return {name: t.full_tensor() if isinstance(t, DTensor) else t.clone() for name, t in state.items()}


def assert_same(model, serial):
    torch.testing.assert_close(whole(model), serial.state_dict(), rtol=0, atol=0)


def assert_same_outputs(model, serial):
    x = field()
    with torch.no_grad():
        assert_close(model(x), serial(x))


def own(name):
    return Path(f"{name}-{RANK}")


def saved(serial, name, save=ds.save):
    dist.barrier()
    if RANK == 0:
        save(serial, name)
    dist.barrier()
    return Path(name)


def assert_saves_like(model, serial):
    ds.save(model, "model")
    content = Path("model").read_bytes()  # without a barrier
    ds.save(serial, own("serial"))
    assert content == own("serial").read_bytes()


def assert_refused(model, path, message, kind=ValueError, **options):
    before = whole(model)
    with pytest.raises(kind, match=message):
        ds.load(model, path, **options)
    torch.testing.assert_close(whole(model), before, rtol=0, atol=0)


@contextmanager
def disk_full(rank, after):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if rank == RANK:
        resource.setrlimit(resource.RLIMIT_FSIZE, (after, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def every_layout_has_the_serial_file():
    def even_axis(parameter):
        return Shard(1) if parameter.ndim > 1 and parameter.shape[1] % 2 == 0 else None

    names = ("replicate", "shard")
    for options in (
        {},
        {"mesh": init_device_mesh("cpu", (1, 2), mesh_dim_names=names)},
        {"mesh": init_device_mesh("cpu", (2, 1), mesh_dim_names=names)},
        {"shard_placement_fn": even_axis},
    ):
        model, serial, other = sharded(network(), **options), network(), network(1)
        assert_same_outputs(model, serial)
        assert not isinstance(model[3].weight, DTensor)  # the root stays whole after a forward pass
        assert_saves_like(model, serial)
        in_file = safetensors.torch.load_file("model")
        del in_file["__table__.3"]
        torch.testing.assert_close(in_file, serial.state_dict(), rtol=0, atol=0)
        assert_same_outputs(model, serial)
        ds.load(model, saved(other, "other"))
        assert_same_outputs(model, other)
        assert_same(model, other)


def an_axis_that_is_split_twice():
    """As FSDP does after tensor parallelism. On two ranks only a placement made by hand leaves gaps."""
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("data", "tensor"))
    serial, other, model = (nn.Linear(3, 7) for _ in range(3))
    model.load_state_dict(serial.state_dict())
    model.weight = nn.Parameter(distribute_tensor(model.weight.detach(), mesh["tensor"], [Shard(0)]))
    assert_saves_like(fully_shard(model, mesh=mesh["data"]), serial)
    ds.load(model, saved(other, "other"))
    assert_same(model, other)

    values = torch.randn(8, 3)
    rows = values[[2, 3, 6, 7] if RANK else [0, 1, 4, 5]]
    model = nn.ParameterList([DTensor.from_local(rows.clone(), WORLD, [_StridedShard(0, split_factor=2)])])
    assert_saves_like(model, nn.ParameterList([values]))
    ds.load(model, saved(nn.ParameterList([-values]), "negated"))
    assert torch.equal(model[0].to_local(), -rows)


def every_bit_is_kept():
    serial = nn.ParameterList([torch.tensor([-0.0, torch.nan, -torch.inf, 1e-45, -torch.nan])])
    model = nn.ParameterList([distribute_tensor(serial[0].detach(), WORLD, [Shard(0)])])
    assert_saves_like(model, serial)


def training_resumes_at_another_size():
    def train(model):
        torch.manual_seed(5)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        optimizer.zero_grad()
        model(field()).square().mean().backward()
        optimizer.step()

    alone = DeviceMesh("cpu", [1])
    serial, pair = network(), sharded(network())
    train(pair)
    ds.save(pair, "two")
    if RANK == 1:  # rank 0 takes no part
        ds.load(single := sharded(network(1), alone), "two")
        train(single)
        ds.save(single, "one")
    dist.barrier()
    ds.load(pair, "one")
    train(pair)
    for _ in range(3):
        train(serial)
    assert_close(whole(pair).values(), serial.state_dict().values())
    assert_same_outputs(pair, serial)


def wrappers_meta_and_mixed_precision():
    serial = network()
    model = network(1).to("meta")
    model[5].weight = model[4].weight
    model[0] = checkpoint_wrapper(model[0])
    sharded(model, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    with pytest.raises(ValueError, match="to_empty"):
        ds.load(model, saved(serial, "serial"))
    with pytest.raises(ValueError, match="on meta"):
        ds.save(model, "model")
    compiled = torch.compile(model.to_empty(device="cpu"), backend="eager")
    ds.load(compiled, "serial")
    model[0](field())
    ds.save(compiled, "model")
    ds.load(back := network(1), "model")
    assert_same(back, serial)


def tables_are_handed_over():
    def make():
        model = frozen.network()
        return model, fully_shard(model[-1], mesh=WORLD)

    (model, last), serial = make(), frozen.network()
    x = torch.randn(1, last.weight.shape[1] * last.groups, last.nlat_in, last.nlon_in)
    spec = last._spec
    hook = model.register_load_state_dict_post_hook(lambda *_: int("nonsense") if RANK else None)
    assert_refused(model, FROZEN, "nonsense")
    assert last._spec == spec
    hook.remove()
    for either in (model, serial):
        ds.load(either, FROZEN)
    assert_close(last(x), serial[-1](x))
    assert_saves_like(model, serial)

    dcp.save({"model": model, "layers": ds.LayerRecord(model)}, checkpoint_id="tables")
    model, last = make()
    dcp.load({"model": model, "layers": ds.LayerRecord(model)}, checkpoint_id="tables")
    assert_close(last(x), serial[-1](x))


def pickles():
    def compress(_, name):
        with zipfile.ZipFile("old.pt") as plain, zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as packed:
            for member in plain.namelist():
                packed.writestr(member, plain.read(member))

    serial, model = randomized(conv(convention=OLD)), fully_shard(conv(convention=OLD), mesh=WORLD)
    path = saved({"model_state": serial.state_dict(), "epoch": 3}, "old.pt", torch.save)
    assert_refused(model, path, "which release")
    assert_refused(model, saved(None, "packed.pt", compress), "compressed.*to-safetensors", convention=OLD)
    torch.save(model.state_dict(), own("shards"))
    assert_refused(model, own("shards"), "DTensor", convention=OLD)
    with pytest.raises(ValueError, match="is a DTensor in the file"):
        ds.load(serial, own("shards"), OLD)
    ds.load(model, path, OLD)
    assert_same(model, serial)


def casts_and_ties_are_checked():
    serial, narrow = network(), sharded(network(1).half())
    serial[0].weight.data[-1] = 1e6
    assert_refused(narrow, saved(serial, "large"), "too large for float16")
    serial = network().double()
    serial[0].bias.data[:3] = 1e-60  # all of rank 0's shard, and not all of the tensor
    ds.load(model := sharded(network(1)), saved(serial, "tiny"))
    assert_same(model, serial.float())
    serial[5].weight = nn.Parameter(serial[4].weight.detach().clone())
    serial[5].weight.data[-1] += 1  # only in rank 1's shard
    assert_refused(model, saved(serial, "untied"), '"4.weight" and "5.weight" are tied')
    serial = network()
    for either in (serial, model):
        either.register_buffer("end", either[1].running_mean[4:])
    ds.load(model, saved(serial, "views"))
    serial.end = serial.end + 1
    assert_refused(model, saved(serial, "views"), '"1.running_mean" and "end" are tied')


def a_failed_save_raises_everywhere():
    model, path = sharded(network(1)), saved(network(), "kept")
    content = path.read_bytes()
    with pytest.raises(FileNotFoundError, match="cannot write"):
        ds.save(model, "missing/model")
    with disk_full(0, len(content) - 200), pytest.raises(OSError, match="cannot write") as raised:
        ds.save(model, path)
    assert raised.value.errno == errno.EFBIG
    with pytest.raises(ValueError, match="give all ranks the same path"):
        ds.save(model, own("kept"))
    with pytest.raises(ValueError, match="model on rank 1 differs.*theta_cutoff is 0.9 in the file and 1 in"):
        ds.save(sharded(network(theta_cutoff=1.0 if RANK else 0.9)), path)
    with pytest.raises(ValueError, match="rank 1 calls save while rank 0 calls load"):
        (ds.save if RANK else ds.load)(model, path)
    model.mask = model.mask[RANK:]
    with pytest.raises(ValueError, match=r'"mask" is BOOL\[4\] on rank 1 and BOOL\[5\] on rank 0'):
        ds.save(model, path)
    sums = nn.ParameterList([DTensor.from_local(torch.ones(2), WORLD, [Partial()])])
    with pytest.raises(ValueError, match="placement Partial"):
        ds.save(sums, path)
    assert path.read_bytes() == content
    assert not list(Path().glob(".discosphere*"))
    saved(0o444, "kept", lambda mode, name: os.chmod(name, mode))
    with pytest.raises(PermissionError, match="read-only"):
        ds.save(sharded(network()), path)


def a_rank_that_saves_alone_is_told():
    impatient = DeviceMesh.from_group(dist.new_group(), "cpu")
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), impatient.get_group())
    weights = nn.ParameterList([DTensor.from_local(torch.ones(2), impatient, [Shard(0)])])
    if RANK == 0:
        with pytest.raises(RuntimeError, match="all ranks of a sharded model must call save and load"):
            ds.save(weights, "model")


def a_failed_load_changes_no_rank():
    model, path = sharded(network(1)), saved(network(), "good")
    damaged = saved(path.read_bytes()[:-1] + b"\x07", "damaged", lambda data, to: Path(to).write_bytes(data))
    for odd in (RANK == 0, RANK == 1):
        assert_refused(model, "missing" if odd else path, "missing", FileNotFoundError)
        assert_refused(model, damaged if odd else path, "checksum")
        assert_refused(model, 7.5 if odd else path, "float", TypeError)
        assert_refused(sharded(network(1, theta_cutoff=1.0 if odd else 0.9)), path, "theta_cutoff is 0.9")
        hook = model[4].register_load_state_dict_pre_hook(lambda *_, odd=odd: 1 / (not odd))
        assert_refused(model, path, "division", ZeroDivisionError if odd else RuntimeError)
        hook.remove()
    ds.save(network(RANK), own("stale"))
    assert_refused(model, own("stale"), "differs between the files of rank 1 and rank 0")
    with disk_full(1, 100):
        assert_refused(model, path, "set TMPDIR", OSError)

    def overwritten(make=tempfile.TemporaryFile, **options):
        """The backup comes between the checks and the copying."""
        with own("racing").open("r+b") as file:
            file.seek(-100, os.SEEK_END)
            file.write(b"\x01" * RANK)
        return make(**options)

    ds.save(network(), own("racing"))
    with mock.patch("tempfile.TemporaryFile", overwritten):
        assert_refused(model, own("racing"), "changed while it was being read")
    ds.load(model, path)
    assert_same(model, network())


def migration_keeps_the_outputs():
    def make():
        torch.manual_seed(0)
        options = {"convention": OLD, "theta_cutoff": 1.1}
        return randomized(
            nn.Sequential(
                conv(convention=OLD, basis_type="zernike", basis_norm_mode="support", kernel_shape=3),
                ds.NeighborhoodAttentionS2(6, COARSE, COARSE, k_channels=1, scale=0.3, **options),
            )
        )

    for last_axis in (None, lambda parameter: Shard(2) if parameter.ndim == 3 else None):
        serial, model = make(), fully_shard(make(), mesh=WORLD, shard_placement_fn=last_axis)
        assert_same_outputs(model, serial)
        assert ds.migrate(model, NEW) == []
        assert_same_outputs(model, serial)
        assert ds.migrate(serial, NEW) == []
        assert not torch.equal(serial[0].weight, make()[0].weight)
        assert_saves_like(model, serial)


def a_record_guards_a_distributed_checkpoint():
    model, other = sharded(network()), sharded(network(1, theta_cutoff=1.0))
    dcp.save({"model": model, "layers": ds.LayerRecord(model)}, checkpoint_id="../two ranks")
    with pytest.raises(ValueError, match="theta_cutoff is 0.9 in the file and 1 in the model"):
        dcp.load({"layers": ds.LayerRecord(other)}, checkpoint_id="../two ranks")
    assert_same(other, network(1))

    def save_alone(serial, name):
        dcp.save({"model": serial, "layers": ds.LayerRecord(serial)}, checkpoint_id=name, no_dist=True)

    folder = saved(network(2), "one rank", save_alone)
    dcp.load({"model": model, "layers": ds.LayerRecord(model)}, checkpoint_id=folder)
    assert_same(model, network(2))


def memory(kind):
    return int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def growth(function):
    """Of the process's peak resident memory."""
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    function()
    return memory("VmHWM") - before


def one_whole_tensor_at_a_time():
    def make():
        model = nn.Sequential(*(nn.Linear(2048, 2047, bias=False) for _ in range(5)))
        model[4].weight = model[3].weight
        by_columns = model[0].weight
        return fully_shard(model, mesh=WORLD, shard_placement_fn=lambda p: Shard(int(p is by_columns)))

    def assert_holds_one(function):
        grown = growth(function)
        print(f"grew by {grown / MIB:.1f} MiB")
        assert grown < (16 + 7) * MIB  # one tensor and the groups' buffers, but not one more shard of 8

    model = make()
    assert growth(lambda: whole(model)) > 4 * 16 * MIB  # the measure does see a gathered model
    assert_holds_one(lambda: ds.save(model, "large"))
    assert_holds_one(lambda: ds.load(model, "large"))
    # A mapped file counts as resident, although the system can take its pages back.
    path, held = saved(whole(model), "large.pt", torch.save), []
    model.register_load_state_dict_pre_hook(lambda *_: held.append(memory("RssAnon")))
    before = memory("RssAnon")
    ds.load(model, path)
    assert held[0] - before < 4 * MIB


CHECKS = [
    every_layout_has_the_serial_file,
    an_axis_that_is_split_twice,
    every_bit_is_kept,
    training_resumes_at_another_size,
    wrappers_meta_and_mixed_precision,
    tables_are_handed_over,
    pickles,
    casts_and_ties_are_checked,
    a_failed_save_raises_everywhere,
    a_rank_that_saves_alone_is_told,
    a_failed_load_changes_no_rank,
    migration_keeps_the_outputs,
    a_record_guards_a_distributed_checkpoint,
    one_whole_tensor_at_a_time,
]

if __name__ == "__main__":
    top, RANK = Path(sys.argv[1]), int(os.environ["RANK"])
    dist.init_process_group("gloo", (top / "store").as_uri(), timedelta(seconds=120), 2, RANK)
    WORLD = init_device_mesh("cpu", (2,))
    for check in CHECKS:
        (top / check.__name__).mkdir(exist_ok=True)
        os.chdir(top / check.__name__)
        torch.manual_seed(0)
        check()
        dist.barrier()
        print(f"passed {check.__name__}", flush=True)
    dist.destroy_process_group()
