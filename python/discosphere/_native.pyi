from collections.abc import Callable, Sequence
from typing import Literal

DEFAULT_CONVENTION: str

_Memory = tuple[int, int]

class Grid:
    json: str
    text: str
    name: str
    is_regular: bool
    shape: list[int]
    points_per_ring: list[int]
    nlat: int
    nlon: int
    colatitudes: list[float]
    weights: list[float]
    first_longitude: float
    @staticmethod
    def named(name: str, nlat: int, nlon: int, /) -> Grid: ...
    @staticmethod
    def from_rings(
        colatitudes: list[float], weights: list[float], nlon: int, first: float, /
    ) -> tuple[Grid, str]: ...
    @staticmethod
    def healpix(nside: int, order: str, /) -> Grid: ...
    @staticmethod
    def octahedral(n: int, /) -> Grid: ...
    @staticmethod
    def reduced_gaussian(points_per_ring: list[int], /) -> Grid: ...
    @staticmethod
    def from_points(
        colatitudes: _Memory, longitudes: _Memory, areas: _Memory, shape: list[int], /
    ) -> Grid: ...
    @staticmethod
    def from_latlon(lat: list[float], lon: list[float], /) -> tuple[Grid, str]: ...
    @staticmethod
    def saved(json: str, points: bytes, /) -> Grid: ...
    def recognized(self) -> Grid: ...
    def points(self) -> bytearray: ...
    def node_spacing(self) -> float: ...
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
    def evaluate_on_disk(
        self, r: list[float], phi: list[float], radius: float, convention: str, /
    ) -> tuple[list[float], list[int]]: ...

class ParameterSpec:
    name: str
    present: bool
    shape: list[int]
    start: Literal["given", "normal", "uniform"]
    values: list[float]

class LayerDescription:
    parameters: list[ParameterSpec]
    rescaled: str
    converted: bool
    def __init__(self, plan: Plan, /) -> None: ...

class Plan:
    json: str
    nbytes: int
    def stored_values(self) -> bytearray: ...

class ConvPlan(Plan):
    convention: str
    zero_support: str
    def describe(
        self, in_channels: int, out_channels: int, groups: int, bias: bool, defaults: Sequence[str], /
    ) -> LayerDescription: ...
    def schedule(
        self, in_channels: int, out_channels: int, groups: int, algorithm: str, device: str, dtype: str, /
    ) -> str: ...

class AttentionPlan(Plan):
    cutoff: float
    convention: str
    def default_scale(self, key_channels: int, heads: int, /) -> float: ...
    def gpu_plan(
        self, heads: int, k_channels: int, out_channels: int, device: str, dtype: str, /
    ) -> str | None: ...
    def describe(
        self,
        in_channels: int,
        k_channels: int,
        out_channels: int,
        heads: int,
        bias: bool,
        qk_norm: bool,
        learns_scale: bool,
        scale: Sequence[float],
        defaults: Sequence[str],
        /,
    ) -> LayerDescription: ...

class FillPlan(Plan):
    def prepare(self) -> None: ...

class HarmonicPlan(Plan):
    lmax: int
    mmax: int
    def prepare(self) -> None: ...
    def dense_table(self) -> bytearray: ...
    def describe(self, given: tuple[int, int], /) -> LayerDescription: ...
    def describe_conv(
        self, in_channels: int, out_channels: int, groups: int, bias: bool, /
    ) -> LayerDescription: ...

class PoolPlan(Plan):
    def pooled_grid(self, grid: Grid, /) -> Grid: ...

class TableOptions:
    cutoff: float
    normalization: str
    def __init__(
        self,
        grid_in: Grid,
        grid_out: Grid,
        basis: FilterBasis,
        cutoff: float | None,
        normalization: str | None,
        zero_support: str,
        convention: str,
        transposed: bool,
        /,
    ) -> None: ...
    def plan(self) -> ConvPlan: ...
    def warnings(self) -> list[str]: ...

class Split:
    nbytes: int

_Shapes = dict[str, list[int]]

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
    path: bytes,
    tensors: dict[str, tuple[str, list[int]]],
    memory_of: Callable[[str], _Memory],
    layers: dict[str, LayerDescription],
    /,
) -> None: ...
def prepare_load(
    file: ModelFile | None,
    saved: _Shapes,
    shapes: _Shapes,
    layers: dict[str, LayerDescription],
    convention: str | None,
    /,
) -> tuple[dict[str, str], dict[str, Plan]]: ...
def record_of(layer: LayerDescription, /) -> str: ...
def check_layers(
    records: dict[bytes, str], tables: dict[bytes, bytes], layers: dict[str, LayerDescription], /
) -> dict[str, Plan]: ...
def take_over(
    candidates: list[tuple[Grid, Grid, float | None]],
    basis: FilterBasis,
    convention: str,
    transposed: bool,
    parts: list[_Memory],
    /,
) -> tuple[ConvPlan, int, str] | None: ...
def prepare_migration(
    name: str,
    layer: LayerDescription,
    convention: str | None,
    zero_support: str | None,
    owns_weights: bool,
    /,
) -> tuple[str, Plan | None, list[float]]: ...
def check_algorithm(name: str, /) -> None: ...
def split_sizes(size: int, parts: int, /) -> list[int]: ...
def check_groups(in_channels: int, out_channels: int, groups: int, /) -> None: ...
def local_attention_plan(
    grid_in: Grid, grid_out: Grid, cutoff: float | None, convention: str, /
) -> AttentionPlan: ...
def global_attention_plan(grid_in: Grid, grid_out: Grid, convention: str, /) -> AttentionPlan: ...
def check_attention_widths(in_channels: int, key_channels: int, out_channels: int, heads: int, /) -> None: ...
def check_scale(scale: float, /) -> None: ...
def check_dropout(dropout: float, /) -> None: ...
def interpolation_plan(grid_in: Grid, grid_out: Grid, mode: str, /) -> Plan: ...
def fill_plan(grid: Grid, cutoff: float, /) -> FillPlan: ...
def harmonic_plan(
    grid: Grid,
    given: tuple[int, int],
    norm: str,
    csphase: bool,
    inverse: bool,
    vector: bool,
    convention: str,
    /,
) -> HarmonicPlan: ...
def shared_degrees(grid_in: Grid, grid_out: Grid, given: int, convention: str, /) -> int: ...
def check_spectral_groups(in_channels: int, out_channels: int, groups: int, /) -> None: ...
def quadrature_plan(grid: Grid, normalize: bool, /) -> Plan: ...
def wind_spec(grid: Grid, /) -> str: ...
def pool_plan(
    dimensions: int, size: list[int], stride: list[int], padding: list[int], grid: Grid | str | None, /
) -> PoolPlan: ...
def plan_of_any_kind(json: str, stored_values: bytes, /) -> Plan: ...
def split(
    whole: Plan, polar_size: int, polar_rank: int, azimuth_size: int, azimuth_rank: int, /
) -> Split: ...
def pair_count(json: str, /) -> int: ...
def clear_cache() -> None: ...
def cutoff_warning(cutoff: float, /) -> str: ...
def fixed_option_warning(name: str, /) -> str: ...
def instruction_set() -> str: ...
