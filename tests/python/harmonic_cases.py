"""The transforms, grids and inputs that the tests of harmonic layers share."""

import numpy as np
import torch

import discosphere as ds

TRANSFORMS = ("RealSHT", "InverseRealSHT", "RealVectorSHT", "InverseRealVectorSHT")
GRIDS = {
    "equiangular": ds.Grid("equiangular", 13, 24),
    "equidistant": ds.Grid("equidistant", 12, 19),
    "south first": ds.Grid.from_latlon(np.linspace(-90, 90, 13), np.arange(-180, 180, 15.0) + 2),
    "band": ds.Grid.from_latlon(np.arange(60, -41, -10.0), np.arange(0, 360, 20.0)),
    "healpix": ds.Grid.healpix(4),
    "nested": ds.Grid.healpix(4, "nested"),
    "xy": ds.Grid.healpix(4, "xy"),
    "octahedral": ds.Grid.octahedral(5),
    "reduced": ds.Grid.reduced_gaussian([3, 4, 9, 16, 23, 17, 11, 6, 2]),
}


def input_of(layer, *leading, dtype=torch.float64, device="cpu"):
    name = type(layer).__name__
    leading = (*leading, 2) if "Vector" in name else leading
    if "Inverse" in name:
        return torch.randn(*leading, layer.lmax, layer.mmax, dtype=dtype.to_complex()).to(device)
    shape = layer.grid.shape if isinstance(layer.grid, ds.Grid) else (layer.nlat, layer.nlon)
    return torch.randn(*leading, *shape, dtype=dtype).to(device)
