"""Draws each kind of grid, coloured by the order of its points. Usage: plot_grids.py [PICTURE]"""

import sys

import torch
from globe import draw
from matplotlib import pyplot

import discosphere as ds


def grids() -> dict[str, ds.Grid]:
    z, turn = torch.rand(2, 700, generator=torch.Generator().manual_seed(0))
    northern_rings = [20, 27, 36, 40, 45, 50, 54, 60, 60, 64, 64, 64]
    return {
        'Grid("equiangular", 21, 40)': ds.Grid("equiangular", 21, 40),
        "from_latlon: a band": ds.Grid.from_latlon(range(-28, 29, 7), range(-180, 180, 8)),
        "from_latlon: a box": ds.Grid.from_latlon(range(20, 71, 5), range(-30, 51, 5)),
        "healpix(8)": ds.Grid.healpix(8),
        'healpix(8, "nested")': ds.Grid.healpix(8, "nested"),
        'healpix(8, "xy")': ds.Grid.healpix(8, "xy"),
        "octahedral(12)": ds.Grid.octahedral(12),
        "reduced_gaussian([20, 27, 36, ...])": ds.Grid.reduced_gaussian(
            northern_rings + northern_rings[::-1]
        ),
        "from_points": ds.Grid.from_points((2 * z - 1).acos(), 2 * torch.pi * turn),
    }


def main(path: str = "grids.png") -> None:
    figure, panels = pyplot.subplots(3, 3, figsize=(10, 10), layout="constrained")
    for axes, (title, grid) in zip(panels.flat, grids().items(), strict=True):
        dots = draw(axes, grid, torch.arange(grid.npoints) % 64, title, 22, cmap="viridis", vmin=0, vmax=63)
    figure.colorbar(dots, ax=panels, shrink=0.4, label="a point's number in a field, modulo 64")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
