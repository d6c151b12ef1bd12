"""Our layer for a call of a torch-harmonics constructor, under `patch`."""

import inspect
from contextlib import nullcontext
from typing import Any

import torch

from . import _customised, _native
from ._convert import replacement
from ._foreign import COUNTERPARTS, HARMONIC_NAMES, RELEASES, installed_release
from ._foreign_split import FAILURES, in_their_groups
from ._warnings import quietly, warn_the_caller

# Those of the latest call of `patch`. Subclasses of stand-ins still need them after `unpatch`.
patch_options: dict[str, Any] = {}


def _arguments_by_name(original: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Their order has changed between releases."""
    signature = inspect.signature(original)
    given = dict(signature.bind(*args, **kwargs).arguments)
    # The other defaults follow from the convention.
    if installed_release() == "0.9.1" and original.__name__.startswith("DistributedDiscrete"):
        given.setdefault("basis_norm_mode", signature.parameters["basis_norm_mode"].default)
    return given


def _follows_from_convention(original: type, given: dict[str, Any]) -> bool:
    """False for what only a comparison with their layer can settle."""
    return (
        installed_release() in RELEASES
        and not _customised.has_replaced_code(original)
        and (given.get("mode") != "bilinear-spherical" or installed_release() == "0.9.3")
    )


def _layout_for(name: str) -> torch.memory_format:
    """Their harmonic layers return contiguous memory for any input, and models rely on that."""
    chosen: torch.memory_format = patch_options["memory_format"]
    return torch.contiguous_format if name in HARMONIC_NAMES and chosen == torch.preserve_format else chosen


def _built_directly(original: type, given: dict[str, Any]) -> torch.nn.Module | None:
    """None if we refuse the arguments or warn of them, as when rounding decides their table."""
    name = original.__name__
    options: dict[str, Any] = {} if name == "QuadratureS2" else {"memory_format": _layout_for(name)}
    if options and "Resample" not in name:
        options["convention"] = f"torch-harmonics-{installed_release()}"
    if "DiscreteContinuousConv" in name:
        options["algorithm"] = patch_options["algorithm"]
    random_state = torch.get_rng_state()
    try:
        with quietly() as warnings, in_their_groups() if name.startswith("Distributed") else nullcontext():
            layer = COUNTERPARTS[name](**given, **options)
        if not warnings:
            return layer
    except (TypeError, ValueError):
        pass
    torch.set_rng_state(random_state)
    return None


def build_layer(original: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[torch.nn.Module, str]:
    """Our layer, or else theirs and the reason."""
    given = _arguments_by_name(original, args, kwargs)
    if _follows_from_convention(original, given) and (layer := _built_directly(original, given)) is not None:
        return layer, ""
    with quietly():
        theirs = original(*args, **kwargs)
    try:
        layer = replacement(theirs, _layout_for(original.__name__), patch_options["algorithm"])
    except FAILURES as error:
        return theirs, f"this {original.__name__} of torch-harmonics {installed_release()}: {error}"
    warn_the_caller(_native.cutoff_warning(getattr(layer, "theta_cutoff", 0.0)))
    return layer, ""
