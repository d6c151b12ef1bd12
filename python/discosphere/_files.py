"""Tensors to and from safetensors files."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from . import _native
from ._memory import memory_of

Path = str | os.PathLike[str]
State = dict[str, torch.Tensor]

_TYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "U16": torch.uint16,
    "I16": torch.int16,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "F32": torch.float32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F64": torch.float64,
    "C64": torch.complex64,
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}


def shown(path: Path) -> str:
    """For messages, which must be printable even if the name is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """As a file holds it."""
    return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()


def is_plain(tensor: object) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def type_in_file(name: str, tensor: Any) -> str:
    if not is_plain(tensor):
        raise ValueError(
            f'"{name}" is a {type(tensor).__name__}; safetensors holds plain tensors only, '
            "so gather it or save it apart"
        )
    if tensor.is_meta or tensor.layout != torch.strided or tensor.dtype not in _TYPE_NAMES:
        raise ValueError(
            f'tensor "{name}" is {tensor.layout} {tensor.dtype} on {tensor.device}; '
            f"expected a dense tensor with values, of one of the types {', '.join(_TYPES)}"
        )
    return _TYPE_NAMES[tensor.dtype]


def write(path: Path, state: Mapping[str, Any], layers: dict[str, _native.LayerDescription]) -> None:
    forms = {name: (type_in_file(name, tensor), list(tensor.shape)) for name, tensor in state.items()}
    tensors = {name: dense(tensor) for name, tensor in state.items()}
    _native.write_model(os.fsencode(path), forms, lambda name: memory_of(tensors[name]), layers)


def read_tensor(file: _native.ModelFile, name: str, shape: list[int]) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=_TYPES[file.type_of(name)], device="cpu")
    file.read(name, memory_of(tensor))
    return tensor
