"""torch-harmonics' split layers, patched and converted: torchrun -m discosphere run peer_ranks.py"""

import copy
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch_harmonics as th
import torch_harmonics.distributed as thd
from peer_layers import CALLS, COARSE, FINE, ROUNDING_DEPENDENT
from ranks import block, expect_like_serial
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import discosphere as ds
from support import assert_close, randomized

LAYERS = [
    *(call for call in CALLS if call[0] != "AttentionS2"),
    ("DiscreteContinuousConvS2", (4, 3, FINE, FINE), ROUNDING_DEPENDENT),
    ("DiscreteContinuousConvS2", (4, 3, FINE, COARSE, 3), {"polar_mode": "reduce-scatter"}),
    ("NeighborhoodAttentionS2", (4, FINE, FINE, "equiangular", "legendre-gauss"), {"theta_cutoff": 0.5}),
    ("NeighborhoodAttentionS2", (4, COARSE, FINE, "lobatto"), {"theta_cutoff": 0.5}),
]


def build(library, name, args, options):
    torch.manual_seed(0)
    return randomized(getattr(library, name)(*args, **copy.deepcopy(options)))


def compare_all():
    """With their serial layers, since their split attention needs a GPU."""
    for name, args, options in LAYERS:
        ds.patch()
        patched = build(thd, f"Distributed{name}", args, options)
        ds.unpatch()
        converted = ds.convert(build(thd, f"Distributed{name}", args, options))
        serial = build(th, name, args, {key: options[key] for key in options.keys() - {"polar_mode"}})
        inputs = [torch.randn(2, 4, serial.nlat_in, serial.nlon_in)]
        if "Attention" in name:
            inputs = [torch.randn(2, 4, *FINE), *inputs * 2]
        for split in (patched, copy.deepcopy(converted)):
            assert type(split) is getattr(ds.distributed, f"Distributed{name}")
            expect_like_serial(serial, split, inputs, lambda layer: layer, 1e-5)


def edit_one_rank():
    layer = build(thd, "DistributedDiscreteContinuousConvS2", (4, 3, FINE, FINE, 3), {})
    if dist.get_rank() == 1:
        layer.forward = layer.forward
    with pytest.warns(UserWarning, match="its forward method was replaced"):
        assert ds.convert(layer) is layer


def convert_without_our_init():
    theirs = build(thd, "DistributedDiscreteContinuousConvS2", (4, 3, FINE, FINE, 3), {})
    x = block(torch.randn(1, 4, *FINE))
    ds.distributed.finalize()
    assert_close(copy.deepcopy(ds.convert(theirs))(x), theirs(x))


def follow_their_new_groups():
    ds.distributed.finalize()
    for groups in ((dist.group.WORLD, None), (None, dist.group.WORLD)):
        thd.init(*groups)
        layer = ds.convert(thd.DistributedResampleS2(*FINE, *COARSE))
        assert copy.deepcopy(layer).comm_size_polar == thd.polar_group_size()


def leave_what_fsdp_manages():
    """A forward pass leaves whole copies of the root's parameters."""
    model = torch.nn.Sequential(th.DiscreteContinuousConvS2(4, 3, FINE, FINE, 3))
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))(torch.randn(1, 4, *FINE))
    with pytest.warns(UserWarning, match="convert the model before sharding it"):
        assert type(ds.convert(model)[0]) is th.DiscreteContinuousConvS2


def build_on_one_rank():
    group = dist.new_group()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), group)
    thd.init(group, None)
    if dist.get_rank() == 0:
        with pytest.raises(ConnectionError, match="build or convert it on all of them"):
            thd.DistributedDiscreteContinuousConvS2(4, 3, FINE, FINE, **ROUNDING_DEPENDENT)
    dist.barrier()


# Their split attention asks for launch sizes while it is built, and their wheel for CPUs has no answer.
torch.library.impl("attention_kernels::split_csr_rows", "cpu", lambda *_: (0, 0, 0))
warnings.filterwarnings("error", ".*discosphere")
dist.init_process_group("gloo", timeout=timedelta(seconds=120))
assert type(th.ResampleS2(*FINE, *COARSE)) is ds.ResampleS2
for groups in ((dist.group.WORLD, None), (None, dist.group.WORLD)):
    thd.init(*groups)
    assert (ds.distributed.polar_group(), ds.distributed.azimuth_group()) == groups
    compare_all()
    edit_one_rank()
    convert_without_our_init()
    ds.patch()
build_on_one_rank()
ds.unpatch()
follow_their_new_groups()
leave_what_fsdp_manages()
print("all compared")
dist.destroy_process_group()
