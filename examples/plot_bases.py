"""Plots each built-in filter basis: python examples/plot_bases.py [FILE.png]"""

import sys

import matplotlib.pyplot as plt
import torch

import discosphere as ds

BASES = [
    ds.FilterBasis("piecewise linear", (5, 4)),
    ds.FilterBasis("morlet", (3, 3)),
    ds.FilterBasis("isotropic morlet", 5),
    ds.FilterBasis("harmonic", (3, 3)),
    ds.FilterBasis("zernike", 4),
    ds.FilterBasis("fourier-bessel", (3, 3)),
]

# North is up and east is to the right.
south, east = torch.meshgrid(torch.linspace(-1, 1, 81), torch.linspace(-1, 1, 81), indexing="ij")
u, phi = torch.hypot(south, east), torch.atan2(east, south) % (2 * torch.pi)

columns = max(basis.kernel_size for basis in BASES)
figure, rows = plt.subplots(len(BASES), columns, figsize=(0.8 * columns, 1.1 * len(BASES)))
for row, basis in zip(rows, BASES, strict=True):
    values = basis.evaluate(u, phi)
    limit = values.abs().max().item()
    values[u > 1] = torch.nan
    row[0].set_title(
        f"{basis.basis_type} {list(basis.kernel_shape)}, largest value {limit:.2g}", loc="left", size=9
    )
    for k, axes in enumerate(row):
        axes.axis("off")
        if k < basis.kernel_size:
            axes.imshow(values[..., k], cmap="coolwarm", vmin=-limit, vmax=limit)
figure.subplots_adjust(left=0.01, right=0.99, bottom=0.01, top=0.95, wspace=0.05, hspace=0.35)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "bases.png", dpi=90)
