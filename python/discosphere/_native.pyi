from collections.abc import Callable

DEFAULT_CONVENTION: str

class Grid:
    name: str
    nlat: int
    nlon: int
    colatitudes: list[float]
    weights: list[float]
    first_longitude: float
    @staticmethod
    def named(name: str, nlat: int, nlon: int, /) -> Grid: ...
    @staticmethod
    def from_rings(colatitudes: list[float], weights: list[float], nlon: int, first: float, /) -> Grid: ...
    def compute(self) -> None: ...
    def equals(self, other: Grid, /) -> bool: ...

class FilterBasis:
    name: str
    shape: list[int]
    isotropic: list[bool]
    @staticmethod
    def named(name: str, shape: list[int], /) -> FilterBasis: ...
    @staticmethod
    def custom(
        size: int, fill: Callable[[bytearray, bytearray, bytearray], None], isotropic: list[int], /
    ) -> FilterBasis: ...
    def evaluate(self, u: list[float], phi: list[float], convention: str, /) -> list[float]: ...

class Table:
    spec: str
    nbytes: int
    is_stored: bool
    def __init__(self, spec: str, stored_values: bytes, /) -> None: ...
    def built(self) -> Table: ...
    def values(self) -> bytearray: ...
    def plan(self, in_channels: int, out_channels: int, groups: int, algorithm: str, /) -> str: ...

class Split:
    nbytes: int
    def __init__(
        self, spec: str, polar_size: int, polar_rank: int, azimuth_size: int, azimuth_rank: int, /
    ) -> None: ...

class Neighborhood:
    spec: str
    cutoff: float
    def default_scale(self, key_channels: int, heads: int, /) -> float: ...

_Memory = tuple[int, int]
_Shapes = dict[str, list[int]]

class LayerDescription:
    def __init__(
        self, spec: str, numbers: dict[str, float], defaults: list[str], table: Table | None, /
    ) -> None: ...

class ModelFile:
    has_checksum: bool
    shapes: _Shapes
    records: dict[str, str]
    def __init__(self, path: bytes, /) -> None: ...
    def type_of(self, name: str, /) -> str: ...
    def read(self, name: str, to: _Memory, /) -> None: ...

def check_path(path: bytes, /) -> None: ...
def is_pickle(start: bytes, /) -> bool: ...
def write_model(
    path: bytes, tensors: dict[str, tuple[str, list[int], _Memory]], layers: dict[str, LayerDescription], /
) -> None: ...
def plan_load(
    file: ModelFile | None,
    saved: _Shapes,
    shapes: _Shapes,
    layers: dict[str, LayerDescription],
    convention: str | None,
    /,
) -> tuple[dict[str, str], dict[str, Table]]: ...
def take_over(
    candidates: list[tuple[Grid, Grid, float | None]],
    basis: FilterBasis,
    convention: str,
    transposed: bool,
    parts: list[_Memory],
    /,
) -> tuple[Table, int, str] | None: ...
def plan_migration(
    name: str,
    layer: LayerDescription,
    convention: str | None,
    zero_support: str | None,
    owns_weights: bool,
    /,
) -> tuple[str, str, list[float]]: ...
def name_table(
    grid_in: Grid,
    grid_out: Grid,
    basis: FilterBasis,
    cutoff: float | None,
    normalization: str | None,
    zero_support: str,
    convention: str,
    transposed: bool,
    /,
) -> tuple[Table, float, str, str]: ...
def check_algorithm(name: str, /) -> None: ...
def split_sizes(size: int, parts: int, /) -> list[int]: ...
def check_groups(in_channels: int, out_channels: int, groups: int, /) -> None: ...
def local_neighborhood(
    grid_in: Grid, grid_out: Grid, cutoff: float | None, convention: str, /
) -> Neighborhood: ...
def global_neighborhood(grid_in: Grid, grid_out: Grid, convention: str, /) -> Neighborhood: ...
def check_attention_widths(in_channels: int, key_channels: int, out_channels: int, heads: int, /) -> None: ...
def check_scale(scale: float, /) -> None: ...
def check_dropout(dropout: float, /) -> None: ...
def interpolation_spec(grid_in: Grid, grid_out: Grid, mode: str, /) -> str: ...
def pooling_spec(
    dimensions: int, size: list[int], stride: list[int], padding: list[int], grid: Grid | str | None, /
) -> str: ...
def pooled_grid(spec: str, grid: Grid, /) -> Grid: ...
def instruction_set() -> str: ...
