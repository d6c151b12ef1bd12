"""Saved models that cannot change silently. The checks themselves are shared with C++."""

import contextlib
import os
from collections import Counter

import torch

from . import _files, _native
from ._arguments import text
from ._foreign import is_foreign_layer
from ._layer import Layer, LearnedLayer
from ._warnings import warn_the_caller


def _layers(model: torch.nn.Module) -> dict[str, Layer]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if foreign := [name for name, part in model.named_modules() if is_foreign_layer(part)]:
        warn_the_caller(
            f"the layers {foreign} are torch-harmonics' own, so discosphere cannot record, check or migrate "
            "what they compute; call discosphere.convert(model) first"
        )
    return {
        name: part for name, part in model.named_modules(remove_duplicate=False) if isinstance(part, Layer)
    }


def _descriptions(layers: dict[str, Layer]) -> dict[str, _native.LayerDescription]:
    return {name: layer._description() for name, layer in layers.items()}


def _check_values(saved: _files.State, live: _files.State) -> None:
    """Both are by the model's names."""
    for name, tensor in live.items():
        if tensor.is_meta:
            raise ValueError(f'tensor "{name}" is on the meta device; call model.to_empty(device=...) first')
    learned = [isinstance(tensor, torch.nn.Parameter) for tensor in live.values()]
    if live and (
        problem := torch.ops.discosphere._load_problem(
            list(live), [saved[name] for name in live], [tensor.detach() for tensor in live.values()], learned
        )
    ):
        raise ValueError(problem)


def _assign(model: torch.nn.Module, values: _files.State, plans: dict[Layer, _native.Plan]) -> None:
    """All or nothing: a module's own loading code can fail halfway, and Ctrl-C can come at any time."""
    state = model.state_dict()
    backup = [(state[name], state[name].to("cpu", copy=True)) for name in values]
    attributes = {layer: dict(vars(layer)) for layer in plans}
    state.update(values)
    try:
        model.load_state_dict(state)
        for layer, plan in plans.items():
            layer._hold(plan)
    except BaseException:
        for tensor, before in backup:
            with contextlib.suppress(RuntimeError):  # it fails as its loading did
                tensor.copy_(before)
        for layer, earlier in attributes.items():
            vars(layer).update(earlier)
        raise


def _optional_text(name: str, value: str | None) -> str | None:
    return None if value is None else text(name, value)


def save(model: torch.nn.Module, path: _files.Path) -> None:
    """Writes the model's state, and what each spherical layer computes, as safetensors.

    Follows links, and refuses a read-only file. If it fails, an earlier file at `path` is still whole.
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
    state = model.state_dict(keep_vars=True)
    current = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    try:
        file = None if _files.is_pickle(path) else _native.ModelFile(os.fsencode(path))
        if file and key is not None:
            raise ValueError(f"key is {key!r}, and safetensors files have no such keys; leave it out")
        saved = _files.read_tensors(file) if file else _files.read_pickle(path, key)
        shapes = ({name: list(tensor.shape) for name, tensor in side.items()} for side in (saved, current))
        sources, plans = _native.prepare_load(
            file, next(shapes), next(shapes), _descriptions(layers), _optional_text("convention", convention)
        )
        values = {name: saved[source] for name, source in sources.items()}
        _check_values(values, current)
    except ValueError as error:
        raise ValueError(f'cannot load "{_files.shown(path)}": {error}') from error.__cause__
    _assign(model, values, {layers[name]: plan for name, plan in plans.items()})


def migrate(
    model: torch.nn.Module, convention: str | None = None, zero_support: str | None = None
) -> list[str]:
    """Moves each layer to the given convention or zero_support, and rescales its weights so that its outputs
    stay the same. Returns a line for each layer that no weights can move, and that is left as it was.
    """
    target = _optional_text("convention", convention), _optional_text("zero_support", zero_support)
    layers = {
        layer: name for name, layer in reversed(_layers(model).items()) if isinstance(layer, LearnedLayer)
    }
    held = {part: [*part.parameters(recurse=False), *part.buffers(recurse=False)] for part in model.modules()}
    holders = Counter(tensor.data_ptr() for tensors in held.values() for tensor in tensors)
    obstacles = []
    for layer, name in reversed(layers.items()):
        description = layer._description()
        tensor = getattr(layer, description.rescaled)
        owned = tensor is None or (
            any(tensor is own for own in held[layer]) and holders[tensor.data_ptr()] == 1
        )
        obstacle, plan, factors = _native.prepare_migration(name, description, *target, owned)
        if obstacle:
            obstacles.append(obstacle)
        if plan is None:
            continue
        if tensor is not None:
            values = tensor.detach()
            values.copy_(values.cpu() * torch.tensor(factors, dtype=torch.float64, device="cpu"))
        layer._switch_to(plan)
    return obstacles
