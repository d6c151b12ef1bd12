"""Trains a network on one grid, and runs the same weights on two others with no retraining.

It learns the slope of a pressure surface's height, which sets the speed of the geostrophic wind.
"""

import argparse

import numpy as np
import torch
from globe import draw
from matplotlib import pyplot

import discosphere as ds

CUTOFF = 0.14  # 8 degrees, whatever the grid: the default would shrink with the spacing
OTHER_GRIDS = {"HEALPix 32, nested": ds.Grid.healpix(32, "nested"), "octahedral O48": ds.Grid.octahedral(48)}


def network(grid: ds.Grid) -> torch.nn.Module:
    def layer(in_channels: int, out_channels: int) -> torch.nn.Module:
        # Under "modal" a derivative filter ignores the field's mean on every grid.
        return ds.DiscreteContinuousConvS2(
            grid, grid, in_channels, out_channels, (2, 2), "morlet", "modal", theta_cutoff=CUTOFF
        )

    return torch.nn.Sequential(layer(1, 16), torch.nn.GELU(), layer(16, 16), torch.nn.GELU(), layer(16, 1))


def made_up_heights(grid: ds.Grid, count: int) -> torch.Tensor:
    """In metres: high in the tropics, with waves in the middle latitudes."""
    theta, east = grid.coords.T.float()
    phases = 2 * torch.pi * torch.rand(count, 6, 1, generator=torch.Generator().manual_seed(0))
    waves = (torch.arange(1, 7)[:, None] * east + 4 * theta + phases).cos().sum(1)
    heights: torch.Tensor = 5100 + 750 * theta.sin() ** 3 + 40 * (2 * theta).sin() ** 2 * waves
    return heights.view(count, 1, *grid.shape)


def slopes(heights: torch.Tensor, grid: ds.Grid) -> torch.Tensor:
    """Per radian, by differences on a regular grid. Near a pole only the northward part counts."""
    theta = grid.colatitudes.float()
    (south,) = torch.gradient(heights, spacing=[theta], dim=[2])
    east = (heights.roll(-1, 3) - heights.roll(1, 3)) * grid.nlon / (4 * torch.pi)
    return south.hypot(east / theta.sin().clamp(min=0.05)[:, None])


def train(
    model: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor, areas: torch.Tensor, steps: int
) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)
    for step in range(steps):
        batch = torch.randperm(len(inputs))[:4]
        loss = ((model(inputs[batch]) - targets[batch]).square().flatten(2) @ areas).mean() / areas.sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


def relative_error(found: torch.Tensor, expected: torch.Tensor, grid: ds.Grid) -> float:
    def size(field: torch.Tensor) -> float:
        return float((field.flatten().square() @ grid.areas.float()).sqrt())

    return size(found - expected) / size(expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--input", help="a .npy file of (samples, 1, nlat, nlon) heights on an equiangular grid"
    )
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--picture", default="any-grid.png")
    options = parser.parse_args()

    torch.manual_seed(0)
    heights = made_up_heights(ds.Grid("equiangular", 73, 144), 21)
    if options.input:
        heights = torch.from_numpy(np.load(options.input).astype("float32"))
    if heights.dim() != 4 or len(heights) < 2 or heights.shape[1] != 1:
        parser.error(
            f"--input has shape {tuple(heights.shape)}; expected (at least 2 samples, 1, nlat, nlon)"
        )
    regular = ds.Grid("equiangular", *heights.shape[2:])
    inputs = (heights - heights.mean()) / heights.std()
    targets = slopes(inputs, regular)
    trained = network(regular)
    train(trained, inputs[:-1], targets[:-1], regular.areas.float(), options.steps)

    figure, panels = pyplot.subplots(1, 3, figsize=(12, 4), layout="constrained")
    grids = {f"equiangular {regular.nlat} x {regular.nlon}, trained": regular} | OTHER_GRIDS
    metres_per_100_km = float(heights.std()) / 63.71
    for axes, (name, grid) in zip(panels, grids.items(), strict=True):
        model, resample = network(grid), ds.ResampleS2(regular, grid)
        model.load_state_dict(
            trained.state_dict()
        )  # ds.load would refuse: it guards against a change of grid
        with torch.no_grad():
            result, at_home = model(resample(inputs[-1:])), resample(trained(inputs[-1:]))
        error = relative_error(result, resample(targets[-1:]), grid)
        change = relative_error(result, at_home, grid)
        print(f"{name}: held-out error {error:.3f}, off the training grid's result by {change:.3f}")
        largest = float(targets[-1].max()) * metres_per_100_km
        dots = draw(axes, grid, result * metres_per_100_km, name, 50, cmap="magma", vmin=0, vmax=largest)
    figure.colorbar(dots, ax=panels, shrink=0.8, label="predicted slope, m per 100 km")
    figure.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
