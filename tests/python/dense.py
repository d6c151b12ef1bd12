"""docs/mathematics.md as slow, dense float64 code that shares nothing with the library. Small grids only."""

import math

import numpy as np
import torch
from numpy.polynomial import legendre
from scipy import special

RELEASES = ["0.7.4", "0.8.0", "0.9.0", "0.9.1", "0.9.2", "0.9.3"]


def since(release, first):
    return RELEASES.index(release) >= RELEASES.index(first)


def rings(n, grid):
    """Colatitudes, north first, and quadrature weights."""
    if grid == "legendre-gauss":
        z, w = legendre.leggauss(n)
    elif grid == "lobatto":
        p = legendre.Legendre.basis(n - 1)
        z = np.concatenate([[-1.0], np.sort(p.deriv().roots().real), [1.0]])
        w = 2 / (n * (n - 1) * p(z) ** 2)
    elif grid == "equiangular":  # the weights that integrate P_0 .. P_{n-1} exactly
        z = np.cos(np.linspace(np.pi, 0, n))
        w = np.linalg.solve(legendre.legvander(z, n - 1).T, np.eye(n)[0] * 2)
    else:
        closed = {"equiangular-trapezoidal": True, "equidistant": False}[grid]
        z, step = np.linspace(-1, 1, n, endpoint=closed, retstep=True)
        w = np.full(n, step)
        w[[0, -1]] /= 2
    return np.arccos(z)[::-1], w[::-1]


def disk_coordinates(centre, source, dlon):
    x = np.cos(centre) * np.cos(dlon) * np.sin(source) - np.sin(centre) * np.cos(source)
    y = np.sin(dlon) * np.sin(source) + 0 * x
    z = np.sin(centre) * np.cos(dlon) * np.sin(source) + np.cos(centre) * np.cos(source)
    r, turn = np.arctan2(np.hypot(x, y), z), np.round(dlon / (2 * np.pi), 12)
    north = np.pi * ((centre < 1e-9) & (turn > 0.25) & (turn <= 0.75))
    south = (np.pi - dlon) / 2 * ((centre > np.pi - 1e-9) & (turn > 0))
    return np.where(r < 1e-9, 0, r), np.where(r < 1e-9, north + south, np.arctan2(y, x)) % (2 * np.pi)


def pair_coordinates(centres, nlon_c, sources, nlon_s):
    """(r, phi), each indexed [centre ring, centre longitude, source ring, source longitude]."""
    steps = (np.arange(nlon_s)[None, :] * nlon_c - np.arange(nlon_c)[:, None] * nlon_s) % (nlon_s * nlon_c)
    dlon = 2 * np.pi * steps / (nlon_s * nlon_c)
    return disk_coordinates(
        centres[:, None, None, None], sources[None, None, :, None], dlon[None, :, None, :]
    )


def hats(r, phi, radius, release, nr, nphi=1):
    """(values, own support, isotropic) for each piecewise linear function."""
    dr, dphi, tie = 2 * radius / (nr + 1), 2 * np.pi / nphi, 1e-12
    knot_type = np.float64 if since(release, "0.9.1") else np.float32

    def radial(r, n):
        return 1 - abs(r - float(knot_type(n) * knot_type(dr))) / dr

    def heading(m):
        return float(knot_type(m) * knot_type(dphi) - knot_type(np.pi))

    def angular(phi, m):
        return 1 - abs((phi - heading(m) + np.pi) % (2 * np.pi) - np.pi) / dphi

    def lobe(a, b):
        return (np.maximum(a, 0) * np.maximum(b, 0), (a >= -tie) & (b >= -tie))

    out = [(*lobe(radial(r, 0), 1), True)] if nr % 2 else []
    for ring in range(nr // 2):
        n = ring + (1 if nr % 2 else 0.5)
        for m in range(nphi):
            value, support = lobe(radial(r, n), angular(phi, m) if nphi > 1 else 1)
            if nr % 2 == 0 and nphi > 1:  # the innermost hats reach through the centre
                far_value, far_support = lobe(radial(-r, n), angular(phi + np.pi, m))
                value, support = value + far_value, support | far_support
            out.append((value, support, nphi == 1))
    return out


def waves(u, phi, shape, release):
    gaussian = release == "0.7.4"
    window = np.exp(-8 * u**2) * 8 / np.pi if gaussian else np.cos(np.pi * u / 2) ** 2

    def wave(n, t):
        return (np.sin if n % 2 else np.cos)(math.ceil(n / 2) * np.pi * (4 if gaussian else 1) * t)

    return [
        window * wave(n, u * np.sin(phi)) * wave(m, u * np.cos(phi))
        for m in range(shape[0])
        for n in range(shape[1])
    ]


def basis(kind, shape, r, phi, radius, release):
    shape, u = [shape] if isinstance(shape, int) else list(shape), r / radius
    if kind == "piecewise linear":
        return hats(r, phi, radius, release, *shape)
    square, out = (shape * 2)[:2], []
    if kind in ("morlet", "harmonic"):
        mu, mphi = np.meshgrid((np.arange(50) + 0.5) / 50, np.arange(200) * np.pi / 100)
        norms = [np.sqrt((f**2 * mu).sum() / 50 * np.pi / 100) for f in waves(mu, mphi, square, release)]
        out = [
            (f / (norms[k] if kind == "harmonic" else 1), k == 0)
            for k, f in enumerate(waves(u, phi, square, release))
        ]
    elif kind == "isotropic morlet":
        for n in range(shape[0]):
            wave = (np.sin if n % 2 else np.cos)(math.ceil(n / 2) * np.pi * u)
            out.append((np.cos(np.pi * u / 2) ** 2 * wave, True))
    elif kind == "zernike":
        for n in range(shape[0]):
            for m in range(-n, n + 1, 2):
                half = (n - abs(m)) // 2
                f = (-1) ** half * u ** abs(m) * special.eval_jacobi(half, abs(m), 0, 1 - 2 * u**2)
                f = f * (np.sin if m < 0 else np.cos)(m * phi)
                norm = np.sqrt(np.pi * (2 if m == 0 else 1) / (2 * n + 2))
                out.append((f / (norm if since(release, "0.9.1") else 1), m == 0))
    elif kind == "fourier-bessel":
        top = special.jn_zeros(0, square[0])[-1]
        modes = sorted(
            (a, m) for m in range(square[1] + 1) for a in special.jn_zeros(m, square[0]) if a <= top
        )
        for a, m in modes:
            f = special.jv(m, a * u) / (abs(special.jv(m + 1, a)) * np.sqrt(np.pi if m == 0 else np.pi / 2))
            out += [(f * trig(m * phi), m == 0) for trig in ((np.cos, np.sin) if m else (np.cos,))]
    assert out, f"the oracle has no basis {kind}"
    return [(f, np.ones_like(u, bool), isotropic) for f, isotropic in out]


def default_cutoff(nlat, grid, release):
    return np.diff(rings(nlat, grid)[0]).max() if since(release, "0.9.3") else np.pi / (nlat - 1)


def disco_matrix(args, transposed, release):
    """Psi[k, out ring, out longitude, in ring, in longitude]."""
    (hi, wi), (ho, wo) = args["in_shape"], args["out_shape"]
    grid_in, grid_out = args.get("grid_in", "equiangular"), args.get("grid_out", "equiangular")
    (theta_in, weight_in), (theta_out, _) = rings(hi, grid_in), rings(ho, grid_out)
    cutoff = args.get("theta_cutoff") or default_cutoff(
        *((hi, grid_in) if transposed else (ho, grid_out)), release
    )
    if transposed:  # filters sit on the input points
        r, phi = (a.transpose(2, 3, 0, 1) for a in pair_coordinates(theta_in, wi, theta_out, wo))
    else:
        r, phi = pair_coordinates(theta_out, wo, theta_in, wi)
    radius = 1.001 * cutoff
    q = (weight_in / (2 * wi))[None, None, :, None]

    def ring_mean(a):
        return a.sum((2, 3), keepdims=True).mean(1, keepdims=True)

    mode = args.get("basis_norm_mode") or ("nodal" if since(release, "0.9.1") else "mean")

    def guard(s):
        return np.maximum(s, 1e-9) if since(release, "0.9.1") else s + 1e-9

    psi, zeros = [], args.get("zero_support")
    for f, own, isotropic in basis(
        args.get("basis_type", "piecewise linear"), args["kernel_shape"], r, phi, radius, release
    ):
        own = (own | (zeros == "include")) & (r <= radius)
        f, area = np.where(own, f, 0), ring_mean(own * q)
        if mode == "modal" and not isotropic:
            f = f - own * ring_mean(f * q) / np.maximum(area, 1e-9)
        norm = ring_mean(abs(f) * q)
        if mode == "none":
            psi.append(f if release in ("0.8.0", "0.9.0") else f * q)
        elif mode == "geometric":
            psi.append(f * q / ((1 - np.cos(cutoff)) / 4))
        else:
            counted = max(np.count_nonzero(area), 1) if zeros == "exclude" else ho
            psi.append(f * q / guard({"mean": norm.sum() / counted, "support": area}.get(mode, norm)))
    return torch.from_numpy(np.stack(psi))


def disco(args, params, x, transposed, release):
    psi, groups = disco_matrix(args, transposed, release), args.get("groups", 1)
    z = torch.einsum("kjqip,bcip->bckjq", psi, x).unflatten(1, (groups, -1))
    y = torch.einsum("gock,bgckjq->bgojq", params["weight"].unflatten(0, (groups, -1)), z).flatten(1, 2)
    return y + params["bias"][:, None, None] if "bias" in params else y


def attention(args, params, query, key, value, local, release):
    (hi, wi), (ho, wo), heads = args["in_shape"], args["out_shape"], args.get("num_heads", 1)
    grid_in, grid_out = args.get("grid_in", "equiangular"), args.get("grid_out", "equiangular")
    (theta_in, weight_in), (theta_out, _) = rings(hi, grid_in), rings(ho, grid_out)
    old = local and not since(release, "0.9.1")
    width = params["q_weights"].shape[0]
    scale = args.get("scale") or (width if old else width // heads) ** -0.5

    def project(name, t):
        t = torch.einsum("oc,bcn->bno", params[f"{name}_weights"][:, :, 0, 0], t.flatten(2)) + params.get(
            f"{name}_bias", 0
        )
        t = t.unflatten(2, (heads, -1)).transpose(1, 2)
        if f"{name}_norm_weights" in params:
            t = torch.nn.functional.rms_norm(t, t.shape[-1:], 1 + params[f"{name}_norm_weights"], eps=2**-23)
        return t

    q = project("q", query * scale) if old else project("q", query) * scale
    measure = np.broadcast_to(weight_in[None, None, :, None], (ho, wo, hi, wi))
    if local:
        cutoff = args.get("theta_cutoff") or default_cutoff(
            *((hi, grid_in) if wo > wi else (ho, grid_out)), release
        )
        measure = measure * (pair_coordinates(theta_out, wo, theta_in, wi)[0] <= 1.001 * cutoff)
    scores = q @ project("k", key).mT + torch.from_numpy(measure.copy()).reshape(ho * wo, -1).log()
    mixed = (scores.softmax(-1) @ project("v", value)).transpose(1, 2).flatten(2)
    y = mixed @ params["proj_weights"][:, :, 0, 0].T + params.get("proj_bias", 0)
    return y.mT.unflatten(2, (ho, wo))


def resample(args, x):
    theta_in = rings(args["nlat_in"], args.get("grid_in", "equiangular"))[0]
    theta_out = rings(args["nlat_out"], args.get("grid_out", "equiangular"))[0]

    def pole(ring):
        return ring.mean(-1, keepdim=True).expand_as(ring)

    if theta_out[0] < theta_in[0] - 1e-12:
        x, theta_in = torch.cat([pole(x[..., :1, :]), x], -2), np.append(0, theta_in)
    if theta_out[-1] > theta_in[-1] + 1e-12:
        x, theta_in = torch.cat([x, pole(x[..., -1:, :])], -2), np.append(theta_in, np.pi)

    def matrix(to, nodes, **k):
        return torch.from_numpy(np.stack([np.interp(to, nodes, e, **k) for e in np.eye(len(nodes))], 1))

    def turn(n):
        return np.arange(n) / n

    return matrix(theta_out, theta_in) @ x @ matrix(turn(args["nlon_out"]), turn(args["nlon_in"]), period=1).T


def evaluate(layer, args, params, inputs, release="0.9.3"):
    """The output of the layer class named `layer`, for float64 parameters and NCHW inputs."""
    if layer == "ResampleS2":
        return resample(args, *inputs)
    if "Attention" in layer:
        return attention(args, params, *(inputs * 3)[:3], layer.startswith("Neighborhood"), release)
    return disco(args, params, *inputs, "Transpose" in layer, release)
