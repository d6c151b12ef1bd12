"""Programs that were written for a release still work, and what was saved with it still opens.

If one of these tests fails, a promise to users is broken: fix the code, and leave tests/frozen as it is.
"""

import hashlib
import json

import pytest
import torch
from releases import FROZEN, operator_schemas, parameters_of, program_of, public_names, step
from safetensors.torch import load_file

import discosphere as ds
from support import assert_close, import_torch_harmonics

DIGESTS = {"0.1": "b8fb084de5cd1396", "0.2": "d300609fd3b90dd3"}
pytestmark = pytest.mark.parametrize("version", DIGESTS)


def assert_frozen(found, version, group="step"):
    results = load_file(FROZEN / version / "results.safetensors")
    expected = [results[name] for name in sorted(results) if name.startswith(group)]
    assert [t.dtype for t in found] == [t.dtype for t in expected]
    assert_close(found, expected, 2e-5)


def test_the_files_are_the_ones_that_were_frozen(version):
    files = sorted(path for path in (FROZEN / version).iterdir() if path.is_file())
    assert hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16] == DIGESTS[version]


def test_the_program_gives_its_results(version, tmp_path):
    if version != "0.1":
        import_torch_harmonics()
    program = program_of(version)
    assert_frozen(step(program.Model(), program), version)
    assert_frozen(program.other_results(tmp_path), version, "other")


def test_the_saved_file_loads(version):
    program = program_of(version)
    model = program.Model()
    for parameter in model.parameters():
        parameter.detach().fill_(torch.nan)
    ds.load(model, FROZEN / version / "model.safetensors")
    assert_frozen(step(model, program), version)


def test_the_pickle_trains_and_saves(version, tmp_path):
    program = program_of(version)
    ds.clear_cache()
    model = torch.load(FROZEN / version / "model.pickle", weights_only=False)
    assert_frozen(step(model, program), version)
    assert repr(model) == repr(program.Model())
    ds.save(model, tmp_path / "again.safetensors")
    ds.load(program.Model(), tmp_path / "again.safetensors")


def test_the_exported_program_runs(version):
    ds.clear_cache()
    assert_frozen(
        step(torch.export.load(FROZEN / version / "model.pt2").module(), program_of(version)), version
    )


def test_every_operator_takes_the_calls_that_were_saved(version):
    today, lines = operator_schemas(), (FROZEN / version / "operators.txt").read_text().splitlines()
    assert lines
    for frozen in map(torch._C.parse_schema, lines):
        assert today[frozen.name].is_backward_compatible_with(frozen), frozen


def test_every_name_takes_its_arguments_with_their_defaults(version):
    """A release may add parameters that have defaults, and may give one to a parameter that had none."""
    today = dict(public_names())
    for name, frozen in json.loads((FROZEN / version / "signatures.json").read_text()).items():
        assert name in today
        parameters = {
            parameter: (i, *rest) for i, (parameter, *rest) in enumerate(parameters_of(today[name]))
        }
        for position, (parameter, kind, default) in enumerate(frozen):
            new_position, new_kind, new_default = parameters.pop(parameter)
            assert kind == "KEYWORD_ONLY" or (new_position, new_kind) == (position, kind), (name, parameter)
            assert default in (None, new_default), (name, parameter)
        for parameter, (_, kind, default) in parameters.items():
            assert default is not None or kind.startswith("VAR_"), (name, parameter)
