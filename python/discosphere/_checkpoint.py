"""Saved models that cannot change silently. The checks themselves are shared with C++."""

import os
import warnings
from collections import Counter

import torch

from . import _files, _native
from ._arguments import text
from ._convert import is_foreign_layer
from ._layer import Layer
from .disco import _Convolution


def _layers(model: torch.nn.Module) -> dict[str, Layer]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if foreign := [name for name, part in model.named_modules() if is_foreign_layer(part)]:
        warnings.warn(
            f"the layers {foreign} are torch-harmonics' own, so discosphere cannot record, check or migrate "
            "what they compute; call discosphere.convert(model) first",
            stacklevel=3,
        )
    return {
        name: part for name, part in model.named_modules(remove_duplicate=False) if isinstance(part, Layer)
    }


def _descriptions(layers: dict[str, Layer]) -> dict[str, _native.LayerDescription]:
    return {name: layer._description() for name, layer in layers.items()}


def _check_fit(name: str, saved: torch.Tensor, live: torch.Tensor) -> None:
    if live.is_meta:
        raise ValueError(f'tensor "{name}" is on the meta device; call model.to_empty(device=...) first')
    if not torch.can_cast(saved.dtype, live.dtype):
        raise ValueError(
            f'tensor "{name}" has the type {saved.dtype} in the file and {live.dtype} in the model. '
            "Build the model as it was saved"
        )
    if live.dtype == torch.float16 and not saved.half().isinf().equal(saved.double().isinf()):
        raise ValueError(
            f'tensor "{name}" has values too large for float16; load it into a float32 or bfloat16 model'
        )


def _optional_text(name: str, value: str | None) -> str | None:
    return None if value is None else text(name, value)


def save(model: torch.nn.Module, path: _files.Path) -> None:
    """Writes the model's state, and what each spherical layer computes, as safetensors.

    If it fails, an earlier file at `path` is still whole.
    """
    layers = _descriptions(_layers(model))
    _files.write(path, model.state_dict(), layers)


def load(
    model: torch.nn.Module, path: _files.Path, convention: str | None = None, *, key: str | None = None
) -> None:
    """Loads a file from `save`, or a torch-harmonics checkpoint, pickled or as safetensors.

    Raises ValueError, and leaves the model untouched, unless every layer will compute what was saved.
    `convention` states which release trained weights that come without that information. `key` says where a
    pickle holds the model, if that is not evident.
    """
    layers = _layers(model)
    current = {name: value for name, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    try:
        file = None if _files.is_pickle(path) else _native.ModelFile(os.fsencode(path))
        if file and key is not None:
            raise ValueError(f"key is {key!r}, and safetensors files have no such keys; leave it out")
        saved = _files.read_tensors(file) if file else _files.read_pickle(path, key)
        shapes = ({name: list(tensor.shape) for name, tensor in state.items()} for state in (saved, current))
        sources, tables = _native.plan_load(
            file, next(shapes), next(shapes), _descriptions(layers), _optional_text("convention", convention)
        )
        for name, tensor in current.items():
            _check_fit(name, saved[sources[name]], tensor)
    except ValueError as error:
        raise ValueError(f'cannot load "{os.fspath(path)}": {error}') from error.__cause__

    # A module's own loading code can still fail halfway.
    backup = {name: tensor.to("cpu", copy=True) for name, tensor in current.items()}
    state = model.state_dict()
    state.update({name: saved[source] for name, source in sources.items()})
    try:
        model.load_state_dict(state)
    except BaseException:
        for name, tensor in current.items():
            tensor.copy_(backup[name])
        raise
    for name, layer in layers.items():
        if name in tables and isinstance(layer, _Convolution):
            layer._hold(tables[name])


def migrate(
    model: torch.nn.Module, convention: str | None = None, zero_support: str | None = None
) -> list[str]:
    """Moves each layer to the given convention or zero_support, and rescales its weights so that its outputs
    stay the same. Returns a line for each layer that no weights can move, and that is left as it was.
    """
    target = _optional_text("convention", convention), _optional_text("zero_support", zero_support)
    layers = {layer: name for name, layer in reversed(_layers(model).items())}
    held = {part: [*part.parameters(recurse=False), *part.buffers(recurse=False)] for part in model.modules()}
    holders = Counter(tensor.data_ptr() for tensors in held.values() for tensor in tensors)
    obstacles = []
    for layer, name in reversed(layers.items()):
        tensor = getattr(layer, layer._rescaled, None)
        owned = tensor is None or (
            any(tensor is own for own in held[layer]) and holders[tensor.data_ptr()] == 1
        )
        obstacle, spec, factors = _native.plan_migration(name, layer._description(), *target, owned)
        if obstacle:
            obstacles.append(obstacle)
        if not spec:
            continue
        if tensor is not None:
            values = tensor.detach()
            values.copy_(values.cpu() * torch.tensor(factors, dtype=torch.float64, device="cpu"))
        layer._switch_to(spec)
    return obstacles
