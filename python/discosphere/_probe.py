"""Runs a foreign layer and ours on the same random data."""

from typing import Any

import torch

from ._layer import Layer

# Of the largest difference, relative to the output's largest value.
_TOLERANCE = 1e-4
_LEARNED = ("weight", "bias", "_weights")


def shallow_copy(layer: torch.nn.Module, cls: type | None = None) -> Any:
    """With parameters and buffers as plain attributes, which can be replaced without touching the layer."""
    copied: Any = object.__new__(cls or type(layer))
    vars(copied).update(vars(layer) | layer._buffers | layer._parameters)
    vars(copied).update(_parameters={}, _buffers={})
    return copied


def copy_with_random_weights(old: Any) -> Any:
    """On the CPU in float32, with random weights, since real ones may be zero."""
    reference = shallow_copy(old)
    reference.training = False
    if hasattr(old, "psi_vals"):
        # Two channels for each group show as much as hundreds, which would take them minutes on a CPU.
        inputs, outputs = min(old.weight.shape[1], 2), min(old.weight.shape[0] // old.groups, 2)
        vars(reference).update(groupsize=inputs, out_per_group=outputs, fused=False)
        vars(reference)["weight"] = old.weight[: outputs * old.groups, :inputs]
        vars(reference)["bias"] = None if old.bias is None else old.bias[: outputs * old.groups]
    for name, value in vars(reference).items():
        if not isinstance(value, torch.Tensor):
            continue
        tensor = value.detach().to("cpu", torch.float32 if value.is_floating_point() else None)
        named = name.endswith(_LEARNED) and "quad" not in name and not name.startswith(("lat_", "lon_"))
        if (named or isinstance(value, torch.nn.Parameter)) and value.is_floating_point() and name != "scale":
            tensor = torch.randn_like(tensor) / tensor.shape[1:].numel() ** 0.5
        vars(reference)[name] = tensor
    return reference


def random_inputs(reference: Any) -> list[torch.Tensor]:
    def field(channels: int, nlat: int, nlon: int) -> torch.Tensor:
        return torch.randn(1, channels, nlat, nlon, dtype=torch.float32)

    if hasattr(reference, "q_weights"):
        source = field(reference.in_channels, reference.nlat_in, reference.nlon_in)
        return [field(reference.in_channels, reference.nlat_out, reference.nlon_out), source, source]
    channels = reference.groupsize * reference.groups if hasattr(reference, "psi_vals") else 2
    return [field(channels, reference.nlat_in, reference.nlon_in)]


def output_with_weights_of(reference: Any, new: Layer, inputs: list[torch.Tensor]) -> torch.Tensor:
    weights = {name: getattr(reference, name) for name, _ in new.named_parameters()}
    if isinstance(scale := getattr(reference, "scale", None), torch.Tensor) and hasattr(new, "scale"):
        weights["scale"] = scale
    output: torch.Tensor = torch.func.functional_call(new.eval(), weights, tuple(inputs))
    return output


def agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    return found.shape == expected.shape and bool(
        (found - expected).abs().max() <= _TOLERANCE * expected.abs().max()
    )
