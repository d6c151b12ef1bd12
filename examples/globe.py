"""Draws values at a grid's points on a globe."""

import math
from typing import Any

import torch

import discosphere as ds


def seen_from(grid: ds.Grid, latitude: float, longitude: float) -> torch.Tensor:
    """(3, npoints): to the right, up and towards a viewer far above this place, which is in degrees."""
    theta, east = grid.coords.T
    east, tilt = east - math.radians(longitude), math.radians(latitude)
    forward, north = theta.sin() * east.cos(), theta.cos()
    up = north * math.cos(tilt) - forward * math.sin(tilt)
    return torch.stack([theta.sin() * east.sin(), up, north * math.sin(tilt) + forward * math.cos(tilt)])


def draw(axes: Any, grid: ds.Grid, values: torch.Tensor, title: str, size: float, **style: Any) -> Any:
    """A dot for each point on the near side, with the nearest on top."""
    right, up, near = seen_from(grid, 40, 10)
    shown = near.argsort()[(near <= 0).sum() :]
    circle = torch.linspace(0, 2 * math.pi, 200)
    axes.plot(circle.cos(), circle.sin(), color="0.6", linewidth=0.6)
    axes.set(title=title, aspect="equal")
    axes.axis("off")
    return axes.scatter(right[shown], up[shown], size, values.flatten()[shown], linewidths=0, **style)
