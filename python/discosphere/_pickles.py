"""Finds a model's tensors in a file from torch.save, without running any code from it."""

import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, BinaryIO

import torch

from . import _native
from ._files import Path, State

# Where training scripts and frameworks put the model, beside optimizer state and counters.
_STATE_KEYS = ("model_state", "state_dict", "model_state_dict", "model", "module")
# The MS-DOS attribute by which PyTorch's zip reader knows a folder.
_FOLDER_ATTRIBUTE = 0x10


def is_pickle(path: Path) -> bool:
    _native.check_path(os.fsencode(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError("it is not a file; give the path of the checkpoint itself")
    with open(path, "rb") as file:
        return _native.is_pickle(file.read(9))


class _Inert:
    """Stands in for every class and function that a pickle names and PyTorch does not vouch for, such as a
    run's configuration. Nothing is imported, and nothing runs."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _inert_class(name: str) -> type:
    """A class for each name, because PyTorch lists them by class. It fills only real containers."""
    if name.lower().endswith(("dict", "deque")):
        container = list if name.endswith("deque") else OrderedDict
        return type("Container", (), {"__new__": lambda *_: container()})
    return type("Inert", (_Inert,), {})


def _is_zip(file: BinaryIO) -> bool:
    """By its start, as torch.load decides. Rewinds the file."""
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return start == b"PK\x03\x04"


def _check_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """PyTorch leaves a tensor uninitialised, without an error, if it reads nothing from its member."""
    if member.is_dir() or member.external_attr & _FOLDER_ATTRIBUTE or not member.compress_size:
        raise zipfile.BadZipFile(f"{member.filename} holds data, and is listed as a folder or as empty")
    with archive.open(member) as content:
        # torch.save can be told to leave out the checksums, and never compresses.
        if not member.CRC and member.compress_type == zipfile.ZIP_STORED:
            return
        try:
            while content.read(1 << 20):
                pass
        except zipfile.BadZipFile:
            raise zipfile.BadZipFile(f"the checksum of {member.filename} is wrong") from None


def verify_pickle(path: Path) -> bool:
    """Whether it has checksums, which torch.load does not look at. Raises if one is wrong."""
    with open(path, "rb") as file:
        if not _is_zip(file):
            return False
        archive = zipfile.ZipFile(file)
        members = [member for member in archive.infolist() if member.file_size or member.CRC]
        for member in members:
            _check_member(archive, member)
        return all(member.CRC for member in members)


def _can_be_mapped(file: BinaryIO) -> bool:
    """PyTorch would take a compressed member's bytes for its values."""
    return _is_zip(file) and all(
        member.compress_type == zipfile.ZIP_STORED for member in zipfile.ZipFile(file).infolist()
    )


def _is_exported_program(file: BinaryIO) -> bool:
    return _is_zip(file) and any(
        name.endswith("/archive_format") for name in zipfile.ZipFile(file).namelist()
    )


class _Unsuitable(ValueError):
    """A file that is whole, and cannot serve here."""


def unpickle(path: Path, mapped: bool) -> Any:
    """The values of a `mapped` one stay in the file until they are used."""
    try:
        verify_pickle(path)
        with open(path, "rb") as file:
            if _is_exported_program(file):
                raise _Unsuitable("it is an exported program (.pt2); expected a checkpoint of the weights")
            if mapped and not _can_be_mapped(file):
                raise _Unsuitable(
                    "it is compressed or in torch.save's old format, so each rank would hold all of it; "
                    "convert it with `python -m discosphere to-safetensors FILE NEW_FILE`"
                )
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file) if _is_zip(file) else []
            file.seek(0)
            with torch.serialization.safe_globals([(_inert_class(name), name) for name in foreign]):
                # Mapping needs a name. This one is valid text, and stays with the file that is open.
                source = f"/dev/fd/{file.fileno()}" if mapped else file
                return torch.load(source, map_location="cpu", weights_only=True, mmap=mapped)
    except _Unsuitable as error:
        raise ValueError(str(error)) from None
    except pickle.UnpicklingError as error:
        reason = str(error.__context__ or error).partition("\n")[0].partition(". ")[0]
        raise ValueError(
            f"PyTorch cannot read it without running code from it ({reason}). "
            "If you trust it, load it yourself and save its state_dict alone, with torch.save's defaults"
        ) from error
    except Exception as error:  # damage shows as almost any error
        raise ValueError(
            f"it cannot be read ({error}); the file is damaged, so copy or save it again"
        ) from error


def _states_in(saved: Any, prefix: str = "") -> dict[str, State]:
    """Every mapping from names to tensors, by its keys joined with "/"."""
    if not isinstance(saved, Mapping) or not saved or prefix.count("/") > 3:
        return {}
    if all(isinstance(name, str) and isinstance(value, torch.Tensor) for name, value in saved.items()):
        return {prefix.removesuffix("/"): dict(saved)}
    if extra := [name for name in saved if str(name).endswith("_extra_state")]:
        raise ValueError(
            f'"{extra[0]}" is not a tensor; restore it yourself, and save the state_dict without it'
        )
    found: dict[str, dict[str, torch.Tensor]] = {}
    for key, value in saved.items():
        if isinstance(key, str):  # optimizers keep their tensors under numbers
            found |= _states_in(value, f"{prefix}{key}/")
    return found


def read_pickle(path: Path, key: str | None) -> State:
    return state_in(unpickle(path, mapped=False), key)


def state_in(saved: Any, key: str | None) -> State:
    states = _states_in(saved)
    if not states:
        raise ValueError("it holds no state_dict; save model.state_dict(), and not the model itself")
    if key is None:
        usual = [name for name in states if all(part in _STATE_KEYS for part in name.split("/"))]
        if len(choices := usual or list(states)) > 1:
            raise ValueError(f"it holds several sets of tensors; choose one of {choices} as key")
        key = choices[0]
    if key not in states:
        raise ValueError(f"key is {key!r}; expected one of {list(states)}")
    return states[key]
