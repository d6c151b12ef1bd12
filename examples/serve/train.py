"""Trains a small network in Python, for serve.cpp: python train.py MODEL.safetensors"""

import sys

import torch

import discosphere as ds

SHAPE = (32, 64)


class Smoother(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = ds.DiscreteContinuousConvS2(1, 8, SHAPE, SHAPE, (3, 3), "morlet", theta_cutoff=0.3)
        self.attention = ds.NeighborhoodAttentionS2(8, SHAPE, SHAPE, num_heads=2)
        self.decoder = ds.DiscreteContinuousConvS2(8, 1, SHAPE, SHAPE, (3, 3), "morlet", theta_cutoff=0.3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.encoder(x).tanh()
        result: torch.Tensor = self.decoder(features + self.attention(features))
        return result


torch.manual_seed(0)
model = Smoother()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
colatitudes = ds.Grid("equiangular", *SHAPE).colatitudes.float()[:, None]
longitudes = ds.quadrature.precompute_longitudes(SHAPE[1]).float()
for _ in range(100):
    clean = colatitudes.sin() ** 3 * (3 * longitudes + 7 * torch.rand(4, 1, 1, 1)).cos()
    loss = (model(clean + 0.3 * torch.randn_like(clean)) - clean).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

ds.save(model, sys.argv[1] if len(sys.argv) > 1 else "model.safetensors")
ramp = torch.linspace(-1, 1, SHAPE[0] * SHAPE[1]).view(1, 1, *SHAPE)
print(f"the output for a ramp has the norm {model(ramp).norm().item():.5f}")
