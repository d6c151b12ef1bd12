"""Results recorded from torch-harmonics releases, through the same constructor calls and strict loading."""

import json

import pytest
import torch
from safetensors import safe_open

import discosphere as ds
from support import ROOT, assert_close

CASES = sorted((ROOT / "tests" / "cases").glob("*.safetensors"))


def test_the_cases_are_there():
    assert len(CASES) == 218


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_matches_the_release(path, device):
    with safe_open(path, "pt") as file:
        about = file.metadata()
        tensors = {name: file.get_tensor(name).to(device) for name in file.keys()}  # noqa: SIM118

    def under(prefix):
        return {
            name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
        }

    args = json.loads(about["args"])
    if about["layer"] != "ResampleS2":
        args["convention"] = f"torch-harmonics-{about['release']}"
    layer = getattr(ds, about["layer"])(**args).to(device)
    layer.load_state_dict(under("param."), strict=True)
    inputs = {name: value.requires_grad_() for name, value in sorted(under("input.").items())}

    output = layer(*inputs.values())
    output.backward(tensors["grad_output"])

    assert output.is_contiguous(memory_format=torch.channels_last)
    assert_close(output, tensors["output"], 5e-5)
    for name, expected in under("grad.input.").items():
        assert_close(inputs[name].grad, expected, 5e-5)
    for name, expected in under("grad.param.").items():
        assert_close(layer.get_parameter(name).grad, expected, 5e-5)
