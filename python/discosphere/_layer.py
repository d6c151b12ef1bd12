"""What all layers share."""

from typing import ClassVar

import torch

from . import _native
from ._arguments import Integers, wants_contiguous
from .quadrature import Grid, _layer_grid


class Layer(torch.nn.Module):
    """Operators return channels-last memory; a layer can be asked for the other layout."""

    _spec: str
    # The parameter that a migration rescales.
    _rescaled: ClassVar[str] = ""

    def __init__(self, memory_format: torch.memory_format) -> None:
        super().__init__()
        self._contiguous = wants_contiguous(memory_format)

    def _laid_out(self, output: torch.Tensor) -> torch.Tensor:
        return output.contiguous() if self._contiguous else output

    def _description(self) -> _native.LayerDescription:
        """For checkpoints. The C++ modules give the same."""
        return _native.LayerDescription(self._spec, {}, [], None)

    def _switch_to(self, spec: str) -> None:
        self._spec = spec


class GridLayer(Layer):
    """A layer from one grid to another."""

    def __init__(
        self,
        in_shape: Integers,
        out_shape: Integers,
        grid_in: str | Grid,
        grid_out: str | Grid,
        memory_format: torch.memory_format,
    ) -> None:
        super().__init__(memory_format)
        self.grid_in, self.grid_out = grid_in, grid_out
        self._in = _layer_grid("in", grid_in, in_shape)
        self._out = _layer_grid("out", grid_out, out_shape)
        self.nlat_in, self.nlon_in = self._in.shape
        self.nlat_out, self.nlon_out = self._out.shape

    def _grids_repr(self) -> str:
        return f"{self._in} -> {self._out}"
