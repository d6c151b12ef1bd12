"""Which entries of a tensor this rank holds."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch


def is_sharded(value: object) -> bool:
    """Whether it is a DTensor, whose module takes a second to import."""
    return isinstance(value, torch.Tensor) and hasattr(value, "device_mesh")


def _chunk(indices: range, count: int, index: int) -> range:
    """As torch.chunk cuts, so the last ones may be short or empty."""
    size = -(-len(indices) // count)
    return indices[index * size : (index + 1) * size]


def _starts(runs: list[range]) -> list[int]:
    """Of each run, when they are laid end to end."""
    return list(itertools.accumulate(map(len, runs), initial=0))[:-1]


def _share(runs: list[range], parts: int, ranks: int, rank: int) -> list[range]:
    """A rank's chunk of each of the `parts`. FSDP has several along an axis that is split again after it."""
    everything = range(sum(map(len, runs)))
    wanted = [_chunk(_chunk(everything, parts, part), ranks, rank) for part in range(parts)]
    return [
        piece
        for chunk in wanted
        for run, start in zip(runs, _starts(runs), strict=True)
        if (piece := run[max(chunk.start - start, 0) : max(chunk.stop - start, 0)])
    ]


class Shard:
    """This rank's part of a DTensor, or all of any other tensor."""

    def __init__(self, name: str, tensor: Any) -> None:
        self.tensor = tensor
        # Those whose ranks hold different parts.
        self.groups: list[torch.distributed.ProcessGroup] = []
        # For each axis, the runs of indices that this rank holds.
        self._runs = [[range(size)] for size in tensor.shape]
        if not is_sharded(tensor):
            return
        mesh = tensor.device_mesh
        for along, (placement, rank) in enumerate(zip(tensor.placements, mesh.get_coordinate(), strict=True)):
            if placement.is_replicate():
                continue
            if not hasattr(placement, "dim"):
                raise ValueError(
                    f'tensor "{name}" has the placement {placement!r}; redistribute it to Shard or Replicate'
                )
            parts = getattr(placement, "split_factor", 1)
            self._runs[placement.dim] = _share(self._runs[placement.dim], parts, mesh.size(along), rank)
            self.groups.append(mesh.get_group(along))
        shape = [sum(map(len, runs)) for runs in self._runs]
        if shape != list(self.local.shape) and (all(shape) or self.local.numel()):
            raise ValueError(
                f'tensor "{name}" has a shard of shape {list(self.local.shape)}, where its placements give '
                f"{shape}; split it as distribute_tensor does"
            )

    @property
    def local(self) -> torch.Tensor:
        """Not kept, because FSDP may move a shard to pad it."""
        with torch.no_grad():
            local: torch.Tensor = self.tensor.to_local() if is_sharded(self.tensor) else self.tensor
            return local.detach()

    def blocks(self, part: torch.Tensor | None = None) -> Iterator[tuple[torch.Tensor, tuple[slice, ...]]]:
        """Views that make up the shard, or a `part` of the same shape, each with its place in the whole."""
        part = self.local if part is None else part
        for block in itertools.product(*(zip(runs, _starts(runs), strict=True) for runs in self._runs)):
            own = tuple(slice(start, start + len(run)) for run, start in block)
            yield part[own], tuple(slice(run.start, run.stop) for run, _ in block)
