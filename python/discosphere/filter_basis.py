"""The functions on a disk from which a DISCO layer combines its filters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import _native
from ._arguments import Integers, convention_name, integer, integers, text

__all__ = ["FilterBasis", "get_filter_basis"]

_Function = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class FilterBasis:
    """Immutable. A place on the disk is (u, phi): u runs from 0 at the centre to 1 at the edge, and phi from
    0 (south) through pi/2 (east) to 2 pi."""

    def __init__(self, basis_type: str, kernel_shape: Integers) -> None:
        """Built in: piecewise linear, morlet, isotropic morlet, harmonic, zernike or fourier-bessel."""
        self._native = _native.FilterBasis.named(
            text("basis_type", basis_type), integers("kernel_shape", kernel_shape)
        )
        self._function: _Function | None = None

    @staticmethod
    def custom(kernel_size: int, function: _Function, isotropic: Integers = ()) -> "FilterBasis":
        """Your own functions. `function(u, phi)` takes two float64 tensors of shape (n,), and returns
        (n, kernel_size). `isotropic` lists the functions that `basis_norm_mode="modal"` leaves their mean."""
        if not callable(function):
            raise TypeError(f"function is {function!r}; expected something to call as function(u, phi)")
        size = integer("kernel_size", kernel_size)
        basis = FilterBasis.__new__(FilterBasis)
        basis._function = function
        basis._native = _native.FilterBasis.custom(
            size, partial(_sample, function, size), integers("isotropic", isotropic)
        )
        return basis

    @property
    def basis_type(self) -> str:
        """`"custom"` for your own."""
        return self._native.name

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def kernel_size(self) -> int:
        """K, the number of functions."""
        return len(self._native.isotropic)

    @property
    def isotropic_mask(self) -> list[bool]:
        return self._native.isotropic

    def evaluate(self, u: torch.Tensor, phi: torch.Tensor, convention: str | None = None) -> torch.Tensor:
        """The functions before normalisation, along a new last axis, in float64. Zero where u > 1."""
        u, phi = torch.broadcast_tensors(u, phi)
        values = self._native.evaluate(
            u.flatten().tolist(), phi.flatten().tolist(), convention_name(convention)
        )
        return torch.tensor(values, dtype=torch.float64, device=u.device).view(*u.shape, self.kernel_size)

    def __repr__(self) -> str:
        return f"FilterBasis({self.basis_type!r}, {self.kernel_shape})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "FilterBasis":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._function is None:
            return FilterBasis, (self.basis_type, self.kernel_shape)
        isotropic = [k for k, flag in enumerate(self.isotropic_mask) if flag]
        return FilterBasis.custom, (self.kernel_size, self._function, isotropic)


def _sample(function: _Function, size: int, u: bytearray, phi: bytearray, values: bytearray) -> None:
    if not u:
        return
    view = partial(torch.frombuffer, dtype=torch.float64)
    table = view(values).view(-1, size)
    with torch.device("cpu"), torch.no_grad():  # also while a model is being built on the meta device
        result = torch.as_tensor(function(view(u), view(phi)))
        if result.shape != table.shape or result.is_complex():
            raise ValueError(
                f"the custom basis returned {result.dtype} of shape {tuple(result.shape)}; expected real "
                f"numbers of shape {tuple(table.shape)}, a row for each place and a column for each function"
            )
        table.copy_(result)


def get_filter_basis(kernel_shape: Integers, basis_type: str) -> FilterBasis:
    return FilterBasis(basis_type, kernel_shape)
