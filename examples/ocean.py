"""Trains a network on an ocean-only field, with NaN over land: once on zeros there, and once after FillS2.

It learns how steeply the sea's temperature changes, which marks the fronts. The field is made up, so its
true slope is known right up to the coast.
"""

import argparse

import numpy as np
import torch
from matplotlib import pyplot

import discosphere as ds

CUTOFF_IN_CELLS = 3


class Fronts(torch.nn.Module):
    def __init__(self, grid: ds.Grid, fills: bool) -> None:
        super().__init__()
        cutoff = CUTOFF_IN_CELLS * grid.node_spacing
        self.fill = ds.FillS2(grid, cutoff) if fills else None
        self.slopes = ds.DiscreteContinuousConvS2(
            grid, grid, 1, 16, 2, "zernike", "modal", theta_cutoff=cutoff
        )
        self.mix = torch.nn.Sequential(
            torch.nn.GELU(), torch.nn.Conv2d(16, 16, 1), torch.nn.GELU(), torch.nn.Conv2d(16, 1, 1)
        )

    def forward(self, x: torch.Tensor, ocean: torch.Tensor) -> torch.Tensor:
        features = self.slopes(x, mask=ocean) if self.fill is None else self.slopes(self.fill(x, ocean))
        fronts: torch.Tensor = self.mix(features)
        return fronts


def made_up_land(nlat: int) -> torch.Tensor:
    theta, east = cell_centres(nlat, 2 * nlat).coords.T.unflatten(1, (nlat, 2 * nlat))
    land: torch.Tensor = (3 * east + 2 * theta).sin() * theta.sin() + 0.5 * (5 * theta - east).cos() > 0.5
    return land


def cell_centres(nlat: int, nlon: int) -> ds.Grid:
    return ds.Grid.from_latlon(
        90 - (np.arange(nlat) + 0.5) * 180 / nlat, (np.arange(nlon) + 0.5) * 360 / nlon
    )


def temperatures_and_slopes(grid: ds.Grid, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Warm in the tropics, with plane waves through the globe. The slope is per cell."""
    theta, east = grid.coords.T.float()
    up = torch.stack([theta.sin() * east.cos(), theta.sin() * east.sin(), theta.cos()], 1)
    place = up.repeat(count, 1, 1).requires_grad_()
    phases = place @ (4 * torch.randn(count, 3, 8)) + 2 * torch.pi * torch.rand(count, 1, 8)
    celsius = 28 * (1 - place[..., 2] ** 2) + phases.cos().sum(2)
    (gradient,) = torch.autograd.grad(celsius.sum(), place)
    slope = torch.linalg.cross(gradient, up[None]).norm(dim=2) * grid.node_spacing
    return celsius.detach().view(count, 1, *grid.shape), slope.view(count, 1, *grid.shape)


def train(
    model: Fronts, inputs: torch.Tensor, targets: torch.Tensor, ocean: torch.Tensor, steps: int
) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=steps)
    for step in range(steps):
        sample = slice(step % len(inputs), step % len(inputs) + 1)
        # Select before squaring: a NaN times a gradient of 0 is NaN.
        loss = (model(inputs[sample], ocean) - targets[sample])[..., ocean].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--land", help="a .npy file of (nlat, nlon) cells, north first, that are true on land"
    )
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--picture", default="ocean.png")
    options = parser.parse_args()
    land = torch.from_numpy(np.load(options.land) != 0) if options.land else made_up_land(90)
    if land.dim() != 2:
        parser.error(f"--land has shape {tuple(land.shape)}; expected (nlat, nlon)")

    torch.manual_seed(0)
    grid, ocean = cell_centres(*land.shape), ~land
    celsius, slopes = (field.masked_fill(land, torch.nan) for field in temperatures_and_slopes(grid, 17))
    inputs, targets = (celsius - celsius.nanmean()) / 5, slopes / slopes.nanmean()
    # Filling the land's flags across the sea marks the points that have land in their disk.
    near_land = ds.FillS2(grid, CUTOFF_IN_CELLS * grid.node_spacing)(land[None, None].float(), land)[0, 0] > 0

    figure, panels = pyplot.subplots(2, figsize=(9, 8), layout="constrained")
    for axes, (name, fills) in zip(panels, {"zeros": False, "FillS2": True}.items(), strict=True):
        torch.manual_seed(0)
        model = Fronts(grid, fills)
        train(model, inputs[:-1], targets[:-1], ocean, options.steps)
        error = (model(inputs[-1:], ocean) - targets[-1:]).detach()[0, 0].abs()
        coast, open_sea = (error[ocean & part].square().mean().sqrt() for part in (near_land, ~near_land))
        print(f"{name}: held-out error {coast:.3f} along the coasts, {open_sea:.3f} in the open sea")
        axes.set(title=f"With {name} over land: {coast:.2f} along the coasts", facecolor="0.6")
        image = axes.imshow(error, cmap="magma", vmin=0, vmax=1, extent=(0, 360, -90, 90))
    figure.colorbar(image, ax=panels, shrink=0.6, label="error of the slope, over the mean slope")
    figure.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
