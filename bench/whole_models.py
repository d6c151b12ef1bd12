"""torch-harmonics' example networks before and after `convert`: do they agree, and how long is a step?

Run with THP_MEM_ALLOC_ENABLE=1.
"""

import sys
import time
from functools import partial

import torch
from remote import Figures, print_table, take_turns
from torch_harmonics.examples import models

import discosphere as ds

SHAPE, BATCH, TOLERANCE = (128, 256), 2, 1e-3
NETWORKS = {
    "U-Net": partial(
        models.SphericalUNet,
        embed_dims=[16, 32, 64],
        depths=[2, 2, 2],
        drop_conv_rate=0,
        drop_dense_rate=0,
        drop_path_rate=0,
    ),
    "transformer": partial(
        models.SphericalTransformer, embed_dim=64, scale_factor=2, num_layers=4, attention_mode="neighborhood"
    ),
    "local neural operator": partial(
        models.LocalSphericalNeuralOperator, embed_dim=64, scale_factor=2, num_layers=4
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


def main() -> int:
    rows, agree = [], True
    for name, make in NETWORKS.items():
        torch.manual_seed(0)
        before, twin = make(img_size=SHAPE), make(img_size=SHAPE)
        twin.load_state_dict(before.state_dict())
        after = ds.convert(twin)
        x = torch.randn(BATCH, 3, *SHAPE)
        pairs = zip(results(after, x), results(before, x), strict=True)
        errors = [float((a - b).double().norm() / b.double().norm()) for a, b in pairs]
        agree = agree and all(error <= TOLERANCE for error in errors)
        sides = {"before": before, "after": after}
        steps = {
            side: partial(timed_step, model, torch.optim.Adam(model.parameters()), x)
            for side, model in sides.items()
        }
        old, new = (figures["step"] for figures in take_turns(steps, 3, seconds=10).values())
        rows.append(
            [
                name,
                *(f"{error:.0e}" for error in errors),
                f"{1e3 * old:.0f}",
                f"{1e3 * new:.0f}",
                f"{old / new:.1f}",
            ]
        )
    print_table(["network", "output error", "gradient error", "before, ms", "after, ms", "×"], rows)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
