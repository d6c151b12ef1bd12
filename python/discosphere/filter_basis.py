"""The functions on a disk from which a DISCO layer combines its filters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import _native
from ._arguments import Integers, convention_name, integer, integers, number, text

__all__ = [
    "FilterBasis",
    "FourierBesselFilterBasis",
    "HarmonicFilterBasis",
    "MorletFilterBasis",
    "PiecewiseLinearFilterBasis",
    "ZernikeFilterBasis",
    "get_filter_basis",
]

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

    def compute_support_vals(
        self, r: torch.Tensor, phi: torch.Tensor, r_cutoff: float, *, convention: str | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The functions on a disk of radius `r_cutoff`, as a sparse tensor of shape (K, *r.shape).

        Returns its indices, (entries, 1 + r.dim()), in order, and its values, in r's type.
        """
        radius = number("r_cutoff", r_cutoff)
        if not 0 < radius < math.inf:
            raise ValueError(f"r_cutoff is {radius}; expected a finite, positive radius")
        if torch.is_grad_enabled() and (r.requires_grad or phi.requires_grad):
            raise ValueError("r or phi requires a gradient, and the basis has none; detach them")
        r, phi = torch.broadcast_tensors(r, phi)
        if not (r >= 0).all() or not phi.isfinite().all():
            raise ValueError(
                "r holds a negative number or NaN, or phi is not finite; expected polar coordinates"
            )
        inside = r <= radius
        distances, bearings = r[inside].double().clamp(max=radius), phi[inside]
        if self._function is None:
            found, own = self._native.evaluate_on_disk(
                distances.tolist(), bearings.tolist(), radius, convention_name(convention)
            )
            values = distances.new_tensor(found).view(-1, self.kernel_size).T
            support = inside.new_tensor(own).view(-1, self.kernel_size).T
        else:
            values = self.evaluate(distances / radius, bearings).T
            support = torch.ones_like(values, dtype=torch.bool)
        functions, places = support.nonzero(as_tuple=True)
        indices = torch.cat([functions[:, None], inside.nonzero()[places]], dim=1)
        return indices, values[support].to(torch.result_type(r, 1.0))

    def __repr__(self) -> str:
        return f"FilterBasis({self.basis_type!r}, {self.kernel_shape})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "FilterBasis":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._function is None:
            return get_filter_basis, (self.kernel_shape, self.basis_type)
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


class PiecewiseLinearFilterBasis(FilterBasis):
    """Hats: `kernel_shape` is (radial, angular), or radial alone for isotropic ones."""

    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__("piecewise linear", kernel_shape)


class HarmonicFilterBasis(FilterBasis):
    """Windowed plane waves: `kernel_shape` counts them along the two axes. Morlet's if unnormalised."""

    def __init__(self, kernel_shape: Integers, normalize: bool = True) -> None:
        super().__init__("harmonic" if normalize else "morlet", kernel_shape)


class MorletFilterBasis(HarmonicFilterBasis):
    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__(kernel_shape, normalize=False)


class ZernikeFilterBasis(FilterBasis):
    """The Zernike polynomials of degree below `kernel_shape`."""

    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__("zernike", kernel_shape)


class FourierBesselFilterBasis(FilterBasis):
    """A disk's standing waves: `kernel_shape` is (radial, angular)."""

    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__("fourier-bessel", kernel_shape)


_CLASSES: dict[str, Callable[[Integers], FilterBasis]] = {
    "piecewise linear": PiecewiseLinearFilterBasis,
    "harmonic": HarmonicFilterBasis,
    "morlet": MorletFilterBasis,
    "zernike": ZernikeFilterBasis,
    "fourier-bessel": FourierBesselFilterBasis,
}


def get_filter_basis(kernel_shape: Integers, basis_type: str) -> FilterBasis:
    return _CLASSES.get(text("basis_type", basis_type), partial(FilterBasis, basis_type))(kernel_shape)
