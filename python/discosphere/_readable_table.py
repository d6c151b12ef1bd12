"""The harmonic layers compute without a table, and list torch-harmonics' only for code that reads it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ._layer import Layer


class LayerWithTable(Layer):
    def __init__(self, memory_format: torch.memory_format, table_type: torch.dtype) -> None:
        super().__init__(memory_format)
        # Has no entries, but follows casts and moves as their buffer would.
        self._empty_table = torch.empty(0, dtype=table_type)
        # Apart from the module, since torch.export undoes assignments to that.
        self._listed = _Listed()

    def _list_table(self) -> torch.Tensor:
        """In float64, on the CPU."""
        raise NotImplementedError

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _table(self) -> torch.Tensor:
        if self._listed.table is None:
            with _disable_current_modes(), torch.inference_mode(False):
                self._listed.table = self._list_table().to(self._empty_table)
            self._listed.version = self._listed.table._version
        return self._listed.table

    def _check_table(self) -> None:
        if torch.compiler.is_compiling() or self._listed.table is None:
            return
        if self._listed.table._version != self._listed.version:
            raise RuntimeError(
                f"the table of this {type(self).__name__} was changed in place, and discosphere does not "
                "compute with it. Scale the input or the output instead; or change torch-harmonics' layer, "
                "which convert() then leaves in place"
            )

    def register_buffer(self, name: str, tensor: torch.Tensor | None, persistent: bool = True) -> None:
        """As in torch.nn.Module, but under the name of torch-harmonics' table it only warns."""
        if isinstance(getattr(type(self), name, None), property):
            self._warn_if_their_table(name)
        else:
            super().register_buffer(name, tensor, persistent)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self._check_table()
        self._empty_table, self._listed = fn(self._empty_table), _Listed()
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        self._check_table()
        return {name: value for name, value in super().__getstate__().items() if name != "_listed"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_listed": _Listed()})


class _Listed:
    """The table, once it was read, and its version then."""

    table: torch.Tensor | None = None
    version = 0


def table_attribute(shape: str) -> Any:
    """Its setter does nothing; `Layer.__setattr__` warns of that."""
    return property(
        lambda layer: layer._table(),
        lambda layer, value: None,
        doc=f"torch-harmonics' table, for code that reads it: nothing computes with it.\n\nShape: {shape}.",
    )
