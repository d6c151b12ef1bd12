"""The state of a LayerRecord, a saved format that docs/saved-models.md describes.

It is one string under one key. torch.distributed.checkpoint reads only the keys, and the tensor shapes, that
the loading model has: more keys would hide the layers that it lacks, and a tensor could not bring a table.
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

from . import _native
from ._layer import Layer

_KEY = "discosphere"
_VERSION = 1


def descriptions(layers: dict[str, Layer]) -> dict[str, _native.LayerDescription]:
    return {name: layer._description() for name, layer in layers.items()}


def state_of(layers: dict[str, Layer]) -> dict[str, str]:
    records = {name: json.loads(_native.record_of(layer._description())) for name, layer in layers.items()}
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


def found_in(checkpoint: Any, weights: Mapping[str, Any]) -> tuple[dict[bytes, str], dict[bytes, bytes]]:
    """The records and tables of the one top-level LayerRecord that fits the weights, or else none."""
    entries = checkpoint.values() if isinstance(checkpoint, Mapping) else ()
    texts = {
        entry[_KEY] for entry in entries if isinstance(entry, Mapping) and isinstance(entry.get(_KEY), str)
    }
    modules = {name.rpartition(".")[0].encode() for name in weights}
    try:
        fitting = [parts for parts in map(_parse, texts) if modules & parts[0].keys()]
    except ValueError as error:
        raise ValueError(f"it holds a LayerRecord, and {error}") from error.__cause__
    return fitting[0] if len(fitting) == 1 else ({}, {})


def check(state: Mapping[str, Any], layers: dict[str, Layer]) -> dict[Layer, _native.Plan]:
    """Raises unless every layer will compute what was saved, once it holds the plan returned for it."""
    remedy = "expected what LayerRecord.state_dict() returned"
    if not isinstance(state, Mapping):
        raise TypeError(f"state_dict is a {type(state).__name__}; {remedy}")
    if not isinstance(state.get(_KEY), str):
        raise ValueError(f'state_dict has the keys {list(state)[:5]}, and no string under "{_KEY}"; {remedy}')
    plans = _native.check_layers(*_parse(state[_KEY]), descriptions(layers))
    return {layers[name]: plan for name, plan in plans.items()}
