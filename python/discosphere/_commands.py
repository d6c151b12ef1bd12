"""The checkpoint commands of `python -m discosphere`."""

import json
import os
from typing import Any

from . import _files, _native, _pickles


def _summary(record: dict[str, Any]) -> str:
    def shown(name: str, value: Any) -> str:
        if not isinstance(value, dict):
            return f"{value:g}" if isinstance(value, float) else str(value)
        if name == "basis":
            return f"{value['name']}{value['shape']}{' (stored table)' if 'digest' in value else ''}"
        return _native.Grid.saved(json.dumps(value), b"").text

    options = record["spec"] | record["numbers"]
    kind = options.pop("kind")
    del options["version"]
    return ", ".join([kind, *(f"{name}={shown(name, value)}" for name, value in options.items())])


def list_layers(path: str, key: str | None) -> None:
    file = None if _pickles.is_pickle(path) else _native.ModelFile(os.fsencode(path))
    shapes = (
        file.shapes if file else {name: list(t.shape) for name, t in _pickles.read_pickle(path, key).items()}
    )
    records = file.records if file else {}
    print(f"{len(shapes)} tensors, {len(records)} recorded layers")
    for name, record in records.items():
        try:
            print(f"{name or '(the model)'}: {_summary(json.loads(record))}")
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(
                f'the record of layer "{name}" is not valid; copy or save the file again'
            ) from error
    if not records:
        print("The file states no conventions. Tensors that may belong to spherical layers:")
        for name, shape in shapes.items():
            if name.endswith("q_weights") or (name.endswith("weight") and len(shape) == 3):
                print(f"{name}: {shape}")


def verify(path: str, key: str | None) -> None:
    if not _pickles.is_pickle(path):
        checked = _native.ModelFile(os.fsencode(path)).has_checksum
    else:
        _pickles.read_pickle(path, key)
        checked = _pickles.verify_pickle(path)
    print(
        "ok: the checksum matches" if checked else "well formed, but it has no checksum to verify its values"
    )


def to_safetensors(path: str, key: str | None, output: str) -> None:
    if not _pickles.is_pickle(path):
        raise ValueError("it is not a pickle from torch.save; if it is safetensors, load it as it is")
    if os.path.exists(output) and os.path.samefile(path, output):
        raise ValueError(
            "the output would replace it, and lose all but the model's tensors; choose another name"
        )
    state = _pickles.read_pickle(path, key)
    _files.write(output, state, {})
    print(f"wrote {len(state)} tensors to {_files.shown(output)}")
