"""Layers on flat grids: their speed beside a regular grid's and torch.sparse's, and their set-up."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from remote import print_table, take_turns

import discosphere as ds

CHANNELS, CUTOFF = 64, 0.05
Make = Callable[[ds.Grid, float | None], torch.nn.Module]


def convolution(
    grid: ds.Grid, cutoff: float | None, channels: int = CHANNELS, groups: int = 1
) -> torch.nn.Module:
    return ds.DiscreteContinuousConvS2(
        grid, grid, channels, channels, (3, 3), "morlet", groups=groups, theta_cutoff=cutoff
    )


def attention(grid: ds.Grid, cutoff: float | None, channels: int = CHANNELS) -> torch.nn.Module:
    return ds.NeighborhoodAttentionS2(grid, grid, channels, min(channels, 4), theta_cutoff=cutoff)


def scattered(count: int) -> ds.Grid:
    z, turn = torch.rand(2, count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return ds.Grid.from_points((2 * z - 1).acos(), 2 * torch.pi * turn)


def field_on(grid: ds.Grid, channels: int = CHANNELS) -> torch.Tensor:
    return torch.randn(1, *grid.shape, channels).movedim(-1, 1).requires_grad_()


class SparseConvolution(torch.nn.Module):
    """The same sum as a sparse product, of (points * K, points), and then a dense one."""

    def __init__(self, layer: torch.nn.Module, grid: ds.Grid) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(layer.get_parameter("weight").detach().mT.flatten(1).T.contiguous())
        theta, lon = grid.coords.T
        places = torch.stack([theta.sin() * lon.cos(), theta.sin() * lon.sin(), theta.cos()], 1)
        near = torch.tensor(1.001 * CUTOFF, dtype=torch.float64).cos()
        pairs = [
            (part @ places.T >= near).nonzero() + torch.tensor([512 * i, 0])
            for i, part in enumerate(places.split(512))
        ]
        target, source = torch.cat(pairs).T
        a, b, east = theta[target], theta[source], lon[source] - lon[target]
        x, y = a.cos() * east.cos() * b.sin() - a.sin() * b.cos(), east.sin() * b.sin()
        u = x.hypot(y).asin() / (1.001 * CUTOFF)
        values = (
            ds.FilterBasis("morlet", (3, 3)).evaluate(u, y.atan2(x) % (2 * torch.pi))
            * grid.areas[source, None]
        )
        values /= values.new_zeros(grid.npoints, 9).index_add(0, target, values.abs())[target]
        indices = torch.stack(
            [(9 * target[:, None] + torch.arange(9)).flatten(), source.repeat_interleave(9)]
        )
        table = torch.sparse_coo_tensor(
            indices, values.float().flatten(), (9 * grid.npoints, grid.npoints), check_invariants=True
        )
        self.table, self.transposed = table.to_sparse_csr(), table.T.to_sparse_csr()

    def forward(self, x: torch.Tensor, keeps_transpose: bool = False) -> torch.Tensor:
        rows = x[0].T
        gathered: torch.Tensor = (
            _Gather.apply(rows, self.table, self.transposed)
            if keeps_transpose
            else torch.sparse.mm(self.table, rows)
        )
        return (gathered.view(x.shape[2], -1) @ self.weight).T[None]


class _Gather(torch.autograd.Function):
    """With the transposed table kept: torch.sparse would make it again in each backward pass."""

    @staticmethod
    def forward(
        context: Any, rows: torch.Tensor, table: torch.Tensor, transposed: torch.Tensor
    ) -> torch.Tensor:
        context.transposed = transposed
        return table @ rows

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return context.transposed @ grads[0], None, None


def step(layer: torch.nn.Module, x: torch.Tensor, grad: torch.Tensor, **options: bool) -> dict[str, float]:
    start = time.perf_counter()
    torch.autograd.grad(layer(x, **options), [x, *layer.parameters()], grad)
    return {"seconds": time.perf_counter() - start}


def speed() -> None:
    grids = {
        "180x360": ds.Grid("equiangular", 180, 360),
        "HEALPix 64, ring": ds.Grid.healpix(64),
        "HEALPix 64, nested": ds.Grid.healpix(64, "nested"),
        "O96": ds.Grid.octahedral(96),
        "49,152 scattered": scattered(49152),
    }
    kinds: dict[str, Make] = {
        "convolution": convolution,
        "depthwise": partial(convolution, groups=CHANNELS),
        "attention": attention,
    }
    rows = []
    for kind, make in kinds.items():
        steps = {}
        for name, grid in grids.items():
            layer, x, grad = make(grid, CUTOFF), field_on(grid), field_on(grid).detach()
            steps[name] = partial(step, layer, x, grad)
            if kind == "convolution" and not grid.is_regular:
                sparse = SparseConvolution(layer, grid)
                torch.testing.assert_close(sparse(x), layer(x), atol=1e-4, rtol=0)
                steps[f"sparse {name}"] = partial(step, sparse, x, grad)
                steps[f"kept {name}"] = partial(step, sparse, x, grad, keeps_transpose=True)
        seconds = {name: lap["seconds"] for name, lap in take_turns(steps, 9, seconds=8).items()}
        regular = seconds["180x360"] / grids["180x360"].npoints
        for name, grid in grids.items():
            own, peers = seconds[name], [seconds.get(f"{peer} {name}") for peer in ("sparse", "kept")]
            gains = [f"{peer / own:.1f}" if peer else "" for peer in peers]
            rows.append([kind, name, f"{1e3 * own:.0f}", f"{own / grid.npoints / regular:.2f}", *gains])
    header = [
        "layer",
        "grid",
        "step, ms",
        "per point ÷ 180x360",
        "torch.sparse ÷ ours",
        "with its transpose kept",
    ]
    print_table(header, rows)


def building() -> None:
    cases: list[tuple[str, Callable[[], ds.Grid], float | None]] = [
        ("HEALPix 256, ring", partial(ds.Grid.healpix, 256), 0.028),
        ("HEALPix 256, nested", partial(ds.Grid.healpix, 256, "nested"), 0.028),
        ("O320", partial(ds.Grid.octahedral, 320), 0.028),
        ("O400", partial(ds.Grid.octahedral, 400), None),
        ("O1280", partial(ds.Grid.octahedral, 1280), None),
        ("scattered", partial(scattered, 10**5), None),
        ("scattered", partial(scattered, 10**6), None),
    ]
    rows = []
    for name, make_grid, cutoff in cases:
        for make in (convolution, attention):
            ds.clear_cache()
            start = time.perf_counter()
            grid = make_grid()
            layer: Any = make(grid, cutoff, 1)
            built = time.perf_counter() - start
            x = field_on(grid, 1)
            first, second = (step(layer, x, x.detach())["seconds"] for _ in range(2))
            figures = f"{built:.2f}", f"{built + first - second:.2f}", f"{layer._plan.nbytes / 2**20:.0f}"
            rows.append([make.__name__, name, f"{grid.npoints:,}", f"{layer.theta_cutoff:.4f}", *figures])
            del layer, grid
    print_table(
        ["layer", "grid", "points", "cutoff", "built, s", "with the first step's tables, s", "tables, MiB"],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "building"])
    part = parser.parse_args().part
    for measure in (speed, building):
        if part in (None, measure.__name__):
            measure()


if __name__ == "__main__":
    main()
