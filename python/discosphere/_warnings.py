"""Warnings that point at the user's own line."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


def warn_the_caller(message: str) -> None:
    """Attributes the warning to the nearest line outside this package. An empty message is none."""
    if not message:
        return
    if (withheld := _withheld.get()) is not None:
        withheld.append(message)
        return
    packages = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next(level for level, package in enumerate(packages, 1) if package != __package__)
    warnings.warn(message, stacklevel=level)


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Collects this thread's warnings from `warn_the_caller`, and no others, in place of showing them."""
    withheld: list[str] = []
    token = _withheld.set(withheld)
    try:
        yield withheld
    finally:
        _withheld.reset(token)
