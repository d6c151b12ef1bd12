"""Warnings that point at the user's own line."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_quiet = ContextVar("quiet", default=False)


def warn_the_caller(message: str) -> None:
    """Attributes the warning to the nearest line outside this package. An empty message is none."""
    if not message or _quiet.get():
        return
    packages = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next(level for level, package in enumerate(packages, 1) if package != __package__)
    warnings.warn(message, stacklevel=level)


@contextmanager
def quietly() -> Iterator[None]:
    """Drops this thread's warnings from `warn_the_caller`, and no others."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
