"""A user's program for release 0.1. It leaves most options to their defaults."""

import subprocess
import sys

import torch

import discosphere as ds
from discosphere.distributed import DistributedDiscreteContinuousConvS2, compute_split_shapes

FINE, COARSE = (9, 16), (5, 8)


def slopes(u, phi):
    return torch.stack([1 - u, u * phi.cos(), u * phi.sin()], dim=-1)


def waves(*shape):
    return (torch.arange(torch.Size(shape).numel(), dtype=torch.float64) ** 1.5).sin().view(shape).float()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        cells = ds.Grid.from_rings((torch.arange(9, dtype=torch.float64) + 0.5) * torch.pi / 9, None, 16, 0.2)
        conv, custom = ds.DiscreteContinuousConvS2, ds.FilterBasis.custom(3, slopes, isotropic=[0])
        self.branches = torch.nn.ModuleList(
            [
                conv(4, 6, FINE, COARSE, (3, 4)),
                conv(4, 4, FINE, FINE, (2, 2), "morlet", "mean", 2, "lobatto", "legendre-gauss", False, 0.7),
                conv(
                    4, 2, FINE, COARSE, basis_type=custom, grid_in=cells, theta_cutoff=0.8, algorithm="direct"
                ),
                conv(
                    4, 2, FINE, FINE, 3, "zernike", convention="torch-harmonics-0.8.0", zero_support="include"
                ),
                ds.DiscreteContinuousConvTransposeS2(4, 2, FINE, (13, 24), (2, 2), "harmonic"),
                ds.NeighborhoodAttentionS2(4, FINE, FINE),
                ds.NeighborhoodAttentionS2(4, FINE, FINE, num_heads=2, use_qknorm=True, theta_cutoff=0.6),
                ds.AttentionS2(4, 2, FINE, FINE, scale=torch.nn.Parameter(torch.tensor(0.7)), out_channels=6),
                ds.ResampleS2(*FINE, 6, 10, grid_out="legendre-gauss"),
                ds.ResampleS2(*FINE, 6, 10, mode="bilinear-spherical", grid_out="legendre-gauss"),
                ds.AvgPool1dS2(3, 2, 1),
                ds.AvgPool2dS2(2, grid=cells, memory_format=torch.contiguous_format),
            ]
        )
        self.levels = ds.AvgPool3dS2(2)
        for parameter in self.parameters():
            parameter.data.copy_(waves(*parameter.shape) / 2 + 0.1)

    def forward(self, x):
        return [branch(x) for branch in self.branches] + [self.levels(x[:, None])]


def example(batch):
    return (waves(batch, 4, *FINE),)


def other_results(folder):
    """What the rest of the interface gives, as tensors. `folder` is for scratch files."""
    model, (x,) = Model(), example(1)
    ds.save(model, folder / "own.safetensors")
    ds.load(model, folder / "own.safetensors")
    for command in ("list", "verify"):
        subprocess.run([sys.executable, "-m", "discosphere", command, folder / "own.safetensors"], check=True)

    old = ds.DiscreteContinuousConvS2(4, 2, FINE, FINE, 3, "zernike", convention="torch-harmonics-0.9.0")
    old.weight.data.copy_(waves(*old.weight.shape))
    assert ds.migrate(old, "torch-harmonics-0.9.3") == []
    assert ds.convert(model) is model

    split = DistributedDiscreteContinuousConvS2(4, 6, FINE, COARSE, (3, 4))
    split.load_state_dict(model.branches[0].state_dict())
    pooled = model.branches[-1].pooled_grid(model.branches[2].grid_in)
    basis = ds.filter_basis.get_filter_basis((2, 2), "fourier-bessel")
    conv, attention = model.branches[0], model.branches[5]
    assert ds.disco.optimized_kernels_is_available()
    assert (conv.nlat_in, conv.nlon_out, basis.basis_type) == (9, 8, "fourier-bessel")
    return [
        old.weight,
        split(x),
        attention(x, x.flip(1), x.flip(2)),
        torch.tensor([conv.theta_cutoff, conv.kernel_size, attention.theta_cutoff, basis.kernel_size]),
        torch.tensor(compute_split_shapes(7, 3)),
        torch.tensor([*conv(x).stride(), *model.branches[-1](x).stride()]),
        torch.stack([pooled.colatitudes, pooled.weights]),
        torch.stack(ds.quadrature.precompute_latitudes(7, "lobatto")),
        ds.quadrature.precompute_longitudes(5),
        basis.evaluate(torch.tensor([0.2, 0.7]), torch.tensor([1.0, 4.0])),
    ]
