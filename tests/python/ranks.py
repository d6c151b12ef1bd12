"""What each process of test_distributed.py does. Usage: ranks.py SCENARIO FOLDER"""

import copy
import os
import pickle
import signal
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

import discosphere as ds
from discosphere import distributed as dd
from support import assert_close, bumps, randomized, scattered

FINE, COARSE, TALL = (13, 15), (7, 10), (61, 9)
CUSTOM = ds.FilterBasis.custom(3, bumps)
MEAN = {"basis_norm_mode": "mean"}

# The class and its arguments. A cutoff of 1.4 reaches past the next rank, and 0.11 on TALL lets work
# overlap the halo's travel.
LAYERS = [
    (
        "DiscreteContinuousConvS2",
        (4, 6, FINE, COARSE, (2, 2), "morlet"),
        {"theta_cutoff": 1.4, "groups": 2, **MEAN},
    ),
    ("DiscreteContinuousConvS2", (4, 3, TALL, TALL, (3, 4)), {"theta_cutoff": 0.11, **MEAN}),
    ("DiscreteContinuousConvS2", (4, 3, TALL, TALL, None, CUSTOM), {"theta_cutoff": 0.11, "bias": False}),
    ("DiscreteContinuousConvTransposeS2", (4, 3, COARSE, FINE, (3,)), {"algorithm": "spectral", **MEAN}),
    ("NeighborhoodAttentionS2", (4, FINE, FINE), {"theta_cutoff": 1.4, "num_heads": 2, "use_qknorm": True}),
    ("NeighborhoodAttentionS2", (4, FINE, COARSE), {"theta_cutoff": 0.6}),
    ("NeighborhoodAttentionS2", (4, COARSE, FINE), {"theta_cutoff": 0.6, "num_heads": 2, "out_channels": 6}),
    ("ResampleS2", (*COARSE, *FINE), {"grid_in": "legendre-gauss"}),
    ("ResampleS2", (*COARSE, *FINE), {"grid_in": "legendre-gauss", "mode": "bilinear-spherical"}),
]

NESTED, REDUCED, GAUSSIAN = (
    ds.Grid.healpix(4, "nested"),
    ds.Grid.octahedral(3),
    ds.Grid("legendre-gauss", 6, 40),
)
STATIONS, BOX = scattered((61,)), ds.Grid.from_latlon(range(10, 71, 10), range(-40, 51, 15))
SOUTH_FIRST = ds.Grid.from_latlon(range(-80, 81, 20), range(-180, 180, 30))
# A cutoff of 0.1 leaves most disks around the stations empty.
LAYERS_ON_NEW_GRIDS = [
    ("DiscreteContinuousConvS2", (NESTED, REDUCED, 4, 6, (3, 4)), {"theta_cutoff": 0.5, "groups": 2, **MEAN}),
    ("DiscreteContinuousConvS2", (STATIONS, GAUSSIAN, 4, 3, None, CUSTOM), {"theta_cutoff": 0.9}),
    ("DiscreteContinuousConvS2", (BOX, STATIONS, 4, 4, 3, "zernike"), {"theta_cutoff": 0.1, "groups": 4}),
    ("DiscreteContinuousConvTransposeS2", (REDUCED, ds.Grid.healpix(5), 4, 3, (2, 2), "morlet"), {}),
    ("DiscreteContinuousConvS2", (SOUTH_FIRST, GAUSSIAN, 4, 3, (3, 4)), {"theta_cutoff": 0.5}),
    ("NeighborhoodAttentionS2", (NESTED, NESTED, 4, 2), {"theta_cutoff": 0.5}),
    ("NeighborhoodAttentionS2", (BOX, STATIONS, 4), {"theta_cutoff": 0.3}),
    ("NeighborhoodAttentionS2", (SOUTH_FIRST, SOUTH_FIRST, 4), {}),
    ("ResampleS2", (NESTED, GAUSSIAN), {}),
    ("ResampleS2", (ds.Grid.healpix(2, "xy"), REDUCED, "bilinear-spherical"), {}),
    ("ResampleS2", (GAUSSIAN, NESTED), {}),
    ("ResampleS2", (SOUTH_FIRST, ds.Grid("equiangular", 11, 8), "bilinear-spherical"), {}),
]


def join(polar, azimuth):
    """Makes a mesh of the first ranks, and says whether this one is in it."""
    ranks = torch.arange(polar * azimuth).view(polar, azimuth)
    own = []
    for lines in (ranks.T, ranks):
        groups = [dist.new_group(line) for line in lines.tolist() if len(line) > 1]
        own.append(next((group for group in groups if isinstance(group, dist.ProcessGroup)), None))
    dd.init(*own)
    return dist.get_rank() < polar * azimuth


def block(field):
    """torch.tensor_split gives the first parts the extra rows, as the contract does."""
    if field.dim() == 3:
        ranges = field.detach().tensor_split(dd.polar_group_size() * dd.azimuth_group_size(), -1)
        return ranges[dd.polar_group_rank() * dd.azimuth_group_size() + dd.azimuth_group_rank()]
    rows = field.detach().tensor_split(dd.polar_group_size(), -2)[dd.polar_group_rank()]
    return rows.tensor_split(dd.azimuth_group_size(), -1)[dd.azimuth_group_rank()]


def pair(name, arguments, options, **for_split):
    torch.manual_seed(0)
    serial = randomized(getattr(ds, name)(*arguments, **options))
    split = getattr(dd, "Distributed" + name)(*arguments, **options, **for_split)
    split.load_state_dict(serial.state_dict())
    inputs = [torch.randn(2, 4, *serial._in.shape)]
    if "Attention" in name and serial._in.shape != serial._out.shape:
        inputs = [torch.randn(2, 4, *serial._out.shape), inputs[0], torch.randn_like(inputs[0])]
    return serial, split, inputs


def train(call, layer, inputs, grad):
    inputs = [field.detach().requires_grad_() for field in inputs]
    layer.zero_grad()
    output = call(*inputs)
    output.backward(grad.to(output.dtype))
    return [output, *(field.grad for field in inputs)]


def gradients(layer):
    return torch.cat([torch.ones(1), *(parameter.grad.flatten().cpu() for parameter in layer.parameters())])


def expect_like_serial(serial, split, inputs, wrap, tolerance):
    grad = torch.randn(wrap(serial)(*inputs).shape)
    expected = train(wrap(serial), serial, inputs, grad)
    found = train(wrap(split), split, [block(field) for field in inputs], block(grad))
    dd.sum_gradients(split)
    assert found[0].dtype == expected[0].dtype
    assert_close([*found, gradients(split)], [*map(block, expected), gradients(serial)], tolerance)


def expect_layouts_kept(split, inputs):
    for memory_format, axis in ((torch.contiguous_format, 1), (torch.channels_last, -1)):
        fields = [
            block(field)
            .movedim(1, axis)
            .clone(memory_format=torch.contiguous_format)
            .movedim(axis, 1)
            .requires_grad_()
            for field in inputs
        ]
        leaves = [*fields, *split.to(memory_format=memory_format).parameters()]
        output = split(*fields)
        assert output.movedim(1, axis).is_contiguous()
        grads = torch.autograd.grad(output.sum(), leaves)
        assert [grad.stride() for grad in grads] == [leaf.stride() for leaf in leaves]


def expect_a_nan_to_spread_like_serial(serial, split, inputs):
    """It lies where the ranks' blocks meet."""
    grad = torch.randn_like(serial(*inputs))
    for field in (inputs[-1], grad):
        field[(0, 1, *(size // 2 for size in field.shape[2:]))] = torch.nan
    expected = train(serial, serial, inputs, grad)
    found = train(split, split, [block(field) for field in inputs], block(grad))
    for own, whole in zip(found, expected, strict=True):
        assert torch.equal(own.isnan(), block(whole).isnan())
        assert_close(own.nan_to_num(), block(whole).nan_to_num())


def equal_serial(_folder, layers=LAYERS):
    for mesh in ((2, 1), (1, 2), (3, 1), (2, 2)):
        for layer in layers if join(*mesh) else ():
            serial, split, inputs = pair(*layer)
            check = partial(expect_like_serial, serial, split, inputs)
            check(lambda layer: layer, 1e-5)
            check(lambda layer: partial(checkpoint, layer, use_reentrant=False), 1e-5)
            check(lambda layer: partial(checkpoint, layer, use_reentrant=True), 1e-5)
            # Partial sums round in other places: a few of bfloat16's steps of 2⁻⁸.
            check(torch.autocast("cpu"), 4 * 2**-8)
            with torch.inference_mode():
                assert_close(split(*map(block, inputs)), block(serial(*inputs)))
            expect_layouts_kept(pair(*layer, memory_format=torch.preserve_format)[1], inputs)
            expect_a_nan_to_spread_like_serial(serial, split, inputs)
        dist.barrier()


def masked(_folder):
    """Land hides half of the first sample, and with it all of some ranks' blocks."""
    layers = [
        *(LAYERS[n] for n in (0, 1, 3, 4, 5, 7, 8)),
        *(LAYERS_ON_NEW_GRIDS[n] for n in (0, 5, 6, 8, 9)),
        ("FillS2", (ds.Grid("equiangular", *TALL), 0.11), {}),
        ("FillS2", (STATIONS, 0.6), {}),
        ("ResampleS2", (*FINE, *COARSE), {"mode": "conservative"}),
        ("ResampleS2", (SOUTH_FIRST, NESTED, "conservative"), {}),
    ]
    for mesh in ((3, 1), (2, 2)):
        for layer in layers if join(*mesh) else ():
            serial, split, inputs = pair(*layer)
            mask = torch.rand_like(inputs[-1][:, : 1 if "Attention" in layer[0] else 4]) < 0.7
            mask[0].flatten(1)[:, : serial._in.npoints // 2] = False
            inputs[-2:] = [field.masked_fill(~mask, torch.nan) for field in inputs[-2:]]
            masks = {serial: mask, split: block(mask)}
            expect_like_serial(
                serial, split, inputs, lambda layer, masks=masks: partial(layer, mask=masks[layer]), 1e-5
            )
        dist.barrier()

    odd = dist.get_rank() == 3
    for layer in (LAYERS[1], LAYERS[4], LAYERS[7]):
        _, split, (x,) = pair(*layer)
        good = block(x)[:, :1] > 0
        for mask, message in (
            (None, "ranks disagree: a mask is"),
            (good.float(), "mask has type Float"),
            (good[..., 1:], "mask has shape"),
        ):
            with pytest.raises(RuntimeError, match=message):
                split(block(x), mask=mask if odd else good)


def modules(folder):
    path = folder / "model.safetensors"
    join(2, 2)
    serial, split, (x,) = pair(*LAYERS[1])
    if dist.get_rank() == 0:
        ds.save(split, path)
    assert split._share.nbytes < 0.6 * serial._plan.nbytes
    # With a plan that no serial layer shares, a rank keeps only the spec of the whole, even after saving.
    lone = type(split)(*LAYERS[1][1], **LAYERS[1][2] | {"theta_cutoff": 0.55})
    ds.save(lone, folder / f"lone-{dist.get_rank()}.safetensors")
    assert lone._plan.nbytes == len(lone._spec)
    assert "2x2 mesh" in repr(split)
    assert block(x).shape[2:] == (split.nlat_in_local, split.nlon_in_local)
    for twin in (
        copy.deepcopy(split),
        pickle.loads(pickle.dumps(split)),
        torch.compile(split, backend="aot_eager"),
    ):
        assert_close(twin(block(x)), block(serial(x)))
    with pytest.raises(RuntimeError, match="cannot be exported"):
        torch.export.export(split, (block(x),))
    block_before = block(x)
    dd.finalize()  # a layer, and the sum for it, keep their groups
    split(block_before).sum().backward()
    dd.sum_gradients(split)
    assert split.bias.grad.tolist() == [2 * TALL[0] * TALL[1]] * 3
    with pytest.raises(RuntimeError, match="no groups to sum over"):
        dd.sum_gradients(split.parameters())
    dist.barrier()

    name, arguments, options = LAYERS[1]
    fresh = getattr(ds, name)(*arguments, **options)
    ds.load(fresh, path)
    assert torch.equal(fresh(x), serial(x))
    if join(3, 1):
        fresh = dd.DistributedDiscreteContinuousConvS2(*arguments, **options)
        ds.load(fresh, path)
        assert_close(fresh(block(x)), block(serial(x)))
        with pytest.raises(ValueError, match="basis_norm_mode"):
            ds.load(dd.DistributedDiscreteContinuousConvS2(*arguments, theta_cutoff=0.11), path)
        for frozen in (fresh.weight, None):  # each gradient alone
            fresh.requires_grad_()
            serial.zero_grad()
            field = block(x).requires_grad_(frozen is not None)
            fresh.weight.requires_grad_(frozen is None)
            found = torch.autograd.grad(
                fresh(field).square().sum(), fresh.weight if frozen is None else field
            )[0]
            expected = torch.autograd.grad(serial(x.requires_grad_()).square().sum(), [serial.weight, x])
            if frozen is None:
                dist.all_reduce(found, group=dd.polar_group())
            assert_close(found, expected[0] if frozen is None else block(expected[1]))
    dist.barrier()


def disagree(_folder):
    join(2, 2)
    odd = dist.get_rank() == 3

    def conv(cutoff=0.5, channels=3):
        return dd.DistributedDiscreteContinuousConvS2(4, channels, FINE, FINE, 3, theta_cutoff=cutoff)

    def attention(scale):
        return dd.DistributedNeighborhoodAttentionS2(4, FINE, FINE, scale=scale, theta_cutoff=0.5)

    x = block(torch.ones(2, 4, *FINE))
    for message, layer, field in (
        (r"theta_cutoff is 0\.[56] here.* and 0\.[56] on polar rank", conv(0.6 if odd else 0.5), x),
        (r"bias is Float\[[35]\]", conv(channels=5 if odd else 3), x),
        ("ranks disagree", dd.DistributedResampleS2(*FINE, *FINE) if odd else conv(), x),
        (r"input is Float with batch and channels \[[12], 4\]", conv(), x[:1] if odd else x),
        (r"scale is 0\.2?5 here.* and 0\.2?5 on", attention(torch.tensor(0.25 if odd else 0.5)), x),
        (r"scale\[3\] is [12] here", attention(torch.nn.Parameter(torch.tensor([1, 1, 1, 1.0 + odd]))), x),
        ("needing a gradient", conv(), x.clone().requires_grad_(odd)),
        (
            r"polar rank 1, azimuth rank 1, input has shape \[2, 4, 5, 7\].*6, 7\)",
            conv(),
            x[:, :, 1:] if odd else x,
        ),
    ):
        with pytest.raises(RuntimeError, match=message):
            layer(field)
    attention(torch.tensor([1, 2, 3, 4.0]))(x)
    layer = conv()
    layer(x).sum().backward()  # the groups still work
    layer.bias.grad = None if odd else layer.bias.grad
    with pytest.raises(RuntimeError, match="gradient of parameter 1"):
        dd.sum_gradients(layer)

    dd.init(dist.group.WORLD, dist.group.WORLD)
    with pytest.raises(RuntimeError, match="do not form a mesh"):
        conv()(block(torch.ones(2, 4, *FINE)))


def lose_a_rank(_folder, fate):
    dd.init(dist.new_group(timeout=timedelta(seconds=5)), None)
    _, split, (x,) = pair(*LAYERS[1])
    output = split(block(x).requires_grad_())
    dist.barrier()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), fate)
    with pytest.raises(RuntimeError):
        output.sum().backward()
    print("raised an error", flush=True)
    os._exit(0)  # a broken group cannot be closed


if __name__ == "__main__":
    scenarios = {
        "equal serial": equal_serial,
        "new grids": partial(equal_serial, layers=LAYERS_ON_NEW_GRIDS),
        "masked": masked,
        "modules": modules,
        "disagree": disagree,
        "killed": partial(lose_a_rank, fate=signal.SIGKILL),
        "frozen": partial(lose_a_rank, fate=signal.SIGSTOP),
    }
    folder = Path(sys.argv[2])
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=200), size, rank)
    scenarios[sys.argv[1]](folder)
    dist.barrier()
    dd.finalize()
    dist.destroy_process_group()
