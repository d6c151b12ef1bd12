"""Whole networks before and after `convert`: do they agree, and how long is a step?

Run with THP_MEM_ALLOC_ENABLE=1.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

import fourcastnet
import torch
import torch_harmonics
from remote import Figures, print_table, take_turns
from torch_harmonics.examples import models

import discosphere as ds

TOLERANCE = 1e-5
FORMATS = {"preserve_format": torch.preserve_format, "channels_last": torch.channels_last}
# Each with its input's shape. All but the first are torch-harmonics' examples.
NETWORKS: dict[str, tuple[Callable[..., torch.nn.Module], tuple[int, int, int, int]]] = {
    "FourCastNet 3's shape": (
        partial(fourcastnet.FourCastNet, torch_harmonics),
        (1, fourcastnet.INPUTS, 121, 240),
    ),
    "U-Net": (
        partial(
            models.SphericalUNet,
            embed_dims=[16, 32, 64],
            depths=[2, 2, 2],
            # One ReLU input that rounding moves across zero changes the gradients by more than the tolerance.
            activation_function="gelu",
            drop_conv_rate=0,
            drop_dense_rate=0,
            drop_path_rate=0,
        ),
        (2, 3, 128, 256),
    ),
    "transformer": (
        partial(
            models.SphericalTransformer,
            embed_dim=64,
            scale_factor=2,
            num_layers=4,
            attention_mode="neighborhood",
        ),
        (2, 3, 128, 256),
    ),
    "local neural operator": (
        partial(models.LocalSphericalNeuralOperator, embed_dim=64, scale_factor=2, num_layers=4),
        (2, 3, 128, 256),
    ),
    "SFNO": (
        partial(models.SphericalFourierNeuralOperator, embed_dim=64, scale_factor=2, num_layers=4),
        (2, 3, 128, 256),
    ),
}


def results(model: torch.nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
    model.zero_grad()
    output = model(x)
    output.square().mean().backward()
    grads = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
    return [
        output.detach(),
        torch.cat([torch.view_as_real(g).flatten() if g.is_complex() else g for g in grads]),
    ]


def timed_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor) -> Figures:
    start = time.perf_counter()
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    return {"step": time.perf_counter() - start}


def compare(name: str) -> tuple[list[str], bool]:
    """A row of the table, and whether the results agree."""
    make, shape = NETWORKS[name]
    torch.manual_seed(0)
    sides = {"before": make(img_size=shape[2:])}
    for side, memory_format in FORMATS.items():
        sides[side] = ds.convert(make(img_size=shape[2:]), memory_format=memory_format)
        sides[side].load_state_dict(sides["before"].state_dict())
    x = torch.randn(shape)
    expected = results(sides["before"], x)
    errors = torch.tensor(
        [
            [
                (a - b).double().norm() / b.double().norm()
                for a, b in zip(results(sides[side], x), expected, strict=True)
            ]
            for side in FORMATS
        ]
    ).amax(0)
    steps = {
        side: partial(timed_step, model, torch.optim.Adam(model.parameters()), x)
        for side, model in sides.items()
    }
    old, *new = (figures["step"] for figures in take_turns(steps, 5, seconds=10).values())
    row = [name, *(f"{error:.0e}" for error in errors), f"{1e3 * old:.0f}"]
    for time_taken in new:
        row += [f"{1e3 * time_taken:.0f}", f"{old / time_taken:.2f}"]
    return row, bool((errors <= TOLERANCE).all())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    rows, agreements = zip(*map(compare, parser.parse_args().networks), strict=True)
    times = (title for side in FORMATS for title in (f"{side}, ms", "×"))
    print_table(["network", "output error", "gradient error", "before, ms", *times], rows)
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
