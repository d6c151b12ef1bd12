"""Turns arguments as users write them into plain values. Their ranges are checked in C++."""

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import torch
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

from . import _native

Integers = SupportsIndex | Iterable[SupportsIndex]


def integer(name: str, value: Any) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None
    if abs(result) >= 2**62:
        raise ValueError(f"{name} is {result}; expected a far smaller number")
    return result


def integers(name: str, value: Any) -> list[int]:
    """From one integer or several."""
    try:
        items = [value] if isinstance(value, str) else list(value)
    except TypeError:
        items = [value]
    return [integer(name if items[0] is value else f"an entry of {name}", item) for item in items]


def number(name: str, value: Any) -> float:
    try:
        return float(value.__float__())
    except (AttributeError, TypeError, ValueError, RuntimeError, OverflowError):
        raise TypeError(f"{name} is {value!r}; expected a number") from None


def optional_number(name: str, value: Any) -> float | None:
    return None if value is None else number(name, value)


def numbers(name: str, value: Any) -> list[float]:
    try:
        items = list(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected a sequence of numbers") from None
    return [number(f"an entry of {name}", item) for item in items]


def array(name: str, value: Any, masked: float = math.nan) -> torch.Tensor:
    """A dense float64 tensor on the CPU, from nested lists or any library's array, of any byte order."""
    try:
        if not isinstance(value, torch.Tensor) and hasattr(value, "__array__"):
            plain = value.astype("float64").filled(masked) if hasattr(value, "filled") else value.__array__()
            value = plain.astype("float64", order="C", casting="same_kind")
        if isinstance(value, torch.Tensor) and value.is_complex():
            raise TypeError("it is complex")
        if isinstance(value, FakeTensor):
            raise TypeError("it has no values")
        with unset_fake_temporarily():
            return torch.as_tensor(value, dtype=torch.float64, device="cpu").detach().contiguous()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{name} is a {type(value).__name__} ({error}); expected an array of numbers"
        ) from None


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is {value!r}; expected a name, as a string")
    return value


def optional_text(name: str, value: Any) -> str | None:
    return None if value is None else text(name, value)


def convention_name(value: str | None) -> str:
    return _native.DEFAULT_CONVENTION if value is None else text("convention", value)


def wants_contiguous(memory_format: torch.memory_format) -> bool:
    if memory_format not in (
        torch.channels_last,
        torch.channels_last_3d,
        torch.contiguous_format,
        torch.preserve_format,
    ):
        raise ValueError(
            f"memory_format is {memory_format!r}; expected torch.channels_last, torch.contiguous_format "
            "or torch.preserve_format"
        )
    return memory_format == torch.contiguous_format


class _Required:
    def __repr__(self) -> str:
        return "<required>"


# The default of an argument that must be given, under its own name or under an alias.
REQUIRED: Any = _Required()


def value_or_alias(name: str, value: Any, alias: dict[str, Any], their_name: str) -> Any:
    """An argument that torch-harmonics calls by another name."""
    if (value is REQUIRED) != (their_name in alias):
        raise TypeError(f"{name} is missing, or is also given as {their_name}; give it once")
    return alias.pop(their_name, value)


def refuse_unknown(alias: dict[str, Any]) -> None:
    if alias:
        raise TypeError(f"there is no argument named {', '.join(alias)}; leave it out")
