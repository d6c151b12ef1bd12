"""A user's program for what release 0.2 adds. It leaves most options to their defaults."""

import torch

import discosphere as ds

GRID = ds.Grid.from_latlon(range(-90, 91, 30), range(-180, 180, 30))


def slopes(u, phi):
    return torch.stack([1 - u, u * phi.cos(), u * phi.sin()], dim=-1)


def waves(*shape):
    return (torch.arange(torch.Size(shape).numel(), dtype=torch.float64) ** 1.5).sin().view(shape).float()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nested, octahedral = ds.Grid.healpix(2, "nested"), ds.Grid.octahedral(2)
        reduced = ds.Grid.reduced_gaussian([5, 9, 12, 12, 9, 5])
        box = ds.Grid.from_latlon(range(60, -31, -15), range(-40, 81, 20))
        band = ds.Grid.from_latlon([30, 10, -10], range(0, 360, 45))
        n = torch.arange(40, dtype=torch.float64)
        spiral = ds.Grid.from_points((n + 0.5) * 0.078, n * 2.4 % 6.25, 0.2 + 0.005 * n)
        conv, sequence = ds.DiscreteContinuousConvS2, torch.nn.Sequential
        self.fill = ds.FillS2(GRID, 0.8)
        self.masked = torch.nn.ModuleList(
            [
                conv(GRID, nested, 4, 2, (3, 4)),
                conv(GRID, band, 4, 2, 2, "isotropic morlet", memory_format=torch.preserve_format),
                conv(GRID, spiral, 4, 2, None, ds.FilterBasis.custom(3, slopes), theta_cutoff=0.9),
                ds.NeighborhoodAttentionS2(GRID, GRID, 4),
                ds.AttentionS2(GRID, GRID, 4, 2),
                conv(GRID, GRID, 4, 6, (2, 2), "morlet", "mean", 2, False, 0.9),
                ds.NeighborhoodAttentionS2(GRID, GRID, 4, 2, 0.3, True, False, 0.9, 6, 2),
                ds.AttentionS2(GRID, GRID, 4, 2, 0.3, True, False, 6, 2),
                ds.ResampleS2(GRID, box),
                ds.ResampleS2(GRID, ds.Grid.healpix(1, "xy"), "conservative"),
                ds.AvgPool2dS2(2, grid=GRID),
            ]
        )
        self.filled = torch.nn.ModuleList(
            [
                sequence(ds.ResampleS2(GRID, nested), ds.AvgPool2dS2(2, grid=nested)),
                sequence(ds.ResampleS2(GRID, spiral), ds.NeighborhoodAttentionS2(spiral, spiral, 4, 2)),
                sequence(
                    ds.ResampleS2(GRID, reduced),
                    ds.DiscreteContinuousConvTransposeS2(reduced, octahedral, 4, 2, 2, "zernike"),
                ),
                sequence(ds.RealSHT(GRID), ds.InverseRealSHT(ds.Grid.healpix(2), 4)),
                ds.SpectralConvS2(GRID, reduced, 4, 2, bias=True),
                ds.SpectralConvS2(GRID, GRID, 4, 6, 2, True),
                sequence(ds.RealSHT(GRID, 3, 3, "schmidt", False), ds.InverseRealSHT(GRID, 3, 3, "four-pi")),
                ds.QuadratureS2(GRID),
                ds.QuadratureS2(GRID, True),
            ]
        )
        self.winds = sequence(ds.RealVectorSHT(GRID), ds.InverseRealVectorSHT(octahedral, 4))
        for parameter in self.parameters():
            values = waves(*parameter.shape) / 2 + 0.1
            parameter.data.copy_(values * (1 - 0.5j) if parameter.is_complex() else values)

    def forward(self, x, mask):
        filled = self.fill(x, mask)
        cartesian = ds.to_cartesian(filled[:, 0], filled[:, 1], GRID)
        return [
            *(layer(x, mask=mask) for layer in self.masked),
            *(layer(filled) for layer in self.filled),
            self.winds(filled[:, :2]),
            *cartesian,
            *ds.from_cartesian(*cartesian[::-1], GRID),
        ]


def example(batch):
    mask = waves(*GRID.shape) > -0.6
    return waves(batch, 4, *GRID.shape).masked_fill(~mask, torch.nan), mask


def other_results(folder):
    """What the rest of the interface gives, as tensors. `folder` is for scratch files."""
    model, (x, mask) = Model(), example(1)
    torch.save(ds.LayerRecord(model).state_dict(), folder / "record.pt")
    ds.LayerRecord(Model()).load_state_dict(torch.load(folder / "record.pt"))
    ds.clear_cache()
    ds.patch()
    try:
        import torch_harmonics

        patched = torch_harmonics.ResampleS2(7, 12, 4, 6)(x.nan_to_num())
    finally:
        ds.unpatch()
    healpix, transform = ds.Grid.healpix(2), ds.RealSHT(7, 12)
    conv = model.masked[0]
    return [
        patched,
        torch.tensor([*patched.stride(), *conv(x, mask).stride(), *model.masked[1](x, mask).stride()]),
        torch.tensor(
            [healpix.npoints, healpix.node_spacing, conv.theta_cutoff, transform.lmax, transform.mmax]
        ),
        healpix.coords,
        GRID.areas,
        torch.stack(ds.quadrature.legendre_gauss_weights(5)),
        torch.func.jvp(lambda field: conv(field, mask), (x,), (waves(*x.shape).flip(1),))[1],
    ]
