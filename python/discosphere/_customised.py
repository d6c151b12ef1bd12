"""Finds what a user has changed in torch-harmonics' classes, which our layers would otherwise ignore."""

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ._foreign import is_theirs, names_set_by
from ._layer import is_same

# Whose code an unchanged torch-harmonics refers to. Ours is there while it is patched.
_EXPECTED_PACKAGES = {"torch_harmonics", "torch", "numpy", "scipy", "discosphere", *sys.stdlib_module_names}
_TABLE_MODULES = [
    f"torch_harmonics.{name}" for name in ("filter_basis", "quadrature", "legendre", "truncation")
]


def _package_of(value: Any) -> str:
    if isinstance(value, functools.partial):
        return _package_of(value.func)
    if inspect.isbuiltin(value):  # their compiled helpers name no package
        return "builtins"
    # `functools.wraps` copies `__module__`, and not the globals.
    name = (
        value.__globals__.get("__name__") if inspect.isfunction(value) else getattr(value, "__module__", None)
    )
    return str(name or "builtins").partition(".")[0]


def _functions_and_classes(modules: set[str]) -> Iterator[Any]:
    for module in modules & sys.modules.keys():
        for value in filter(callable, list(vars(sys.modules[module]).values())):
            yield value
            if isinstance(value, type) and is_theirs(value):
                yield from filter(callable, vars(value).values())


def has_replaced_code(original: type) -> bool:
    """Whether a method, or a function that makes its table, is not theirs, as for a basis of one's own."""
    modules = {*(cls.__module__ for cls in original.__mro__ if is_theirs(cls)), *_TABLE_MODULES}
    code = [*_functions_and_classes(modules), *filter(callable, vars(original).values())]
    return not set(map(_package_of, code)) <= _EXPECTED_PACKAGES


def conflict(own: dict[str, Any], original: type, layer: torch.nn.Module) -> str:
    """Why a subclass of `original` with these methods and attributes cannot rest on our layer, or nothing."""
    theirs = {*dir(original), *names_set_by(original), *vars(torch.nn.Module()), "reset_parameters"}
    for name, value in own.items():
        if name.startswith("__"):
            continue
        if not hasattr(layer, name):
            if callable(value) and hasattr(original, name):
                return f'it overrides "{name}", which discosphere\'s layer would never call'
        elif not (name in theirs or isinstance(value, property) or is_same(value, getattr(layer, name))):
            return f'its "{name}" means something else in discosphere, and needs another name'
    return ""
