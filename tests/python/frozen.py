"""The network whose weights and activations lie in tests/frozen."""

import json

import torch

import discosphere as ds
from support import ROOT, bumps

FOLDER = ROOT / "tests" / "frozen"


def layer_list():
    return json.loads((FOLDER / "network.json").read_text())


def network(layers=None, algorithm="auto"):
    model = torch.nn.Sequential()
    for entry in layers or layer_list():
        args = entry["args"] | ({"algorithm": algorithm} if "Conv" in entry["layer"] else {})
        if "custom" in entry:
            args |= {"kernel_shape": None, "basis_type": ds.FilterBasis.custom(3, bumps)}
        model.append(getattr(ds, entry["layer"])(**args))
    return model


def activations(model, x):
    """Each layer's output. A layer that keeps the shape adds its result to its input."""
    for layer in model:
        y = layer(x.unsqueeze(1)).squeeze(1) if isinstance(layer, ds.AvgPool3dS2) else layer(x)
        yield y
        x = x + y if y.shape == x.shape else y
