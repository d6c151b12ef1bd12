"""Makes the installed torch-harmonics construct our layers.

Each of its layer classes gives way to a stand-in: a subclass of our layer with their name and signature.
Calling a stand-in returns our plain layer, so that pickles do not depend on the patch.
"""

import abc
import copyreg
import functools
import importlib
import multiprocessing.spawn
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import torch

from . import _customised, distributed
from ._convert import check_options
from ._foreign import COUNTERPARTS, RELEASES, installed_release
from ._global_names import rebind, warn_of_earlier_names
from ._layer import Layer
from ._patched_layers import build_layer, patch_options
from ._warnings import quietly, warn_the_caller

# What `unpatch` has to do, or None while nothing is patched.
_undo: ExitStack | None = None


def _become_layer(module: torch.nn.Module, layer: torch.nn.Module) -> None:
    """Keeps the parameters and hooks that the module's other base classes have registered."""
    built_in = vars(torch.nn.Module())
    vars(module).update({name: value for name, value in vars(layer).items() if name not in built_in})
    module._parameters.update(layer._parameters)
    module._modules.update(layer._modules)
    module._buffers.update(layer._buffers)
    module._non_persistent_buffers_set.update(layer._non_persistent_buffers_set)


def _unpickle_subclass(cls: type) -> Any:
    """Pickles name this function, so it keeps its name and place."""
    if not issubclass(cls, Layer):
        raise ValueError(
            f"this {cls.__name__} was pickled under discosphere.patch(), and its class is now built on "
            "torch-harmonics' layer; call discosphere.patch() before importing the class"
        )
    return object.__new__(cls)


@functools.cache
def _stand_in(original: type) -> Any:
    ours: Any = COUNTERPARTS[original.__name__]

    # Their convolutions are abstract base classes too, so subclasses can bring along whatever they could.
    class StandIn(ours, metaclass=abc.ABCMeta):  # type: ignore[misc]
        @functools.wraps(original.__init__)  # type: ignore[misc]
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not StandIn or not (args or kwargs):  # a subclass, or unpickling
                return object.__new__(cls)
            if _undo is None:
                return original(*args, **kwargs)
            if added_methods():
                return object.__new__(cls)
            layer, reason = build_layer(original, args, kwargs)
            warn_the_caller(
                reason and f"discosphere cannot reproduce {reason}. It stays torch-harmonics' own"
            )
            return layer

        @functools.wraps(original.__init__)  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            # The base classes that follow ours.
            super(Layer, self).__init__()  # type: ignore[misc]
            layer, reason = build_layer(original, args, kwargs)
            subclasses = type(self).__mro__[: type(self).__mro__.index(StandIn)]
            inherited = {name: value for cls in subclasses[::-1] for name, value in vars(cls).items()}
            own = added_methods() | inherited | vars(self)
            if not reason and (conflict := _customised.conflict(own, original, layer)):
                reason = f"this {original.__name__}: {conflict}"
            if reason:
                raise ValueError(
                    f"discosphere cannot reproduce {reason}. Define {type(self).__name__} before patch(), "
                    "to keep it torch-harmonics' own"
                )
            _become_layer(self, layer)

        def __reduce__(self) -> tuple[Any, ...]:
            return _unpickle_subclass, (type(self),), self.__getstate__()

        def __setstate__(self, state: dict[str, Any]) -> None:
            if "_spec" in state:
                super().__setstate__(state)
            elif type(self) is StandIn:
                self.__class__ = original
                self.__setstate__(state)
                warn_the_caller(
                    f"a pickled or copied {original.__name__} of torch-harmonics stays its own under "
                    "patch(); call discosphere.convert(model)"
                )
            else:
                raise ValueError(
                    f"this {type(self).__name__} was pickled as a torch-harmonics layer; load it without "
                    "patch(), and save its state_dict"
                )

        @classmethod
        def __subclasshook__(cls, other: type) -> Any:
            if cls is not StandIn:
                return NotImplemented
            # Our split convolutions are serial ones too, and theirs are not.
            kind = next((base.__name__ for base in other.__mro__ if base in COUNTERPARTS.values()), "")
            return original in other.__mro__ or (
                ours in other.__mro__ and (kind == ours.__name__ or "Attention" in kind)
            )

    methods = dict(vars(StandIn))

    def added_methods() -> dict[str, Any]:
        """Those that the user has put on the class, which a plain layer would not have."""
        now = vars(StandIn).items()
        return {name: value for name, value in now if callable(value) and methods.get(name) is not value}

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(StandIn, attribute, getattr(original, attribute))
    for base in original.__bases__:
        if isinstance(base, abc.ABCMeta):
            base.register(StandIn)
    return StandIn


def _replace(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _adapt_original(original: type, undo: ExitStack) -> None:
    """Their class lives on in names imported earlier, and in models built earlier."""
    initialize = vars(original)["__init__"]

    @functools.wraps(initialize)
    def initialize_and_warn(self: Any, *args: Any, **kwargs: Any) -> None:
        warn_the_caller(
            f"this {type(self).__name__} is torch-harmonics' own, because its class was imported or defined "
            "before discosphere.patch(). Patch earlier, or call discosphere.convert(model)"
        )
        with quietly():
            initialize(self, *args, **kwargs)

    _replace(original, "__init__", initialize_and_warn, undo)
    # Pickle finds a class by its name, which now leads to the stand-in.
    copyreg.pickle(original, lambda layer: (object.__new__, (_stand_in(original),), layer.__getstate__()))
    undo.callback(copyreg.dispatch_table.pop, original)


def _follow_groups(theirs: ModuleType) -> None:
    if theirs.is_initialized():
        distributed.init(theirs.polar_group(), theirs.azimuth_group())


def _then(function: Callable[..., Any], afterwards: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        afterwards()
        return result

    return both


def _patch_child(path: list[str], options: dict[str, Any]) -> None:
    sys.path[:] = path
    with quietly():
        patch(**options)


class _PatchWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return _patch_child, (sys.path, patch_options)


def _reach_spawned_processes(undo: ExitStack) -> None:
    """They unpickle this data before they import the script anew."""
    prepare = multiprocessing.spawn.get_preparation_data

    def extended(name: str) -> dict[str, Any]:
        return prepare(name) | {"discosphere": _PatchWhenUnpickled()}

    _replace(multiprocessing.spawn, "get_preparation_data", extended, undo)


def patch(*, algorithm: str = "auto", memory_format: torch.memory_format = torch.preserve_format) -> None:
    """From now on torch-harmonics constructs our layers, with its installed release's numbers and defaults.

    Call it before the model's code is imported. Calling it again changes the options for later layers.

    Args:
        algorithm: "auto", "direct" or "spectral", for the convolutions; see DiscreteContinuousConvS2.
        memory_format: the layout of the layers' outputs. By default it is the input's, and for harmonic
            layers contiguous.
    """
    global _undo
    check_options(memory_format, algorithm)
    try:
        package = importlib.import_module("torch_harmonics")
        split = importlib.import_module("torch_harmonics.distributed")
    except ImportError as error:
        raise ImportError(
            f"patch() needs torch-harmonics, which does not import ({error}); install it, or import the "
            "layers from discosphere"
        ) from error
    patch_options.update(algorithm=algorithm, memory_format=memory_format)
    if _undo is not None:
        return
    names = vars(split) | vars(package)
    originals = [names[name] for name in COUNTERPARTS if getattr(names.get(name), "__name__", "") == name]
    pairs: list[tuple[Any, Any]] = [(original, _stand_in(original)) for original in originals]
    pairs.append((split.init, _then(split.init, lambda: _follow_groups(split))))
    pairs.append((split.finalize, _then(split.finalize, distributed.finalize)))

    _undo = ExitStack()
    _undo.callback(rebind, [(new, old) for old, new in pairs])
    rebind(pairs)
    for original in originals:
        _adapt_original(original, _undo)
    _reach_spawned_processes(_undo)
    _follow_groups(split)

    if installed_release() not in RELEASES:
        warn_the_caller(
            f"discosphere does not know torch-harmonics {installed_release()}. So each layer is built there "
            "first, and replaced only if ours gives its numbers"
        )
    warn_of_earlier_names(originals)


def unpatch() -> None:
    """torch-harmonics constructs its own layers again. Layers and subclasses made meanwhile stay ours."""
    global _undo
    if _undo is not None:
        _undo.close()
        _undo = None
