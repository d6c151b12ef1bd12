"""Saved models that cannot change silently. The checks themselves are shared with C++."""

import contextlib
import copy
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from . import _files, _loading, _native, _record, _sharded
from ._arguments import optional_text
from ._foreign import HARMONIC_NAMES, is_foreign_layer
from ._layer import Layer, LearnedLayer
from ._ranks import Ranks
from ._shards import Shard, is_sharded
from ._warnings import warn_the_caller


def _check_model(model: torch.nn.Module) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")


def _state(model: torch.nn.Module) -> dict[str, Any]:
    """This also has FSDP put its shards back, where a forward pass has left whole copies in their place."""
    _check_model(model)
    state = model.state_dict()
    # Tied shards are known by their objects. A model's own `state_dict` need not take this argument.
    return model.state_dict(keep_vars=True) if any(map(is_sharded, state.values())) else state


def _is_unrecorded(module: torch.nn.Module) -> bool:
    """Models for release 0.1 had to keep torch-harmonics' harmonic layers, so those pass."""
    return is_foreign_layer(module) and HARMONIC_NAMES.isdisjoint(
        cls.__name__ for cls in type(module).__mro__
    )


def _layers(model: torch.nn.Module) -> dict[str, Layer]:
    if foreign := [name for name, part in model.named_modules() if _is_unrecorded(part)]:
        warn_the_caller(
            f"the layers {foreign} are torch-harmonics' own, so discosphere cannot record, check or migrate "
            "what they compute; call discosphere.convert(model) first"
        )
    return {
        name: part for name, part in model.named_modules(remove_duplicate=False) if isinstance(part, Layer)
    }


def _assign(model: torch.nn.Module, values: _files.State, plans: dict[Layer, _native.Plan]) -> None:
    """All or nothing: a module's own loading code can fail halfway, and Ctrl-C can come at any time."""
    state = model.state_dict()
    backup = [(state[name], state[name].to("cpu", copy=True)) for name in values]
    state.update(values)
    try:
        with _loading.undone_on_failure(plans):
            model.load_state_dict(state)
            _loading.set_plans(plans)
    except BaseException:
        for tensor, before in backup:
            with contextlib.suppress(RuntimeError):  # it fails as its loading did
                tensor.copy_(before)
        raise


def save(model: torch.nn.Module, path: _files.Path) -> None:
    """Writes the state of `model`, and what each spherical layer computes, to `path` as safetensors.

    Follows links, and refuses a read-only file. If it fails, an earlier file at `path` is still whole. All
    ranks of a sharded model call this together, and the first one writes.
    """
    state = _state(model)
    if any(map(is_sharded, state.values())):
        with Ranks(state) as ranks:
            ranks.begin("save")
            _sharded.save(ranks, state, _layers(model), path)
    else:
        _files.write(path, state, _record.descriptions(_layers(model)))


def load(
    model: torch.nn.Module, path: _files.Path, convention: str | None = None, *, key: str | None = None
) -> None:
    """Loads a file from `save`, or a torch-harmonics checkpoint, pickled or as safetensors.

    Raises ValueError, and leaves the model untouched, unless every layer will compute what was saved. All
    ranks of a sharded model call this together.

    Args:
        model: the module to load into, built as the saved one was.
        path: the file.
        convention: the release that trained weights which come without that information, such as
            "torch-harmonics-0.8.0".
        key: where a pickle holds the model, if that is not evident. Nested keys are joined with "/".
    """
    state = _state(model)
    live = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}

    def match(mapped: bool) -> _loading.MatchedFile:
        stated = optional_text("convention", convention)
        return _loading.MatchedFile(path, key, stated, live, _layers(model), mapped)

    if any(map(is_sharded, live.values())):
        with Ranks(live) as ranks:
            ranks.begin("load")
            _sharded.load(ranks, model, state, match(mapped=True))
        return
    file = match(mapped=False)
    with _loading.naming_the_file(path):
        values = {name: file.read(name) for name in live}
        parameters = _loading.parameters_in(torch.nn.Module.state_dict(model, keep_vars=True))
        _loading.check_values(values, live, parameters)
    _assign(model, values, file.plans)


class LayerRecord:
    """What the spherical layers of `model` compute, for checkpoints that `save` does not write.

    Store `state_dict()` beside the weights, and give it to `load_state_dict` before loading them. Both look
    at the model as it is then, and communicate with nobody.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        _check_model(model)
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(
            "a LayerRecord was pickled, and would check nothing when loaded; store its state_dict(), and "
            "give that to load_state_dict()"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "LayerRecord":
        return LayerRecord(copy.deepcopy(self._model, memo))

    def state_dict(self) -> dict[str, Any]:
        """The record, as one JSON string under the key "discosphere"."""
        return _record.state_of(_layers(self._model))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Checks the model against `state_dict`, an earlier result of the method of that name.

        Raises ValueError, and leaves the model untouched, unless every layer will compute what was saved. As
        in `load`, layers get the tables that `convert` took over.
        """
        layers = _layers(self._model)
        try:
            plans = _record.check(state_dict, layers)
        except ValueError as error:
            raise ValueError(f"cannot load the LayerRecord: {error}") from error.__cause__
        with _loading.undone_on_failure(plans):
            _loading.set_plans(plans)


def _memory_identity(tensor: torch.Tensor) -> int:
    """Equal for tied tensors. A shard may be empty on some ranks, so its address would not tell."""
    return id(tensor) if is_sharded(tensor) else tensor.data_ptr()


def _rescale(name: str, tensor: torch.Tensor, factors: list[float]) -> None:
    shard = Shard(name, tensor)
    whole = torch.tensor(factors, dtype=torch.float64, device="cpu").expand(tensor.shape)
    for values, place in shard.blocks():
        values.copy_(values.cpu() * whole[place])


def migrate(
    model: torch.nn.Module, convention: str | None = None, zero_support: str | None = None
) -> list[str]:
    """Changes the options of the layers in place, and rescales their weights so that the outputs stay.

    Args:
        model: a layer, or a module that holds some.
        convention: the release to move to, such as "torch-harmonics-0.9.3". None keeps each layer's.
        zero_support: "legacy", "include" or "exclude", for the convolutions. None keeps each layer's.

    Returns:
        A line with the reason for each layer that no weights can move, and that is left as it was.
    """
    target = optional_text("convention", convention), optional_text("zero_support", zero_support)
    _state(model)
    layers = {layer: name for name, layer in reversed(_layers(model).items())}
    held = {part: [*part.parameters(recurse=False), *part.buffers(recurse=False)] for part in model.modules()}
    holders = Counter(_memory_identity(tensor) for tensors in held.values() for tensor in tensors)
    obstacles = []
    for layer, name in reversed(layers.items()):
        description = layer._saved_description()
        tensor = getattr(layer, description.rescaled, None)
        owned = tensor is None or (
            any(tensor is own for own in held[layer]) and holders[_memory_identity(tensor)] == 1
        )
        obstacle, plan, factors = _native.prepare_migration(name, description, *target, owned)
        if obstacle:
            obstacles.append(obstacle)
        if plan is None or not isinstance(layer, LearnedLayer):
            continue
        if tensor is not None:
            _rescale(f"{name}.{description.rescaled}", tensor, factors)
        layer._switch_to(plan)
    return obstacles
