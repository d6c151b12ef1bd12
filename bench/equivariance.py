"""How far a layer is from commuting with a rotation R, against the resolution.

Compares layer(f)(Rp) with layer(f∘R)(p) at random points p. The field f is a formula, and each p is an output
grid of one point, so no interpolation enters.
"""

from collections.abc import Callable

import torch
from remote import print_table

import discosphere as ds

CHANNELS, CUTOFF, POINTS = 4, 0.3, 200
Field = Callable[[torch.Tensor], torch.Tensor]


def sampled(field: Field, grid: ds.Grid) -> torch.Tensor:
    longitudes = grid.first_longitude + 2 * torch.pi * torch.arange(grid.nlon) / grid.nlon
    theta, phi = torch.meshgrid(grid.colatitudes, longitudes, indexing="ij")
    positions = torch.stack([theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()], -1)
    return field(positions).permute(2, 0, 1)[None]


def value_at(
    kind: str, point: torch.Tensor, field: Field, values: torch.Tensor, grid: ds.Grid
) -> torch.Tensor:
    place = ds.Grid.from_rings([float(point[2].acos())], None, 1, float(point[1].atan2(point[0])))
    torch.manual_seed(1)  # the same weights everywhere
    if kind == "attention":
        attention = ds.NeighborhoodAttentionS2(CHANNELS, grid.shape, (1, 1), grid, place, theta_cutoff=CUTOFF)
        output = attention(sampled(field, place), values, values)
    else:
        shape = (3, 1) if kind == "piecewise linear" else (1, 1)  # only isotropic filters can commute
        conv = ds.DiscreteContinuousConvS2(
            CHANNELS,
            CHANNELS,
            grid.shape,
            (1, 1),
            shape,
            kind,
            grid_in=grid,
            grid_out=place,
            theta_cutoff=CUTOFF,
        )
        output = conv(values)
    return torch.as_tensor(output)


@torch.no_grad()
def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    waves, phases = 4 * torch.randn(3, CHANNELS), torch.randn(CHANNELS)
    generator = torch.randn(3, 3)
    rotation = torch.linalg.matrix_exp(generator - generator.T)
    points = torch.nn.functional.normalize(torch.randn(POINTS, 3))

    def field(positions: torch.Tensor) -> torch.Tensor:
        return (positions @ waves + phases).sin()

    def turned(positions: torch.Tensor) -> torch.Tensor:
        return field(positions @ rotation.T)

    def error(kind: str, grid: ds.Grid) -> str:
        plain, rotated = sampled(field, grid), sampled(turned, grid)
        first = torch.cat([value_at(kind, rotation @ point, field, plain, grid) for point in points])
        second = torch.cat([value_at(kind, point, turned, rotated, grid) for point in points])
        return f"{(first - second).norm() / first.norm():.1e}"

    kinds = ["morlet", "piecewise linear", "attention"]
    grids = [ds.Grid("equiangular", rings + 1, 2 * rings) for rings in (45, 90, 180, 360, 720)]
    print_table(
        ["grid", *kinds], [[f"{g.nlat}×{g.nlon}", *(error(kind, g) for kind in kinds)] for g in grids]
    )


if __name__ == "__main__":
    main()
