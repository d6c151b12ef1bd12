"""Saving and loading sharded models, with one whole tensor in memory at a time."""

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.distributed as dist

from . import _files, _loading, _memory, _native, _record
from ._layer import Layer
from ._ranks import Ranks
from ._shards import Shard, is_sharded

# What the writing rank asks for once it needs no more tensors, which count from 1.
_DONE = 0


def _first_difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str | None:
    return next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None)


def _check_same_call(
    ranks: Ranks, path: _files.Path, forms: dict[str, str], layers: dict[str, Layer]
) -> None:
    """Otherwise the file would hold some ranks' model under another rank's description."""
    here, there = f"on rank {ranks.own}", f"on rank {ranks.first}"
    spellings = _files.shown(path), _files.shown(os.path.abspath(path))
    record = _record.state_of(layers) if ranks.own == ranks.first else {}
    first_spellings, first_forms, record = ranks.from_first((spellings, forms, record))
    if not set(spellings) & set(first_spellings):
        raise ValueError(
            f'path is "{spellings[0]}" {here} and "{first_spellings[0]}" {there}; '
            "a sharded model goes into one file, so give all ranks the same path"
        )
    if (name := _first_difference(forms, first_forms)) is not None:
        raise ValueError(
            f'tensor "{name}" is {forms.get(name, "absent")} {here} and {first_forms.get(name, "absent")} '
            f"{there}; build the same model on all ranks"
        )
    try:
        if ranks.own != ranks.first:
            _record.check(record, layers)
    except ValueError as error:
        raise ValueError(f"the model {here} differs from the one {there}, which writes: {error}") from None


def _assemble(ranks: Ranks, shard: Shard, memory: torch.Tensor) -> torch.Tensor:
    """Each rank puts its part among zeros, and the bytes are summed in place. That keeps every bit, and needs
    none of the padded and reordered copies that `full_tensor` makes."""
    data = memory[: shard.tensor.numel() * shard.tensor.element_size()].zero_()
    whole = data.view(shard.tensor.dtype).view(shard.tensor.shape)
    for values, place in shard.blocks():
        whole[place].copy_(values)
    with ranks.exchange():
        for group in shard.groups:
            dist.all_reduce(data, group=group)
    return whole


def save(ranks: Ranks, state: dict[str, Any], layers: dict[str, Layer], path: _files.Path) -> None:
    shards = {name: Shard(name, state[name]) for name in sorted(state) if is_sharded(state[name])}
    local = state | {name: shard.local for name, shard in shards.items()}
    forms = {name: (_files.type_in_file(name, local[name]), list(state[name].shape)) for name in state}
    described = {name: f"{kind}{shape}" for name, (kind, shape) in forms.items()}
    described |= {name: f"{described[name]} as {state[name].placements}" for name in shards}
    _check_same_call(ranks, path, described, layers)
    largest = max(state[name].numel() * state[name].element_size() for name in shards)
    memory = torch.empty(largest, dtype=torch.uint8, device=ranks.device)

    if ranks.own != ranks.first:
        by_number = dict(enumerate(shards.values(), 1))
        while (number := ranks.agree()) != _DONE:
            _assemble(ranks, by_number[number], memory)
        return

    numbers = {name: number for number, name in enumerate(shards, 1)}
    in_use: list[torch.Tensor] = []

    def memory_of(name: str) -> tuple[int, int]:
        in_use.clear()
        if name in shards:
            ranks.agree(numbers[name])
        in_use.append(_files.dense(_assemble(ranks, shards[name], memory) if name in shards else state[name]))
        return _memory.memory_of(in_use[0])

    _native.write_model(os.fsencode(path), forms, memory_of, _record.descriptions(layers))
    ranks.agree(_DONE)


def _digest(whole: torch.Tensor) -> tuple[str, int]:
    values = _files.dense(whole)
    return str(values.dtype), zlib.crc32(_memory.bytes_of(values))


def _check_tensor(name: str, shard: Shard, saved: torch.Tensor) -> tuple[str, int]:
    """Returns the saved tensor's digest. A cast is judged on the whole, of which a shard may be all zeros."""
    local = shard.local
    if not _files.is_plain(local) or local.layout != torch.strided:
        raise ValueError(
            f'tensor "{name}" is a {local.layout} {type(local).__name__}, and a sharded model is loaded into '
            "plain, dense tensors only; load it before making it one"
        )
    like = torch.empty(saved.shape, dtype=local.dtype, device="meta")
    _loading.check_values({name: saved}, {name: like}, _loading.parameters_in({name: shard.tensor}))
    return _digest(saved.to_dense())


def _overlapping(tensors: _files.State) -> Iterator[list[str]]:
    """Sets of tensors that may share memory."""
    names: list[str] = []
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda entry: entry[1].data_ptr()):
        if tensor.data_ptr() >= end:
            yield names
            names = []
        names.append(name)
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        end = max(end, tensor.data_ptr() + (last + 1) * tensor.element_size())
    yield names


def _own_part(shard: Shard, saved: torch.Tensor) -> torch.Tensor:
    part = torch.empty(shard.local.shape, dtype=shard.local.dtype, device="cpu")
    for values, place in shard.blocks(part):
        values.copy_(saved[place])
    return part


def _check_ties(
    shards: dict[str, Shard], digests: dict[str, tuple[str, int]], file: _loading.MatchedFile
) -> None:
    """Each rank checks its own parts. A tensor under several names needs only the same digest for each."""
    distinct = {(id(shard.tensor), digests[name]): name for name, shard in reversed(shards.items())}
    local = {name: shards[name].local for name in reversed(distinct.values()) if shards[name].local.numel()}
    for names in _overlapping(local):
        if len(names) > 1:
            parts = {name: _own_part(shards[name], file.read(name).to_dense()) for name in names}
            parameters = _loading.parameters_in({name: shards[name].tensor for name in names})
            _loading.check_values(parts, {name: local[name] for name in names}, parameters)


@contextmanager
def _restored_on_failure(shards: list[Shard]) -> Iterator[None]:
    """Keeps the earlier values in a temporary file, since in memory they would double the model."""
    with tempfile.TemporaryFile(buffering=0) as raw:
        try:
            # Closed in here, because a full disk may show only then.
            with open(raw.fileno(), "wb", closefd=False) as backup:
                for shard in shards:
                    values = _files.dense(shard.local)
                    backup.write(_memory.bytes_of(values))
                    del values
        except OSError as error:
            raise OSError(
                error.errno,
                f'cannot back up this rank\'s shards in "{tempfile.gettempdir()}" ({error.strerror}), '
                "so the model is unchanged; set TMPDIR to a folder with room for them",
            ) from error
        try:
            yield
        except BaseException:
            raw.seek(0)
            with open(raw.fileno(), "rb", closefd=False) as earlier:
                for shard in shards:
                    values = torch.empty(shard.local.shape, dtype=shard.local.dtype, device="cpu")
                    earlier.readinto(_memory.bytes_of(values))
                    with suppress(RuntimeError):  # it fails as its loading did
                        shard.local.copy_(values)
                    del values
            raise


def _copy(name: str, shard: Shard, digest: tuple[str, int], file: _loading.MatchedFile) -> None:
    saved = file.read(name).to_dense()
    if _digest(saved) != digest:
        raise ValueError(f'tensor "{name}" changed while it was being read; wait until the file is written')
    for values, place in shard.blocks():
        values.copy_(saved[place])


def load(ranks: Ranks, model: torch.nn.Module, state: dict[str, Any], file: _loading.MatchedFile) -> None:
    with _loading.naming_the_file(file.path):
        shards = {
            name: Shard(name, value) for name, value in state.items() if isinstance(value, torch.Tensor)
        }
        digests = {name: _check_tensor(name, shard, file.read(name)) for name, shard in shards.items()}
        _check_ties(shards, digests, file)
    first_digests = ranks.from_first(digests)
    with _loading.naming_the_file(file.path):
        if (differing := _first_difference(digests, first_digests)) is not None:
            raise ValueError(
                f'tensor "{differing}" differs between the files of rank {ranks.own} and rank '
                f"{ranks.first}; give all ranks the same file"
            )

    with _restored_on_failure(list(shards.values())), _loading.undone_on_failure(file.plans):
        ranks.agree()
        with _loading.naming_the_file(file.path):
            for name, shard in shards.items():
                _copy(name, shard, digests[name], file)
        model.load_state_dict(state)  # the values are in place, and this runs the modules' own loading code
        _loading.set_plans(file.plans)
        ranks.agree()
