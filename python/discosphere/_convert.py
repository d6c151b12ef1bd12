"""Swaps the torch-harmonics and ACE layers of a live model for ours.

A replacement is accepted only once it has given the original's output on random data.
"""

import copy
import sys
import types
import weakref
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize

from . import _foreign_harmonics, _foreign_split, _native, _probe
from ._arguments import text, wants_contiguous
from ._candidates import candidates
from ._foreign import (
    COUNTERPARTS,
    HARMONIC_NAMES,
    is_foreign_layer,
    is_theirs,
    looks_replaceable,
    names_set_by,
)
from ._foreign_split import FAILURES
from ._layer import Layer, is_same, random_lock
from ._shards import is_sharded
from ._warnings import quietly, warn_the_caller

_Model = TypeVar("_Model", bound=torch.nn.Module)


def _check_kind(old: torch.nn.Module) -> None:
    cls = parametrize.type_before_parametrizations(old)
    if not is_foreign_layer(old):
        raise ValueError(
            f"it comes from {cls.__module__}, and only torch-harmonics' and ACE's layers are known. "
            "If it is a copy of theirs, build discosphere's layer in its place"
        )
    # After a forward pass, FSDP may have left whole copies in place of the shards.
    if any(is_sharded(tensor) or hasattr(old, "_is_fsdp_managed_module") for tensor in old.parameters()):
        raise ValueError("its parameters are sharded; convert the model before sharding it")
    if not is_theirs(cls):
        raise ValueError(
            "it is a subclass, and may compute something else; call discosphere.patch() before defining it"
        )
    if cls.__name__ not in COUNTERPARTS:
        raise ValueError("discosphere has no such layer")
    if "forward" in vars(old):
        raise ValueError("its forward method was replaced; convert the model before that")


def _with_plain_weights(old: torch.nn.Module) -> Any:
    plain = _probe.shallow_copy(old, parametrize.type_before_parametrizations(old))
    for name, steps in getattr(old, "parametrizations", {}).items():
        # In training, spectral_norm changes its state at each reading.
        modes = {part: part.training for part in steps.modules()}
        try:
            vars(plain)[name] = steps.eval()()
        finally:
            for part, mode in modes.items():
                part.training = mode
    return plain


def _equal_layer(described: Any, to_run: Any, memory_format: torch.memory_format, algorithm: str) -> Layer:
    if type(described).__name__ in HARMONIC_NAMES:
        return _foreign_harmonics.equal_layer(described, memory_format)
    reference = _probe.copy_with_random_weights(to_run)
    inputs = _probe.random_inputs(reference)
    if type(reference).__name__.startswith("Distributed"):
        expected, rings = _foreign_split.run_alone(reference, inputs[0])
    else:
        expected, rings = reference.forward(*inputs), slice(None)
    for new in candidates(described, memory_format, algorithm):
        if _probe.agree(_probe.output_with_weights_of(reference, new, inputs)[:, :, rings], expected):
            return new
    raise ValueError("on no known grid does discosphere give its output")


def _take_state(new: torch.nn.Module, old: torch.nn.Module, theirs: set[str]) -> None:
    """The very objects, so that optimizers and whatever hangs on them stay valid."""
    weights = {*new._parameters, "scale"}
    for name in getattr(old, "parametrizations", ()):
        # This gives the class its property. What the property reads comes with the submodules.
        vars(new).pop(name, None)
        new._parameters[name] = torch.nn.Parameter(torch.empty(0))
        parametrize.register_parametrization(new, name, torch.nn.Identity())
    for name in list(new._parameters):
        if name not in old._parameters:  # a buffer, None, or computed by a hook
            delattr(new, name)
            if name not in old._buffers:
                setattr(new, name, getattr(old, name, None))
    new._parameters = copy.copy(old._parameters)
    for name, buffer in old._buffers.items():
        persistent = name not in old._non_persistent_buffers_set
        if persistent or name not in theirs or name in weights:
            vars(new).pop(name, None)
            new.register_buffer(name, buffer, persistent)
    new._modules = copy.copy(old._modules)
    new.training = old.training


def _take_attributes(new: torch.nn.Module, old: torch.nn.Module, theirs: set[str]) -> None:
    """Those that the user set. `Module.compile` leaves a call of the old layer, which has to go."""
    built_in = {*vars(torch.nn.Module()), "_compiled_call_impl", *theirs}
    for name, value in vars(old).items():
        if name in built_in:
            continue
        if name in vars(new) and not is_same(value, vars(new)[name]):
            raise ValueError(f'its attribute "{name}" means something else in discosphere; rename it')
        if isinstance(value, types.MethodType) and value.__self__ is old:
            value = types.MethodType(value.__func__, new)
        vars(new)[name] = value


def _take_hooks(new: torch.nn.Module, old: torch.nn.Module) -> None:
    vars(new).update({name: hooks for name, hooks in vars(old).items() if "_hook" in name})
    for hook in new._load_state_dict_pre_hooks.values():
        if getattr(hook, "with_module", False):
            vars(hook)["module"] = weakref.ref(new)


def _take_over(new: Layer, old: torch.nn.Module) -> Layer:
    cls = parametrize.type_before_parametrizations(old)
    if cls.__name__ != type(new).__name__:
        new.__class__ = COUNTERPARTS[cls.__name__]
        with _foreign_split.in_their_groups():
            new._set_plan(new._plan)
    theirs = names_set_by(cls)
    _take_attributes(new, old, theirs)
    _take_state(new, old, theirs)
    return new


@contextmanager
def _undisturbed() -> Iterator[None]:
    """The comparison neither feels the caller's modes nor changes the random numbers that follow."""
    with (
        random_lock,
        quietly(),  # most candidates are dropped, and the one that stays has the original's output
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
    ):
        torch.default_generator.manual_seed(0)
        yield


def replacement(old: torch.nn.Module, memory_format: torch.memory_format, algorithm: str) -> Layer:
    """Raises one of FAILURES, with the reason, if there is none. For a split layer, on all of its ranks."""

    def checked() -> Any:
        _check_kind(old)
        return _with_plain_weights(old)

    def replace(described: Any, to_run: Any) -> Layer:
        return _take_over(_equal_layer(described, to_run, memory_format, algorithm), old)

    with _undisturbed():
        if is_foreign_layer(old) and hasattr(old, "comm_size_polar"):
            _foreign_split.check_groups(old)
            whole = _foreign_split.as_whole(_foreign_split.on_all_ranks(checked))
            new = _foreign_split.on_all_ranks(lambda: replace(*whole))
        else:
            plain = checked()
            new = replace(plain, plain)
    _take_hooks(new, old)
    return new


def check_options(memory_format: torch.memory_format, algorithm: str) -> None:
    wants_contiguous(memory_format)
    _native.check_algorithm(text("algorithm", algorithm))


def _report(found: int, swapped: list[Layer]) -> None:
    if not found:
        warn_the_caller(
            "convert found no torch-harmonics layer that discosphere has, and changed "
            "nothing. Pass the module that holds them as submodules, and convert it only once"
        )
        return
    for cutoff in sorted({getattr(layer, "theta_cutoff", 0.0) for layer in swapped}):
        warn_the_caller(_native.cutoff_warning(cutoff))
    names = Counter(parametrize.type_before_parametrizations(layer).__name__ for layer in swapped)
    kinds = ", ".join(f"{count} {kind}" for kind, count in names.items())
    line = f"discosphere swapped {len(swapped)} of {found} torch-harmonics layers"
    print(f"{line}: {kinds}" if kinds else line, file=sys.stderr)


def _redirected(value: Any, replacements: dict[torch.nn.Module, Any], depth: int = 4) -> Any:
    """Modules also hold layers, or their methods, in plain containers. Lists and dicts change in place."""
    if isinstance(value, torch.nn.Module):
        return replacements.get(value, value)
    if isinstance(value, types.MethodType) and isinstance(old := value.__self__, torch.nn.Module):
        is_own = old in replacements and getattr(old, value.__name__, None) == value
        return getattr(replacements[old], value.__name__, value) if is_own else value
    if depth and type(value) in (list, tuple, dict, OrderedDict):
        entries = list(value.items() if isinstance(value, dict) else enumerate(value))
        for key, entry in entries:
            if (new := _redirected(entry, replacements, depth - 1)) is entry:
                continue
            if isinstance(value, tuple):
                value = (*value[:key], new, *value[key + 1 :])
            else:
                value[key] = new
    return value


def convert(
    model: _Model, *, memory_format: torch.memory_format = torch.channels_last, algorithm: str = "auto"
) -> _Model:
    """Replaces the torch-harmonics and ACE layers of a model with ours, in place, keeping their parameters.

    A layer that cannot be reproduced stays, with a warning that says why. A line on stderr says what was
    swapped. If the model has split layers, all ranks of their groups must make this call.

    Args:
        model: a module that holds such layers, or is one.
        memory_format: the layout of the new layers' outputs. Harmonic layers keep their contiguous ones.
        algorithm: "auto", "direct" or "spectral", for the convolutions; see DiscreteContinuousConvS2.

    Returns:
        The model, or its replacement if it is itself such a layer.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    check_options(memory_format, algorithm)
    foreign = {name: part for name, part in model.named_modules() if looks_replaceable(part)}
    replacements: dict[torch.nn.Module, Any] = {}
    for name, old in foreign.items():
        # torch-harmonics' are always contiguous, and release 0.1 left them so.
        is_harmonic = parametrize.type_before_parametrizations(old).__name__ in HARMONIC_NAMES
        try:
            replacements[old] = replacement(
                old, torch.contiguous_format if is_harmonic else memory_format, algorithm
            )
        except FAILURES as error:
            warn_the_caller(f'discosphere left layer "{name}" ({type(old).__name__}) in place: {error}')
    _report(len(foreign), list(replacements.values()))
    for parent in [*model.modules(), *replacements.values()]:
        _redirected(vars(parent), replacements)
    result: _Model = replacements.get(model, model)
    return result
