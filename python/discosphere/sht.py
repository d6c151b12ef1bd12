"""Spherical harmonic transforms, and integrals over the sphere."""

import math
from typing import Any, ClassVar

import torch

from . import _native
from ._arguments import Integers, convention_name, integer, integers, text
from ._docstrings import with_arguments
from ._grid_arguments import as_our_grid, layer_grid, shape_on
from ._grid_first import grid_first
from ._layer import Layer, after_loading_points
from ._readable_table import LayerWithTable, table_attribute
from .quadrature import Grid

__all__ = ["InverseRealSHT", "InverseRealVectorSHT", "QuadratureS2", "RealSHT", "RealVectorSHT"]


@with_arguments(
    nlat="the number of rings; `grid.nlat` for a Grid.",
    nlon="the number of longitudes; `grid.nlon` for a Grid.",
    lmax='the number of degrees, so l < lmax. None means nlat on "legendre-gauss", nlat - 1 on "lobatto", '
    "and otherwise half of nlat, rounded up, or on a regular grid nlat under a convention before "
    "0.9.0.",
    mmax="the number of orders, so 0 ≤ m < mmax. None means nlon // 2 + 1, or `lmax` on a flat grid. From "
    "convention 0.9.0 on, `lmax` and `mmax` both become the smaller of the two.",
    norm='"ortho" for orthonormal harmonics. "four-pi" multiplies the coefficients by sqrt(4π), and '
    '"schmidt" by sqrt(4π / (2l + 1)).',
    csphase="whether the harmonics have the Condon-Shortley phase, (-1)^m.",
)
class _Transform(LayerWithTable):
    _inverse: ClassVar[bool]
    _vector: ClassVar[bool]
    _plan: _native.HarmonicPlan
    _fixed = (*Layer._fixed, "nlat", "nlon", "lmax", "mmax", "grid", "norm", "csphase", "convention")
    _their_tables = ("weights", "pct", "dpct")

    @grid_first()
    def __init__(
        self,
        nlat: int,
        nlon: int,
        lmax: int | None = None,
        mmax: int | None = None,
        grid: str | Grid = "equiangular",
        norm: str = "ortho",
        csphase: bool = True,
        *,
        convention: str | None = None,
        memory_format: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__(memory_format, torch.float64)
        self.grid = as_our_grid(grid)
        self.nlat, self.nlon = integer("nlat", nlat), integer("nlon", nlon)
        self._grid = layer_grid("", self.grid, shape_on(self.grid, self.nlat, self.nlon))
        self.norm, self.csphase = text("norm", norm), bool(csphase)
        self.convention = convention_name(convention)
        given = (0 if lmax is None else integer("lmax", lmax), 0 if mmax is None else integer("mmax", mmax))
        self._given = given  # with 0 for a default
        plan = _native.harmonic_plan(
            self._grid._native, given, self.norm, self.csphase, self._inverse, self._vector, self.convention
        )
        self.lmax, self.mmax = plan.lmax, plan.mmax
        self._set_plan(plan)

    def _set_plan(self, plan: Any) -> None:
        super()._set_plan(plan)
        plan.prepare()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From a real field `x`, (..., *grid.shape), to complex coefficients (..., lmax, mmax).

        An inverse transform goes the other way. A vector transform has an axis of 2 after the leading ones.
        """
        return self._transform(x, self._asks_for_contiguous(x))

    def _transform(self, x: torch.Tensor, contiguous: bool) -> torch.Tensor:
        self._check_table()
        output: torch.Tensor = torch.ops.discosphere.sht(x, self._spec, contiguous)
        return output

    def _description(self) -> _native.LayerDescription:
        return self._plan.describe(self._given)

    def _list_table(self) -> torch.Tensor:
        """Release 0.9.0 exchanged the inverse table's last axes, and 0.9.3 put 2π into the other."""
        table = torch.frombuffer(self._plan.dense_table(), dtype=torch.float64)
        table = table.view(*((2,) if self._vector else ()), self.mmax, self.lmax, self.nlat)
        if self._inverse:
            return table.mT if self.convention >= "torch-harmonics-0.9.0" else table
        return table if self.convention >= "torch-harmonics-0.9.3" else table / (2 * math.pi)

    def extra_repr(self) -> str:
        """The options, for printing."""
        return (
            f"{self._grid}, lmax={self.lmax}, mmax={self.mmax}, norm={self.norm!r}, csphase={self.csphase}, "
            f"convention={self.convention!r}"
        )


@with_arguments()
class RealSHT(_Transform):
    """From a real field to its spherical harmonic coefficients, by degree l and order m.

    The grid needs rings that circle the globe. Sums and results are in float32, unless the field is float64.
    Also built grid first, as (grid, lmax, mmax, norm, csphase).

    Shapes:
        input: (..., *grid.shape), real. A named grid has the shape (nlat, nlon)
        output: (..., lmax, mmax), complex, and 0 for m > l
    """

    _inverse, _vector = False, False
    weights = table_attribute("(mmax, lmax, nlat)")


@with_arguments()
class InverseRealSHT(_Transform):
    """From spherical harmonic coefficients, by degree l and order m, to a real field: RealSHT's inverse.

    Also built grid first, as (grid, lmax, mmax, norm, csphase).

    Shapes:
        input: (..., lmax, mmax), complex. Entries with m > l are never read
        output: (..., *grid.shape), real. A named grid has the shape (nlat, nlon)
    """

    _inverse, _vector = True, False
    pct = table_attribute(
        "(mmax, nlat, lmax), or with the last two axes exchanged under a convention before 0.9.0"
    )


@with_arguments()
class RealVectorSHT(_Transform):
    """From a vector field to its spheroidal and toroidal coefficients, by degree l and order m.

    The field's components point south and east, so a wind is (-v, u). The spheroidal coefficients times
    -l(l + 1) are those of the divergence, and the toroidal ones times l(l + 1) those of the vorticity, on the
    unit sphere. Also built grid first, as (grid, lmax, mmax, norm, csphase).

    Shapes:
        input: (..., 2, *grid.shape), real. A named grid has the shape (nlat, nlon)
        output: (..., 2, lmax, mmax), complex, and 0 for m > l
    """

    _inverse, _vector = False, True
    weights = table_attribute("(2, mmax, lmax, nlat)")


@with_arguments()
class InverseRealVectorSHT(_Transform):
    """From spheroidal and toroidal coefficients to a vector field: RealVectorSHT's inverse.

    The field's components point south and east. Also built grid first, as (grid, lmax, mmax, norm, csphase).

    Shapes:
        input: (..., 2, lmax, mmax), complex. Entries with m > l are never read
        output: (..., 2, *grid.shape), real. A named grid has the shape (nlat, nlon)
    """

    _inverse, _vector = True, True
    dpct = table_attribute(
        "(2, mmax, nlat, lmax), or with the last two axes exchanged under a convention before 0.9.0"
    )


@with_arguments(
    img_shape="the grid's shape: (nlat, nlon), or `grid.shape` for a Grid.",
    normalize="whether to divide by 4π, which on a whole sphere gives the mean.",
)
class QuadratureS2(LayerWithTable):
    """The integral of a field over its grid, which may be of any kind: the sum of values times areas.

    Also built grid first, as (grid, normalize).

    Shapes:
        input: (..., *img_shape)
        output: (...), with axes of 1 in front if that leaves fewer than two
    """

    _fixed = ("img_shape", "grid", "normalize")
    _their_tables = ("quad_weight",)
    quad_weight = table_attribute("(1, 1, *img_shape)")

    @grid_first()
    def __init__(
        self, img_shape: Integers, grid: str | Grid = "equiangular", normalize: bool = False
    ) -> None:
        super().__init__(torch.contiguous_format, torch.float32)
        self.grid, self.normalize = as_our_grid(grid), bool(normalize)
        self._grid = layer_grid("", self.grid, integers("img_shape", img_shape))
        self._set_plan(_native.quadrature_plan(self._grid._native, self.normalize))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Integrates `x`, (..., *img_shape), to (...), with axes of 1 in front to make at least two."""
        self._check_table()
        field = after_loading_points(x, self._grid._user_points, self._spec, "grid")
        output: torch.Tensor = torch.ops.discosphere.quadrature(field, self._spec)
        return output

    def _implied_options(self) -> dict[str, Any]:
        return {"img_shape": self._grid.shape}

    def _list_table(self) -> torch.Tensor:
        return self._grid.areas.view(1, 1, *self._grid.shape) / (4 * math.pi if self.normalize else 1)

    def extra_repr(self) -> str:
        """The options, for printing."""
        return f"{self._grid}, normalize={self.normalize}"
