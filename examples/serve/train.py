"""Trains a small network that takes the noise out of a wind field, and writes it for both C++ programs."""

import argparse
from pathlib import Path

import torch

import discosphere as ds

CHANNELS, SHAPE = 2, (32, 64)


def slopes(u: torch.Tensor, phi: torch.Tensor) -> torch.Tensor:
    return torch.stack([1 - u, u * phi.cos(), u * phi.sin()], dim=-1)


class Smoother(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = ds.DiscreteContinuousConvS2(
            CHANNELS, 8, SHAPE, SHAPE, (3, 3), "morlet", theta_cutoff=0.3, memory_format=torch.preserve_format
        )
        self.pool = ds.AvgPool2dS2(4)
        coarse = self.pool.pooled_grid(ds.Grid("equiangular", *SHAPE))
        self.near = ds.NeighborhoodAttentionS2(8, coarse.shape, coarse.shape, coarse, coarse, num_heads=2)
        self.far = ds.AttentionS2(8, 2, coarse.shape, coarse.shape, coarse, coarse)
        self.refine = ds.ResampleS2(*coarse.shape, *SHAPE, grid_in=coarse)
        self.decoder = ds.DiscreteContinuousConvTransposeS2(
            8, CHANNELS, SHAPE, SHAPE, basis_type=ds.FilterBasis.custom(3, slopes), theta_cutoff=0.3
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.encoder(x).tanh()
        pooled = self.pool(features)
        result: torch.Tensor = self.decoder(features + self.refine(self.near(pooled) + self.far(pooled)))
        return result


def waves(batch: int) -> tuple[torch.Tensor, torch.Tensor]:
    """With noise, and without."""
    colatitudes = ds.Grid("equiangular", *SHAPE).colatitudes.float()[:, None]
    longitudes = ds.quadrature.precompute_longitudes(SHAPE[1]).float()
    clean = colatitudes.sin() ** 3 * (3 * longitudes + 7 * torch.rand(batch, CHANNELS, 1, 1)).cos()
    return clean + 0.3 * torch.randn_like(clean), clean


def train(model: torch.nn.Module) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        noisy, clean = waves(4)
        loss = (model(noisy) - clean).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"mean square error {loss.item():.4f}, from 0.09")


def export(model: torch.nn.Module, example: torch.Tensor, path: str) -> None:
    # Compiled code trusts its input. serve.cpp passes it only this type, layout and shape.
    example = example.float().contiguous()
    metadata = {"sample_shape": str(list(example.shape[1:]))}
    program = torch.export.export(model.eval(), (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch._inductor.aoti_compile_and_package(
        program, package_path=path, inductor_configs={"aot_inductor.metadata": metadata}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "weights", nargs="?", type=Path, default="model.safetensors", help="the other files go beside it"
    )
    weights = parser.parse_args().weights
    package, example_file = weights.with_suffix(".pt2"), weights.with_name("input.pt")

    torch.manual_seed(0)
    model = Smoother()
    train(model)
    example, _ = waves(2)  # a batch of 1 would be fixed by the export
    ds.save(model, weights)
    torch.save(example, example_file)
    export(model, example, str(package))
    print(f"wrote {package} for serve, {weights} for serve_modules, and {example_file} to try them on")


if __name__ == "__main__":
    main()
