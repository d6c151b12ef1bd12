"""The ranks that share a sharded model, which succeed or fail together.

Every exchange starts with the same small reduction. A rank that fails joins that once more as it
leaves the `with` block. Whichever exchange the others have reached, they learn of it there, and raise too.
"""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from . import _memory
from ._shards import is_sharded

_Value = TypeVar("_Value")
_NOBODY = -1


def _for_the_others(error: BaseException) -> Exception:
    """Of a built-in type, which always survives pickling."""
    where = f"on rank {dist.get_rank()}"
    if isinstance(error, OSError) and error.errno:
        name = "" if error.filename is None else f": {error.filename!r}"
        return OSError(error.errno, f"{where}: {error.strerror}{name}")
    for kind in (ValueError, TypeError):
        if isinstance(error, kind):
            return kind(f"{where}: {error}")
    return RuntimeError(f"{where}: {type(error).__name__}: {error}")


def _widest_mesh(state: Mapping[str, Any]) -> Any:
    meshes = {value.device_mesh: name for name, value in state.items() if is_sharded(value)}
    members = {mesh: mesh.mesh.flatten().tolist() for mesh in meshes}
    widest = max(meshes, key=lambda mesh: len(members[mesh]))
    for mesh, name in meshes.items():
        if mesh.get_coordinate() is None:
            raise ValueError(
                f'tensor "{name}" lies on the ranks {members[mesh]}, and this is rank {dist.get_rank()}; '
                "give each rank only the parts of the model that it holds"
            )
        if not set(members[mesh]) <= set(members[widest]):
            raise ValueError(
                f'tensor "{name}" lies on the ranks {members[mesh]} and "{meshes[widest]}" on '
                f"{members[widest]}, and neither mesh contains the other; give each part its own file"
            )
    return widest


class Ranks:
    """Those of the widest mesh among the tensors. It has a group along each axis, and none for the whole."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        mesh = _widest_mesh(state)
        self.own = dist.get_rank()
        self.first = int(mesh.mesh.min())
        # Where the groups take their tensors, even if the shards are offloaded to the CPU.
        self.device: str = mesh.device_type
        self._groups = mesh.get_all_groups()
        self._in_step = True

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.agree()
        elif self._in_step:
            failed, _ = self._largest(self.own, 0)
            self._spread(failed, _for_the_others(error))

    def _maximize(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.to(self.device)
        for group in self._groups:
            dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
        return tensor.cpu()

    def _largest(self, *numbers: int) -> list[int]:
        return self._maximize(torch.tensor(numbers, device="cpu")).tolist()

    def _spread(self, source: int, value: object) -> Any:
        """One rank's value, for all. PyTorch's own broadcast of objects needs NumPy, and a single group."""
        content = pickle.dumps(value) if self.own == source else b""
        (size,) = self._largest(len(content))
        data = self._maximize(torch.frombuffer(bytearray(content.ljust(size, b"\0")), dtype=torch.uint8))
        return pickle.loads(_memory.bytes_of(data))

    @contextmanager
    def exchange(self, number: int = 0) -> Iterator[int]:
        """For collective calls, once all ranks have arrived. Gives the largest of their numbers."""
        self._in_step = False  # an error from here on has reached everybody, or has broken the groups
        try:
            failed, largest = self._largest(_NOBODY, number)
        except RuntimeError as error:
            raise RuntimeError(
                f"a rank is missing ({error}); all ranks of a sharded model must call save and load together"
            ) from error
        if failed != _NOBODY:
            raise self._spread(failed, None)
        yield largest
        self._in_step = True

    def agree(self, number: int = 0) -> int:
        """Waits for all ranks, and raises if one has failed. Returns the largest of their numbers."""
        with self.exchange(number) as largest:
            return largest

    def begin(self, call: str) -> None:
        if (first_call := self.from_first(call)) != call:
            raise ValueError(
                f"rank {self.own} calls {call} while rank {self.first} calls {first_call}; "
                "make the same calls on all ranks"
            )

    def from_first(self, value: _Value) -> _Value:
        with self.exchange():
            return cast(_Value, self._spread(self.first, value))
