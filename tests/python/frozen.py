"""The models whose weights and activations lie in tests/frozen."""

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


def layers_on_new_grids():
    """tests/layers/checkpoint_test.cpp builds the same."""
    south_first = ds.Grid.from_latlon(range(-90, 91, 30), range(-180, 180, 30))
    band = ds.Grid.from_latlon([30, 10, -10], range(0, 360, 45))
    box = ds.Grid.from_latlon(range(60, -31, -15), range(-40, 81, 20))
    ring, nested, xy = ds.Grid.healpix(3), ds.Grid.healpix(4, "nested"), ds.Grid.healpix(3, "xy")
    octahedral, reduced = ds.Grid.octahedral(3), ds.Grid.reduced_gaussian([5, 9, 12, 12, 9, 5])
    n = torch.arange(40, dtype=torch.float64)
    spiral = ds.Grid.from_points((n + 0.5) * 0.078, n * 2.4 % 6.25, 0.2 + 0.005 * n)
    conv, custom = ds.DiscreteContinuousConvS2, ds.FilterBasis.custom(3, bumps)
    return torch.nn.ModuleList(
        [
            conv(south_first, nested, 2, 2, (2, 2), "morlet", theta_cutoff=0.7),
            conv(band, south_first, 2, 2, (2, 2), "morlet", theta_cutoff=0.9),
            conv(xy, reduced, 2, 2, (3, 4)),
            conv(box, spiral, 2, 2, None, custom, theta_cutoff=0.6),
            ds.DiscreteContinuousConvTransposeS2(
                ring, octahedral, 2, 2, 3, "zernike", "modal", theta_cutoff=0.8
            ),
            ds.NeighborhoodAttentionS2(spiral, spiral, 2, theta_cutoff=0.9),
            ds.NeighborhoodAttentionS2(octahedral, octahedral, 2),
            ds.AttentionS2(reduced, reduced, 2, 1),
            ds.ResampleS2(octahedral, spiral),
            ds.AvgPool2dS2(2, grid=nested),
        ]
    )


def layers_for_real_fields():
    regular, nested = ds.Grid("equiangular", 9, 12), ds.Grid.healpix(2, "nested")
    return torch.nn.ModuleList(
        [
            ds.FillS2(regular, 0.6),
            ds.FillS2(nested, 0.7),
            ds.ResampleS2(regular, ds.Grid("legendre-gauss", 4, 5), "conservative"),
            ds.ResampleS2(nested, ds.Grid.octahedral(2), "conservative"),
        ]
    )


def harmonic_layers():
    south_first = ds.Grid.from_latlon(range(-90, 91, 30), range(-180, 180, 30))
    return torch.nn.ModuleList(
        [
            ds.RealSHT(7, 12, convention="torch-harmonics-0.8.0"),
            ds.InverseRealSHT(ds.Grid.healpix(2, "nested"), 6, norm="four-pi"),
            ds.RealVectorSHT(south_first, norm="schmidt", csphase=False),
            ds.InverseRealVectorSHT(ds.Grid.octahedral(3)),
            ds.SpectralConvS2((7, 12), (5, 8), 2, 4, 2, grid_out="lobatto", bias=True),
            ds.QuadratureS2(ds.Grid.octahedral(2), normalize=True),
        ]
    )
