"""Constructor calls that torch-harmonics takes too."""

import torch

FINE, COARSE = (12, 24), (6, 12)
# Their hats' edges fall on points of this grid, and rounding decides which of those count.
ROUNDING_DEPENDENT = {"kernel_shape": (3, 4), "basis_norm_mode": "support", "theta_cutoff": 0.7}
CALLS = [
    (
        "DiscreteContinuousConvS2",
        (4, 6, FINE, COARSE, (3, 3), "morlet", "mean", 2, "equiangular", "legendre-gauss"),
        {},
    ),
    ("DiscreteContinuousConvS2", (4, 2, FINE, FINE, 3, "zernike"), {"bias": False, "grid_in": "lobatto"}),
    (
        "DiscreteContinuousConvTransposeS2",
        (4, 3, FINE, (23, 48), (2, 2), "harmonic", "geometric"),
        {"theta_cutoff": 0.5},
    ),
    (
        "NeighborhoodAttentionS2",
        (4, FINE, FINE, "lobatto", "lobatto", 2),
        {"use_qknorm": True, "theta_cutoff": 0.5},
    ),
    (
        "NeighborhoodAttentionS2",
        (4, FINE, FINE),
        {"scale": torch.nn.Parameter(torch.tensor(0.4)), "bias": False},
    ),
    ("AttentionS2", (4, 2, FINE, FINE, "legendre-gauss", "legendre-gauss"), {"k_channels": 8}),
    ("ResampleS2", (*FINE, 7, 10, "legendre-gauss"), {"mode": "bilinear-spherical"}),
]


def field():
    return torch.randn(2, 4, *FINE, requires_grad=True)
