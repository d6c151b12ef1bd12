"""What all layers share."""

import os
import threading
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch._subclasses import FakeTensor

from . import _native
from ._arguments import Integers, wants_contiguous
from ._grid_arguments import as_our_grid, layer_grid
from ._warnings import warn_the_caller
from .quadrature import Grid

# Held while weights are drawn. PyTorch locks its generator for that, and a forked child would find it locked.
random_lock = threading.RLock()
os.register_at_fork(
    before=random_lock.acquire, after_in_parent=random_lock.release, after_in_child=random_lock.release
)


def clear_cache() -> None:
    """Frees the tables that no layer holds, on every device, and the memory kept for layers' next results.

    Exported programs then rebuild their tables.
    """
    _native.clear_cache()


def _has_channels_last(tensor: torch.Tensor) -> bool:
    """Unlike `is_contiguous`, this also tells for a slice, and for a single channel."""
    return tensor.dim() > 2 and 0 < tensor.stride(1) < max(tensor.stride()[2:])


def is_same(value: Any, other: Any) -> bool:
    """Lists count as tuples. Arrays and tensors count only as themselves."""
    first, second = (tuple(item) if isinstance(item, list) else item for item in (value, other))
    if value is other:
        return True
    equal = first == second
    return getattr(equal, "ndim", 0) == 0 and not isinstance(equal, torch.Tensor) and bool(equal)


def placement(layer: torch.nn.Module) -> tuple[str, str]:
    """The names of the device and the type, on which a printed plan depends."""
    # Reading a weight by its name would run its parametrization, and spectral_norm's changes the model.
    parameter = next(layer.parameters(), None)
    if parameter is None or isinstance(parameter, FakeTensor):
        return "cpu", "float32"
    return str(parameter.device), str(parameter.dtype).removeprefix("torch.")


def after_loading_points(
    tensor: torch.Tensor, points: torch.Tensor | None, spec: str, side: str
) -> torch.Tensor:
    """An exported program outlives its grids, and so has to bring the user's points along."""
    if points is not None and (torch.compiler.is_exporting() or torch.jit.is_tracing()):  # type: ignore[attr-defined, no-untyped-call]
        tensor = tensor * torch.ops.discosphere.load_points(points, spec, side)
    return tensor


def _initialize(tensor: torch.Tensor, spec: _native.ParameterSpec) -> None:
    with random_lock, torch.no_grad():
        if spec.start == "normal":
            torch.nn.init.normal_(tensor, std=spec.values[0])
        elif spec.start == "uniform":
            torch.nn.init.uniform_(tensor, -spec.values[0], spec.values[0])
        elif len(set(spec.values)) == 1:
            torch.nn.init.constant_(tensor, spec.values[0])
        elif len(spec.values) == tensor.numel():
            tensor.copy_(tensor.new_tensor(spec.values).view(tensor.shape))


class Layer(torch.nn.Module):
    """A layer returns channels-last memory, unless it is asked for the other layout, or its input's."""

    _held: _native.Plan | None = None
    _spec: str  # the plan's JSON, which is what tracing and pickles keep
    _preserves_format = False  # older pickles lack it
    _converted = False  # see LayerDescription in C++
    # The options, and what follows from them, that count only while the layer is built.
    _fixed: ClassVar[tuple[str, ...]] = ("memory_format",)
    # How the names start under which torch-harmonics' layer of this kind keeps its tables.
    _their_tables: ClassVar[tuple[str, ...]] = ()

    def __init__(self, memory_format: torch.memory_format) -> None:
        super().__init__()
        self._contiguous = wants_contiguous(memory_format)
        self._preserves_format = memory_format == torch.preserve_format

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed and "_spec" in vars(self):
            options = self._implied_options() | vars(self)
            if name in options and not is_same(value, options[name]):
                warn_the_caller(_native.fixed_option_warning(name))
        self._warn_if_their_table(name)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: torch.Tensor | None, persistent: bool = True) -> None:
        """As in torch.nn.Module. Warns of a name that torch-harmonics has for a table."""
        super().register_buffer(name, tensor, persistent)
        self._warn_if_their_table(name)

    def _warn_if_their_table(self, name: str) -> None:
        if name.startswith(self._their_tables):
            warn_the_caller(
                f'"{name}" is a table in torch-harmonics, and setting it does not change what discosphere '
                "computes; pass a Grid or a FilterBasis of your own, or keep torch-harmonics' layer"
            )

    def __repr__(self) -> str:
        # vmap prints what it maps, and torch.compile cannot follow that into the library.
        if torch.compiler.is_compiling():
            return type(self).__name__
        return str(super().__repr__())

    def _implied_options(self) -> dict[str, Any]:
        """Those that are not kept as attributes."""
        layout = torch.contiguous_format if self._contiguous else torch.channels_last
        return {"memory_format": torch.preserve_format if self._preserves_format else layout}

    def _asks_for_contiguous(self, x: torch.Tensor) -> bool:
        if self._preserves_format and _has_channels_last(x):
            return False
        return self._preserves_format or self._contiguous

    def _laid_out(self, output: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if not self._asks_for_contiguous(x):
            if not self._preserves_format or _has_channels_last(output):
                return output
            return output.movedim(1, -1).contiguous().movedim(-1, 1)
        # With one channel both formats are contiguous; only the strides tell the next layer which it is.
        return output.contiguous().to(memory_format=torch.contiguous_format)

    @property
    def _plan(self) -> _native.Plan:
        """Pickles lose it, and a subclass's own `__setstate__` may not bring it back."""
        if self._held is None:
            self._held = _native.plan_of_any_kind(self._spec, b"")
        return self._held

    def _set_plan(self, plan: Any) -> None:
        """From now on the layer computes with this plan, which is of its own kind."""
        self._held = plan
        self._spec = plan.json

    def _description(self) -> _native.LayerDescription:
        """The same as the C++ module's."""
        return _native.LayerDescription(self._plan)

    def _saved_description(self) -> _native.LayerDescription:
        description = self._description()
        description.converted = self._converted
        return description

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_held", None)
        # As bytes, which `torch.load(map_location=...)` leaves on the CPU.
        state["_values"] = bytes(self._plan.stored_values())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._set_plan(_native.plan_of_any_kind(self._spec, vars(self).pop("_values", b"")))


class GridLayer(Layer):
    """A layer from one grid to another."""

    # Of a grid with one dimension, and else 0. Older pickles lack these, and the next two.
    _in_length = _out_length = 0
    _in_points: torch.Tensor | None = None
    _out_points: torch.Tensor | None = None

    _fixed: ClassVar[tuple[str, ...]] = (
        *Layer._fixed,
        *("in_shape", "grid_in", "nlat_in", "nlon_in"),
        *("out_shape", "grid_out", "nlat_out", "nlon_out"),
    )

    def __init__(
        self,
        in_shape: Integers,
        out_shape: Integers,
        grid_in: str | Grid,
        grid_out: str | Grid,
        memory_format: torch.memory_format,
    ) -> None:
        super().__init__(memory_format)
        self.grid_in, self.grid_out = as_our_grid(grid_in), as_our_grid(grid_out)
        self._in = layer_grid("in", self.grid_in, in_shape)
        self._out = layer_grid("out", self.grid_out, out_shape)
        self.nlat_in, self.nlon_in = self._in.nlat, self._in.nlon
        self.nlat_out, self.nlon_out = self._out.nlat, self._out.nlon
        self._in_length, self._out_length = (
            g.npoints if len(g.shape) == 1 else 0 for g in (self._in, self._out)
        )

    def _set_plan(self, plan: Any) -> None:
        super()._set_plan(plan)
        self._in_points, self._out_points = self._in._user_points, self._out._user_points

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in ("_in_points", "_out_points")}

    def _after_loading_points(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = after_loading_points(tensor, self._in_points, self._spec, "in")
        return after_loading_points(tensor, self._out_points, self._spec, "out")

    @staticmethod
    def _with_two_axes(field: torch.Tensor, name: str, length: int) -> torch.Tensor:
        """Operators take a grid of one dimension, which has this length, as a single row."""
        if not length:
            return field
        if not isinstance(field, torch.fx.Proxy) and (field.dim() != 3 or field.shape[2] != length):
            advice = ". For (batch, points, channels), pass its transpose mT, which costs no copy"
            raise RuntimeError(
                f"{name} has shape {list(field.shape)}; expected (batch, channels, {length})"
                + (advice if field.dim() == 3 and field.shape[1] == length else "")
            )
        return field.unsqueeze(2)

    def _with_grid_axes(self, output: torch.Tensor) -> torch.Tensor:
        return output.squeeze(2) if self._out_length else output

    def _implied_options(self) -> dict[str, Any]:
        return super()._implied_options() | {"in_shape": self._in.shape, "out_shape": self._out.shape}

    def _grids_repr(self) -> str:
        return f"{self._in} -> {self._out}"


class LearnedLayer(GridLayer):
    """Takes its parameters from its description."""

    def _add_parameters(self, parameters: Iterable[_native.ParameterSpec]) -> None:
        for spec in parameters:
            tensor = torch.nn.Parameter(torch.empty(spec.shape)) if spec.present else None
            self.register_parameter(spec.name, tensor)
            if tensor is not None:
                _initialize(tensor, spec)

    def reset_parameters(self) -> None:
        """Draws the weights anew, and puts the other parameters back where they started."""
        for spec in self._description().parameters:
            # Callers may have set or removed any one of them.
            if isinstance(tensor := getattr(self, spec.name), torch.Tensor):
                _initialize(tensor, spec)

    def _switch_to(self, plan: Any) -> None:
        """After a migration."""
        self._set_plan(plan)
        vars(self).update(convention=plan.convention, _defaults=())
