"""The state of a LayerRecord, a saved format that docs/saved-models.md describes.

It is one string under one key. torch.distributed.checkpoint reads only the keys, and the tensor shapes, that
the loading model has: more keys would hide the layers that it lacks, and a tensor could not bring a table.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._layer import Layer
from ._warnings import warn_the_caller

_KEY = "discosphere"
_VERSION = 1
_WRAPPER_NAMES = ("", "module", "_orig_mod", "_checkpoint_wrapped_module")


def descriptions(layers: dict[str, Layer]) -> dict[str, _native.LayerDescription]:
    return {name: layer._saved_description() for name, layer in layers.items()}


def state_of(layers: dict[str, Layer]) -> dict[str, str]:
    records = {
        name: json.loads(_native.record_of(layer._saved_description())) for name, layer in layers.items()
    }
    tables = {
        name: base64.b64encode(layers[name]._plan.stored_values()).decode()
        for name, record in records.items()
        if "taken_over" in record["spec"].get("basis", {})
    }
    return {_KEY: json.dumps({"version": _VERSION, "layers": records, "tables": tables})}


def _parse(text: str) -> tuple[dict[bytes, str], dict[bytes, bytes]]:
    """Names are encoded here, since JSON can spell one that is not valid text."""
    try:
        content = json.loads(text)
        if (version := content["version"]) == _VERSION:
            records, tables = content["layers"].items(), content["tables"].items()
            return (
                {name.encode(): json.dumps(record) for name, record in records},
                {name.encode(): base64.b64decode(table, validate=True) for name, table in tables},
            )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"it is not valid ({type(error).__name__}: {error}); "
            "the file is damaged, so copy or save it again"
        ) from error
    raise ValueError(
        f"its format version is {version!r}, and this discosphere reads version {_VERSION}; "
        "upgrade discosphere"
    )


def _records_in(saved: Any, depth: int = 4) -> set[str]:
    if not isinstance(saved, Mapping) or not depth:
        return set()
    # A run may also note its libraries' versions under their names.
    if isinstance(text := saved.get(_KEY), str) and len(saved) == 1 and text.startswith("{"):
        return {text}
    return {text for entry in saved.values() for text in _records_in(entry, depth - 1)}


def _without_wrappers(name: str) -> str:
    """Ends in a dot, unless it is empty. This only chooses a record; `check` compares the names strictly."""
    return "".join(f"{part}." for part in name.split(".") if part not in _WRAPPER_NAMES)


def found_in(checkpoint: Any, weights: Mapping[str, Any]) -> dict[str, str] | None:
    """The state of the one LayerRecord in a pickle that names layers of these weights."""
    try:
        records = {text: _parse(text)[0] for text in _records_in(checkpoint)}
    except ValueError as error:
        raise ValueError(f"it holds a LayerRecord, and {error}") from error.__cause__
    tensors = list(map(_without_wrappers, weights))

    def fits(layers: Iterable[bytes]) -> bool:
        starts = tuple(_without_wrappers(layer.decode()) for layer in layers)
        return any(tensor.startswith(starts) for tensor in tensors)

    fitting = [text for text, layers in records.items() if fits(layers)]
    if len(fitting) == 1:
        return {_KEY: fitting[0]}
    if any(records.values()):
        warn_the_caller(
            f"{len(fitting)} of the file's {len(records)} LayerRecords name layers of these weights, so load "
            "checks none; give the right one to LayerRecord(model).load_state_dict first"
        )
    return None


def check(state: Mapping[str, Any], layers: dict[str, Layer]) -> dict[Layer, _native.Plan]:
    """Raises unless every layer will compute what was saved, once it holds the plan returned for it."""
    remedy = "expected what LayerRecord.state_dict() returned"
    if not isinstance(state, Mapping):
        raise TypeError(f"state_dict is a {type(state).__name__}; {remedy}")
    if not isinstance(state.get(_KEY), str):
        raise ValueError(f'state_dict has the keys {list(state)[:5]}, and no string under "{_KEY}"; {remedy}')
    plans = _native.check_layers(*_parse(state[_KEY]), descriptions(layers))
    return {layers[name]: plan for name, plan in plans.items()}
