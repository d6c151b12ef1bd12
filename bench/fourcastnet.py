"""A network with the shape of FourCastNet 3 (Bonev et al., 2025), on torch-harmonics' layers or ours.

It has that model's widths, groups and cutoffs in grid cells, and half its depth: one global block and four
local ones. The encoders, the decoders and each local block hold DISCO convolutions.
"""

import math
from types import ModuleType

import torch
from torch import nn

LEVELS, PER_LEVEL, SURFACE, AUXILIARY = 13, 5, 7, 12  # fields
LEVEL_WIDTH, SURFACE_WIDTH, AUXILIARY_WIDTH = 45, 56, 36
STATE_WIDTH = LEVELS * LEVEL_WIDTH + SURFACE_WIDTH
WIDTH = STATE_WIDTH + AUXILIARY_WIDTH  # 677
INPUTS = LEVELS * PER_LEVEL + SURFACE + AUXILIARY
LOCAL_BLOCKS = 4

Shape = tuple[int, int]
Grid = tuple[Shape, str]


def convolution(
    library: ModuleType, inputs: int, outputs: int, source: Grid, target: Grid, rings: int, groups: int
) -> nn.Module:
    layer: nn.Module = library.DiscreteContinuousConvS2(
        inputs,
        outputs,
        source[0],
        target[0],
        kernel_shape=(3, 3),
        basis_type="morlet",
        basis_norm_mode="mean",
        groups=groups,
        grid_in=source[1],
        grid_out=target[1],
        bias=False,
        theta_cutoff=rings * math.pi / (source[0][0] - 1),
    )
    return layer


class GlobalConvolution(nn.Module):
    """Mixes the channels of each spherical harmonic, with one matrix for each degree."""

    def __init__(self, library: ModuleType, grid: Grid) -> None:
        super().__init__()
        self.there, self.back = (
            cls(*grid[0], grid=grid[1]).float() for cls in (library.RealSHT, library.InverseRealSHT)
        )
        self.weight = nn.Parameter(
            torch.randn(WIDTH, WIDTH, self.there.lmax, dtype=torch.cfloat) / WIDTH**0.5
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mixed = torch.einsum("bilm,iol->bolm", self.there(x).contiguous(), self.weight)
        output: torch.Tensor = self.back(mixed.contiguous())
        return output


class Block(nn.Module):
    """A convolution, an MLP and a scale for each channel, added to the state."""

    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        # A depthwise convolution, as in the real model. It is slow on channels-last input.
        scale = nn.Conv2d(STATE_WIDTH, STATE_WIDTH, 1, groups=STATE_WIDTH, bias=False)
        nn.init.constant_(scale.weight, 0.1)
        mlp = nn.Conv2d(WIDTH, 2 * WIDTH, 1), nn.GELU(), nn.Conv2d(2 * WIDTH, STATE_WIDTH, 1)
        self.change = nn.Sequential(mixer, *mlp, scale)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = self.change(x)
        return x[:, :STATE_WIDTH] + change


class FourCastNet(nn.Module):
    """Takes (batch, INPUTS, *img_size): the levels' fields, the surface's, then the auxiliary ones."""

    def __init__(self, library: ModuleType, img_size: Shape) -> None:
        super().__init__()
        outer: Grid = img_size, "equiangular"
        inner: Grid = (img_size[0] // 2, img_size[1] // 2), "legendre-gauss"

        def encoder(fields: int, width: int) -> nn.Module:
            return convolution(library, fields, width, outer, inner, rings=2, groups=fields)

        def decoder(width: int, fields: int) -> nn.Module:
            refine = library.ResampleS2(*inner[0], *outer[0], grid_in=inner[1], grid_out=outer[1])
            return nn.Sequential(
                refine, convolution(library, width, fields, outer, outer, rings=2, groups=fields)
            )

        self.encode_level = encoder(PER_LEVEL, LEVEL_WIDTH)
        self.encode_surface = encoder(SURFACE, SURFACE_WIDTH)
        self.encode_auxiliary = encoder(AUXILIARY, AUXILIARY_WIDTH)
        local = (
            convolution(library, WIDTH, WIDTH, inner, inner, rings=4, groups=1) for _ in range(LOCAL_BLOCKS)
        )
        self.blocks = nn.ModuleList(Block(mixer) for mixer in (GlobalConvolution(library, inner), *local))
        self.decode_level = decoder(LEVEL_WIDTH, PER_LEVEL)
        self.decode_surface = decoder(SURFACE_WIDTH, SURFACE)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        def by_level(layer: nn.Module, fields: torch.Tensor) -> torch.Tensor:
            """All levels share the layer's weights, as samples of one batch."""
            output: torch.Tensor = layer(fields.reshape(len(x) * LEVELS, -1, *fields.shape[2:]))
            return output.reshape(len(x), -1, *output.shape[2:])

        levels, surface, auxiliary = x.split([LEVELS * PER_LEVEL, SURFACE, AUXILIARY], dim=1)
        state = torch.cat([by_level(self.encode_level, levels), self.encode_surface(surface)], dim=1)
        auxiliary = self.encode_auxiliary(auxiliary)
        for block in self.blocks:
            state = block(torch.cat([state, auxiliary], dim=1))
        levels, surface = state.split([LEVELS * LEVEL_WIDTH, SURFACE_WIDTH], dim=1)
        return torch.cat([by_level(self.decode_level, levels), self.decode_surface(surface)], dim=1)
