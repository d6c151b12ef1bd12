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
    """The K functions on a disk from which a DISCO layer combines its filters. Immutable.

    A place on the disk is (u, phi). u runs from 0 at the centre to 1 at the edge, and phi, in radians, from 0
    (south) through π/2 (east) to 2π. For functions of your own, see `custom`.

    `basis_type` names a built-in basis, and `kernel_shape` gives its size:

        basis_type          kernel_shape                    K
        "piecewise linear"  (radial, angular), or radial    (radial // 2) * angular + radial % 2
        "morlet"            (M, N), or M for both           M * N
        "harmonic"          the same                        M * N
        "isotropic morlet"  N                               N
        "zernike"           N                               N * (N + 1) / 2
        "fourier-bessel"    (N, M), or N for both           see `kernel_size`
    """

    def __init__(self, basis_type: str, kernel_shape: Integers) -> None:
        self._native = _native.FilterBasis.named(
            text("basis_type", basis_type), integers("kernel_shape", kernel_shape)
        )
        self._function: _Function | None = None

    @staticmethod
    def custom(kernel_size: int, function: _Function, isotropic: Integers = ()) -> "FilterBasis":
        """A basis of your own functions.

        Args:
            kernel_size: K, the number of functions.
            function: called as function(u, phi) with two float64 tensors of shape (n,), and returns (n, K).
                To pickle a layer, it must be picklable.
            isotropic: the indices of the functions that ignore phi. `basis_norm_mode="modal"` leaves them
                their mean.
        """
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
        """The name of a built-in basis, or "custom"."""
        return self._native.name

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        """The size of the basis, with defaults filled in and without a number that it ignores."""
        return tuple(self._native.shape)

    @property
    def kernel_size(self) -> int:
        """K, the number of functions."""
        return len(self._native.isotropic)

    @property
    def isotropic_mask(self) -> list[bool]:
        """For each of the K functions, whether it depends on the distance from the centre alone."""
        return self._native.isotropic

    def evaluate(self, u: torch.Tensor, phi: torch.Tensor, convention: str | None = None) -> torch.Tensor:
        """The functions before normalisation, as (*shape, K) in float64. They are 0 where u > 1.

        `u` and `phi` broadcast to that shape. `convention` names a torch-harmonics release, as for a layer.
        """
        u, phi = torch.broadcast_tensors(u, phi)
        values = self._native.evaluate(
            u.flatten().tolist(), phi.flatten().tolist(), convention_name(convention)
        )
        return torch.tensor(values, dtype=torch.float64, device=u.device).view(*u.shape, self.kernel_size)

    def compute_support_vals(
        self, r: torch.Tensor, phi: torch.Tensor, r_cutoff: float, *, convention: str | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The functions on a disk, as the parts of a sparse tensor of shape (K, *r.shape). It has no
        gradient.

        Args:
            r: distances from the centre, in the unit of `r_cutoff`.
            phi: bearings in radians. They broadcast with `r`.
            r_cutoff: the radius of the disk.
            convention: a torch-harmonics release, as for a layer.

        Returns:
            The indices, (entries, 1 + r.dim()), in order, and the values, (entries,), in the type of `r`.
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
    """Hat functions. `kernel_shape` counts them as (radial, angular), or radial alone for isotropic ones."""

    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__("piecewise linear", kernel_shape)


class HarmonicFilterBasis(FilterBasis):
    """Windowed plane waves. `kernel_shape` counts them along the two axes, as (M, N) or M for both.

    With `normalize` each has unit norm on the disk. Without, this is MorletFilterBasis.
    """

    def __init__(self, kernel_shape: Integers, normalize: bool = True) -> None:
        super().__init__("harmonic" if normalize else "morlet", kernel_shape)


class MorletFilterBasis(HarmonicFilterBasis):
    """Windowed plane waves, not normalised. `kernel_shape` counts them as (M, N), or M for both axes."""

    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__(kernel_shape, normalize=False)


class ZernikeFilterBasis(FilterBasis):
    """The Zernike polynomials of degree below `kernel_shape`."""

    def __init__(self, kernel_shape: Integers) -> None:
        super().__init__("zernike", kernel_shape)


class FourierBesselFilterBasis(FilterBasis):
    """A disk's standing waves. `kernel_shape` is (N, M), or N for both.

    They have angular orders up to M, and wavenumbers up to the N-th zero of the Bessel function J_0.
    """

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
    """The built-in basis named `basis_type`, of the size `kernel_shape`. FilterBasis lists both."""
    return _CLASSES.get(text("basis_type", basis_type), partial(FilterBasis, basis_type))(kernel_shape)
