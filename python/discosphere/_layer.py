"""What all layers share."""

import os
import threading
from typing import ClassVar

import torch

from . import _native
from ._arguments import Integers, wants_contiguous
from .quadrature import Grid, _layer_grid

# Held while weights are drawn. PyTorch locks its generator for that, and a forked child would find it locked.
drawing = threading.RLock()
os.register_at_fork(before=drawing.acquire, after_in_parent=drawing.release, after_in_child=drawing.release)


def _has_channels_last(tensor: torch.Tensor) -> bool:
    """Unlike `is_contiguous`, this also tells for a slice, and for a single channel."""
    return tensor.dim() > 2 and 0 < tensor.stride(1) < max(tensor.stride()[2:])


class Layer(torch.nn.Module):
    """Operators return channels-last memory; a layer can be asked for the other layout, or its input's."""

    _spec: str
    _preserves_format = False  # older pickles lack it
    # The parameter that a migration rescales.
    _rescaled: ClassVar[str] = ""

    def __init__(self, memory_format: torch.memory_format) -> None:
        super().__init__()
        self._contiguous = wants_contiguous(memory_format)
        self._preserves_format = memory_format == torch.preserve_format

    def _laid_out(self, output: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if self._preserves_format and _has_channels_last(x):
            return output if _has_channels_last(output) else output.movedim(1, -1).contiguous().movedim(-1, 1)
        if not self._preserves_format and not self._contiguous:
            return output
        # With one channel both formats are contiguous; only the strides tell the next layer which it is.
        return output.contiguous().to(memory_format=torch.contiguous_format)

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
