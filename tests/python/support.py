"""Layers and comparisons that the tests share."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import discosphere as ds

ROOT = Path(__file__).resolve().parents[2]
FINE, COARSE = (9, 12), (5, 6)
OLD, NEW = "torch-harmonics-0.8.0", "torch-harmonics-0.9.3"


def bumps(u, phi):
    return torch.stack([1 - u**2, u * phi.cos(), u * phi.sin() + 0.3], dim=-1)


def conv(**options):
    options = {"kernel_shape": (2, 2), "basis_type": "morlet", "theta_cutoff": 0.9, **options}
    return ds.DiscreteContinuousConvS2(4, 6, FINE, COARSE, **options)


def custom_conv(function):
    return conv(kernel_shape=None, basis_type=ds.FilterBasis.custom(3, function))


def scattered(shape, seed=0):
    """Points all over the sphere, with unequal areas."""
    z, turn, area = torch.rand(
        3, *shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64, device="cpu"
    )
    return ds.Grid.from_points(
        (2 * z - 1).acos(), 2 * torch.pi * turn, (0.5 + area) * 4 * torch.pi / z.numel()
    )


SCATTERED, FEW_SCATTERED = scattered(FINE), scattered(COARSE, 1)

# Each takes one input of shape (batch, 4, *FINE).
_TAKING_MASKS = {
    "conv": lambda: conv(groups=2, algorithm="direct"),
    "spectral conv": lambda: conv(algorithm="spectral"),
    "custom conv": lambda: custom_conv(bumps),
    "transposed conv": lambda: ds.DiscreteContinuousConvTransposeS2(4, 3, FINE, (11, 16), (3, 2)),
    "neighborhood attention": lambda: ds.NeighborhoodAttentionS2(
        4, FINE, FINE, num_heads=2, use_qknorm=True, theta_cutoff=0.6, k_channels=6, out_channels=2
    ),
    "one-head attention": lambda: ds.NeighborhoodAttentionS2(4, FINE, FINE, theta_cutoff=0.6, k_channels=5),
    "global attention": lambda: ds.AttentionS2(
        4, 2, FINE, FINE, scale=torch.nn.Parameter(torch.tensor(0.7)), out_channels=6
    ),
    "resample": lambda: ds.ResampleS2(*FINE, 6, 10, grid_in="legendre-gauss"),
    "flat conv": lambda: ds.DiscreteContinuousConvS2(
        SCATTERED, FEW_SCATTERED, 4, 6, (2, 2), "morlet", groups=2
    ),
    "flat attention": lambda: ds.NeighborhoodAttentionS2(SCATTERED, SCATTERED, 4, 2, theta_cutoff=0.6),
    "flat resample": lambda: ds.ResampleS2(ds.Grid("legendre-gauss", *FINE), FEW_SCATTERED),
    "pool 1d": lambda: ds.AvgPool1dS2(3, 2, 1),
    "pool 2d": lambda: ds.AvgPool2dS2(
        (3, 2), grid=ds.Grid.from_rings([0.1 + 0.36 * n for n in range(9)], None, 12)
    ),
}
LAYERS = _TAKING_MASKS | {
    "global conv": lambda: ds.SpectralConvS2(FINE, (6, 10), 4, 6, 2, grid_out="legendre-gauss", bias=True),
}


# The same for layers that are called with a mask.
MASKED_LAYERS = _TAKING_MASKS | {
    "fill": lambda: ds.FillS2(ds.Grid("equiangular", *FINE), 0.6),
    "flat fill": lambda: ds.FillS2(SCATTERED, 0.6),
    "conservative": lambda: ds.ResampleS2(*FINE, *COARSE, mode="conservative"),
    "angles": lambda: ds.ResampleS2(*FINE, 6, 10, grid_in="legendre-gauss", mode="bilinear-spherical"),
    "one-head global attention": lambda: ds.AttentionS2(4, 1, FINE, FINE),
}


def dropping_attention():
    return ds.AttentionS2(4, 2, FINE, FINE, drop_rate=0.3)


def field(batch=2, dtype=torch.float32, device="cpu"):
    return torch.randn(batch, 4, *FINE, dtype=dtype).to(device).requires_grad_()


def random_mask(channels, shape):
    """Three samples: the first has scattered holes, the second also lacks a half, and the third is empty."""
    mask = torch.rand(3, channels, *shape) < 0.7
    mask[1].flatten(1)[:, : mask[0, 0].numel() // 2] = False
    mask[2] = False
    return mask


def holed(channels, mask, dtype=torch.float64, fill=torch.nan):
    return torch.randn(3, channels, *mask.shape[2:], dtype=torch.float64).masked_fill(~mask, fill).to(dtype)


def randomized(layer):
    """Biases and gains start at zero, where they would go unchecked."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.uniform_(-1, 1)
    return layer


def in_float64(layer):
    """Its complex parameters too."""
    for parameter in filter(torch.is_complex, layer.parameters()):
        parameter.data = parameter.data.cdouble()
    return layer.double()


def as_real(tensor):
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def step(call, layer, x):
    """The output, and the gradients of the input and of the parameters in one vector."""
    output = call(x)
    loss = (output * torch.linspace(-1, 2, output.numel(), device=output.device).view(output.shape)).sum()
    grads = torch.autograd.grad(loss, [x, *layer.parameters()])
    return output.detach(), torch.cat([as_real(grad).flatten() for grad in grads])


def assert_close(found, expected, tolerance=1e-5):
    """Tensors or sequences of them, on any devices, in relative norm. Fails on NaN."""
    if not isinstance(expected, torch.Tensor):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    assert found.shape == expected.shape
    found, expected = as_real(found).cpu().double(), as_real(expected).cpu().double()
    assert (found - expected).norm() <= tolerance * expected.norm()


class Recorder(TorchDispatchMode):
    """Notes the calls of our operators, and the most elements that any operator returns."""

    def __init__(self):
        super().__init__()
        self.calls, self.largest = [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "discosphere":
            self.calls.append((operator, tree_map_only(torch.Tensor, torch.Tensor.detach, args)))
        result = operator(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


def import_torch_harmonics():
    return pytest.importorskip(
        "torch_harmonics", reason="torch-harmonics does not import", exc_type=(ImportError, OSError)
    )


def run_python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=600)


@contextmanager
def started_ranks(count, script, *arguments, folder, **settings):
    """Yields the processes and their logs. torchrun would end the other ranks itself when one dies."""
    command = [sys.executable, Path(__file__).with_name(script), *arguments, folder]
    settings |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "WORLD_SIZE": str(count)}
    logs = [folder / f"{rank}.log" for rank in range(count)]
    ranks = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as file:
                environment = os.environ | settings | {"RANK": str(rank)}
                ranks.append(subprocess.Popen(command, env=environment, stdout=file, stderr=file))
        yield ranks, logs
    finally:
        for process in ranks:
            process.kill()
            process.wait()


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
