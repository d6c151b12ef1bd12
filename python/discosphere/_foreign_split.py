"""Makes torch-harmonics' split layers comparable with our serial ones. All of their ranks take part."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from . import _process_groups
from ._candidates import TABLE_PARTS, grid_pairs, has_weights
from ._probe import shallow_copy
from .quadrature import Grid

_Result = TypeVar("_Result")
# How another library's code says that it cannot do something.
FAILURES = (AssertionError, AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError)
# The groups that we last took over from torch-harmonics, and that the user has therefore not set.
_adopted: dict[str, dist.ProcessGroup | None] = {}


def _their_groups() -> tuple[dist.ProcessGroup | None, dist.ProcessGroup | None]:
    theirs = sys.modules["torch_harmonics.distributed"]
    return theirs.polar_group(), theirs.azimuth_group()


@contextmanager
def in_their_groups() -> Iterator[None]:
    """Our layers are built on them. They stay set, for copies to find, unless the user has set others."""
    before = dict(_process_groups.current_groups)
    _process_groups.init(*_their_groups())
    try:
        yield
    finally:
        if before not in ({}, _adopted) or _their_groups() == (None, None):
            _process_groups.current_groups.clear()
            _process_groups.current_groups.update(before)
        else:
            _adopted.update(_process_groups.current_groups)


def _from_all_ranks(
    step: Callable[[], _Result], groups: tuple[dist.ProcessGroup | None, ...]
) -> list[_Result]:
    """Each rank's result. If one fails, all raise: ranks that went different ways would wait for ever."""
    try:
        outcomes: list[Any] = [step()]
    except FAILURES as error:
        outcomes = [ValueError(str(error))]
    for group in filter(None, groups):
        parts: list[Any] = [None] * group.size()
        try:
            dist.all_gather_object(parts, outcomes, group)
        except RuntimeError as error:  # which would pass for a layer that we cannot reproduce
            raise ConnectionError(
                f"the ranks of a split layer compare it together, and one is missing ({error}); "
                "build or convert it on all of them"
            ) from error
        outcomes = [outcome for part in parts for outcome in part]
    for outcome in outcomes:
        if isinstance(outcome, ValueError):
            raise outcome
    return outcomes


def on_all_ranks(step: Callable[[], _Result]) -> _Result:
    """This rank's result, if the step succeeds on every rank."""
    results = []
    _from_all_ranks(lambda: results.append(step()), _their_groups())
    return results[0]


def check_groups(old: Any) -> None:
    built = old.comm_size_polar, old.comm_size_azimuth
    now = tuple(1 if group is None else group.size() for group in _their_groups())
    if built != now:
        raise ValueError(f"it was built for groups of {built} ranks, and torch-harmonics now has {now}")


def _rings_read(old: Any) -> range:
    """The input rings that a convolution's table counts through. A halo can reach past a pole."""
    if old.nlat_in_local == old.nlat_in:
        return range(old.nlat_in)
    first, halo = sum(old.lat_in_shapes[: old.comm_rank_polar]), getattr(old, "r_lat", 0)
    return range(first - halo, first + old.nlat_in_local + halo)


def _rings_written(old: Any) -> range:
    first = 0 if old.nlat_out_local == old.nlat_out else sum(old.lat_out_shapes[: old.comm_rank_polar])
    return range(first, first + old.nlat_out_local)


def _share_of_table(old: Any) -> list[torch.Tensor]:
    """With rings counted from the north pole. Rows are the disks' centres, and columns their points."""
    functions, rows, columns, values = (getattr(old, name).cpu().flatten() for name in TABLE_PARTS)
    read, written = _rings_read(old).start, _rings_written(old).start
    if "Transpose" in type(old).__name__:
        return [functions, rows + read, columns + written * old.nlon_out, values]
    return [functions, rows + written, columns + read * old.nlon_in, values]


def _with_whole_table(old: Any) -> Any:
    share = on_all_ranks(lambda: _share_of_table(old))
    shares = _from_all_ranks(lambda: share, _their_groups()[:1])  # an azimuth group's ranks all hold the same
    whole = shallow_copy(old)
    vars(whole).update(zip(TABLE_PARTS, map(torch.cat, zip(*shares, strict=True)), strict=True))
    return whole


def _serial_attention(old: Any) -> Any:
    """Theirs runs only on GPUs. So its grids are those that give its tables again, on every rank."""
    (serial,) = type(old).__bases__

    def build(cls: type, first: Grid, second: Grid) -> Any:
        shapes = (old.nlat_in, old.nlon_in), (old.nlat_out, old.nlon_out)
        return cls(1, *shapes, first.name, second.name, theta_cutoff=old.theta_cutoff)

    def rebuilds(first: Grid, second: Grid) -> bool:
        if not has_weights(first, old.quad_weights.log()):
            return False
        try:
            tables = build(type(old), first, second)._buffers
        except ValueError:  # this release lacks the grid, or a disk is too wide on it
            return False
        return all(torch.equal(table, getattr(old, name).to(table)) for name, table in tables.items())

    for grids in grid_pairs(old):
        if all(_from_all_ranks(partial(rebuilds, *grids), _their_groups())):
            whole = shallow_copy(old, serial)
            vars(whole).update(build(serial, *grids)._buffers)
            return whole
    raise ValueError("no known grid gives its neighbourhoods")


def as_whole(old: Any) -> tuple[Any, Any]:
    """A layer that describes the whole sphere, and one to run for comparison."""
    if hasattr(old, "q_weights"):
        serial = _serial_attention(old)
        return serial, serial
    return _with_whole_table(old) if hasattr(old, "psi_vals") else old, old


def run_alone(reference: Any, x: torch.Tensor) -> tuple[torch.Tensor, slice]:
    """Runs a split layer without its neighbours, which a group of GPUs could not serve on the CPU.

    Zeroes the rings of the whole field `x` that it does not read. Returns its output and the rings of that.
    """
    block, written = x, range(reference.nlat_out)
    if hasattr(reference, "psi_vals"):
        read, written = _rings_read(reference), _rings_written(reference)
        x[:, :, : max(read.start, 0)] = x[:, :, read.stop :] = 0
        block = torch.nn.functional.pad(x, (0, 0, -read.start, read.stop - reference.nlat_in))
    vars(reference).update(comm_size_polar=1, comm_size_azimuth=1)
    groups, init = _their_groups(), inspect.unwrap(sys.modules["torch_harmonics.distributed"].init)
    if any(groups):
        init(None, None)
    try:
        return reference.forward(block), slice(written.start, written.stop)
    finally:
        if any(groups):
            init(*groups)
