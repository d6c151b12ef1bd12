"""The harmonic transforms beside torch-harmonics' and ducc0's, where those are installed.

Run with THP_MEM_ALLOC_ENABLE=1. Each library gets its own layout: channels last for ours, and else planes.
"""

import argparse
import importlib.util
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
from remote import MIB, Figures, print_table, take_turns

import discosphere as ds

GRID = "legendre-gauss"
WORKLOADS = ((128, 180, 360), (64, 360, 720))  # channels, nlat, nlon
SET_UP = 721, 1440
TOLERANCE = 1e-5
OURS, PEER = "discosphere", "torch-harmonics"


def installed(name: str) -> ModuleType | None:
    if importlib.util.find_spec(name) is None:
        print(f"{name} is not installed, and is left out")
        return None
    return importlib.import_module(name)


def seconds(work: Callable[[], object], device: str) -> float:
    calls = 1 if device == "cpu" else 10
    start = time.perf_counter()
    for _ in range(calls):
        work()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / calls


class Contestant:
    """A module with its own copy of the input and of the output's gradient."""

    def __init__(self, module: torch.nn.Module, x: torch.Tensor, layout: torch.memory_format) -> None:
        self.module = module.float().to(x.device)
        self.x = x.contiguous(memory_format=layout).detach().requires_grad_()
        self.grad = x.flip(1).contiguous(memory_format=layout)

    def step(self) -> list[torch.Tensor]:
        output = self.module(self.x)
        return [output.detach(), *torch.autograd.grad(output, [self.x, *self.module.parameters()], self.grad)]

    def measure(self) -> Figures:
        with torch.no_grad():
            forward = seconds(partial(self.module, self.x), self.x.device.type)
        return {"forward": forward, "step": seconds(self.step, self.x.device.type)}


def ducc_round_trip(ducc: ModuleType, x: torch.Tensor, outputs: list[torch.Tensor]) -> Figures:
    """Field by field, in float32, on PyTorch's number of threads."""
    nlat, nlon = x.shape[2:]
    options = {"spin": 0, "lmax": nlat - 1, "geometry": "GL", "nthreads": torch.get_num_threads()}

    def work() -> None:
        outputs.clear()
        for field in x[0].numpy():
            coefficients = ducc.sht.analysis_2d(map=field[None], **options)
            outputs.append(
                torch.from_numpy(ducc.sht.synthesis_2d(alm=coefficients, ntheta=nlat, nphi=nlon, **options))
            )

    return {"forward": seconds(work, "cpu")}


def round_trip(library: ModuleType, channels: int, shape: tuple[int, int]) -> torch.nn.Module:
    return torch.nn.Sequential(library.RealSHT(*shape, grid=GRID), library.InverseRealSHT(*shape, grid=GRID))


def convolution(library: ModuleType, channels: int, shape: tuple[int, int]) -> torch.nn.Module:
    torch.manual_seed(0)
    layer: torch.nn.Module = library.SpectralConvS2(shape, shape, channels, channels, 1, GRID, GRID)
    return layer


def compare(
    make: Callable[..., torch.nn.Module], x: torch.Tensor, peer: ModuleType | None, ducc: ModuleType | None
) -> tuple[list[str], bool]:
    """A row of the table, and whether all libraries agree."""
    _, channels, *shape = x.shape
    sides = {OURS: Contestant(make(ds, channels, shape), x, torch.channels_last)}
    pairs: list[tuple[torch.Tensor, torch.Tensor]] = []
    ours = sides[OURS].step()
    if peer:
        sides[PEER] = Contestant(make(peer, channels, shape), x, torch.contiguous_format)
        pairs += zip(ours, sides[PEER].step(), strict=True)
    turns: dict[str, Callable[[], Figures]] = {name: side.measure for name, side in sides.items()}
    if ducc:
        fields: list[torch.Tensor] = []
        turns["ducc0"] = partial(ducc_round_trip, ducc, x, fields)
        turns["ducc0"]()
        pairs.append((ours[0][0], torch.cat(fields)))
    errors = [float((found - expected).norm() / expected.norm()) for found, expected in pairs]
    times = take_turns(turns, 7, seconds=3)

    def ratio(name: str, key: str) -> str:
        return f"{times[name][key] / times[OURS][key]:.1f}" if name in times else "-"

    row = [f"{make.__name__.replace('_', ' ')}, {channels} × {shape[0]}×{shape[1]}"]
    row += [f"{1e3 * times[OURS][key]:.3g}" for key in ("forward", "step")]
    row += [ratio(PEER, "forward"), ratio(PEER, "step"), ratio("ducc0", "forward")]
    row.append(f"{max(errors):.0e}" if errors else "-")
    return row, all(math.isfinite(error) and error <= TOLERANCE for error in errors)


def set_up(name: str, library: ModuleType, device: str) -> list[str]:
    """A transform and its inverse, up to their first results. The peer's tables count in float32."""
    ds.clear_cache()
    x = torch.zeros(1, 1, *SET_UP, device=device)
    held = 0 if device == "cpu" else torch.cuda.memory_allocated()
    start = time.perf_counter()
    both = torch.nn.Sequential(*(cls(*SET_UP, 721, 721) for cls in (library.RealSHT, library.InverseRealSHT)))
    both.float().to(device)(x).sum().item()
    taken = time.perf_counter() - start
    if device != "cpu":
        tables = torch.cuda.memory_allocated() - held
    else:
        plans = [part._plan for part in both if isinstance(part, ds.RealSHT | ds.InverseRealSHT)]
        tables = sum(table.nbytes for table in both.buffers()) + sum(plan.nbytes for plan in plans)
    return [name, f"{taken:.2f}", f"{tables / MIB:.1f}"]


def round_trip_errors() -> list[list[str]]:
    """Of random coefficients, taken to a field and back; and the largest in a constant field's."""
    named = ("legendre-gauss", "lobatto", "equiangular", "equiangular-trapezoidal", "equidistant")
    grids = {name: ds.Grid(name, 128, 256) for name in named}
    centres = (torch.arange(256, dtype=torch.float64) + 0.5) * 180 / 128
    grids["cell centres"] = ds.Grid.from_latlon(90 - centres[:128], centres)
    grids |= {"HEALPix 32": ds.Grid.healpix(32), "octahedral 64": ds.Grid.octahedral(64)}
    torch.manual_seed(0)

    def error(grid: ds.Grid, lmax: int, dtype: torch.dtype) -> str:
        a = torch.randn(8, lmax, lmax, dtype=dtype).tril()
        a[..., 0].imag.zero_()
        return f"{(ds.RealSHT(grid, lmax)(ds.InverseRealSHT(grid, lmax)(a)) - a).norm() / a.norm():.0e}"

    rows = []
    for name, grid in grids.items():
        lmax = ds.RealSHT(grid).lmax
        errors = [error(grid, lmax, torch.cfloat), *(error(grid, n, torch.cdouble) for n in (lmax, 32, 96))]
        constant = ds.InverseRealSHT(grid)(ds.RealSHT(grid)(torch.ones(grid.shape, dtype=torch.float64)))
        rows.append([name, str(lmax), *errors, f"{(constant - 1).abs().max():.0e}"])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rehearse", action="store_true", help="on small grids, whose figures mean nothing")
    parser.add_argument(
        "--errors", action="store_true", help="each grid's round-trip error, in place of times"
    )
    options = parser.parse_args()
    if options.errors:
        print_table(
            ["grid", "default lmax", "float32", "float64", "lmax 32", "lmax 96", "a constant"],
            round_trip_errors(),
        )
        return 0
    peer, ducc = installed("torch_harmonics"), installed("ducc0") if options.device == "cpu" else None
    results = []
    for channels, *shape in [(8, 12, 24)] if options.rehearse else WORKLOADS:
        x = torch.randn(1, channels, *shape, device=options.device)
        results.append(compare(round_trip, x, peer, ducc))
        with torch.compiler.set_stance("force_eager" if options.rehearse else "default"):
            results.append(compare(convolution, x, peer, None))
    ratios = [f"{PEER} ÷ ours: forward", "step", "ducc0 ÷ ours", "difference"]
    print_table(["workload", "forward, ms", "step, ms", *ratios], [row for row, _ in results])
    if not options.rehearse:
        libraries = {OURS: ds} | ({PEER: peer} if peer else {})
        rows = [set_up(name, library, options.device) for name, library in libraries.items()]
        print_table([f"{SET_UP[0]}×{SET_UP[1]}, 721 degrees", "set-up, s", "tables, MiB"], rows)
    return 0 if all(agrees for _, agrees in results) else 1


if __name__ == "__main__":
    sys.exit(main())
