"""The steps that loading takes for whole and for sharded models."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch

from . import _files, _native, _pickles, _record
from ._layer import Layer
from ._shards import is_sharded


@contextmanager
def naming_the_file(path: _files.Path) -> Iterator[None]:
    """Names the file in a refusal."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f'cannot load "{_files.shown(path)}": {error}') from error.__cause__


def _shapes(tensors: _files.State) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


class MatchedFile:
    """An open file that has the model's names, shapes and layers. Its values are still to be checked."""

    def __init__(
        self,
        path: _files.Path,
        key: str | None,
        convention: str | None,
        live: _files.State,
        layers: dict[str, Layer],
        mapped: bool,
    ) -> None:
        self.path = path
        self._mapped = mapped
        self._shapes = _shapes(live)
        with naming_the_file(path):
            self._file = None if _pickles.is_pickle(path) else _native.ModelFile(os.fsencode(path))
            if self._file and key is not None:
                raise ValueError(f"key is {key!r}, and safetensors files have no such keys; leave it out")
            saved = None if self._file else _pickles.unpickle(path, mapped)
            self._pickled = {} if self._file else _pickles.state_in(saved, key)
            record = _record.found_in(saved, self._pickled)
            self.plans = _record.check(record, layers) if record else {}
            unchecked = {} if record else _record.descriptions(layers)
            self._sources, plans = _native.prepare_load(
                self._file, _shapes(self._pickled), self._shapes, unchecked, convention
            )
            for name, tensor in live.items():
                if tensor.is_meta:
                    raise ValueError(
                        f'tensor "{name}" is on the meta device; call model.to_empty(device=...) first'
                    )
        self.plans |= {layers[name]: plan for name, plan in plans.items()}

    def read(self, name: str) -> torch.Tensor:
        """By its name in the model."""
        source = self._sources[name]
        if self._file:
            return _files.read_tensor(self._file, source, self._shapes[name])
        saved = self._pickled[source]
        if is_sharded(saved) or (self._mapped and not _files.is_plain(saved)):
            raise ValueError(
                f'tensor "{name}" is a {type(saved).__name__} in the file; expected a whole, plain tensor, '
                "as discosphere.save writes"
            )
        return saved


def check_values(saved: _files.State, live: _files.State, parameters: Container[str]) -> None:
    """Refuses casts that destroy a value, and ties that the file lacks. All are by the model's names."""
    learned = [name in parameters for name in live]
    if live and (
        problem := torch.ops.discosphere._load_problem(
            list(live), [saved[name] for name in live], [tensor.detach() for tensor in live.values()], learned
        )
    ):
        raise ValueError(problem)


def parameters_in(state: Mapping[str, object]) -> set[str]:
    return {name for name, tensor in state.items() if isinstance(tensor, torch.nn.Parameter)}


def set_plans(plans: dict[Layer, _native.Plan]) -> None:
    for layer, plan in plans.items():
        layer._set_plan(plan)


@contextmanager
def undone_on_failure(layers: Iterable[Layer]) -> Iterator[None]:
    """Gives the layers their earlier plans back."""
    attributes = {layer: dict(vars(layer)) for layer in layers}
    try:
        yield
    except BaseException:
        for layer, earlier in attributes.items():
            vars(layer).update(earlier)
        raise
