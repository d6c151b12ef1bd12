"""Random options and shapes against the dense oracle."""

import warnings

import dense
import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import discosphere as ds
from discosphere.distributed import DistributedDiscreteContinuousConvS2
from support import assert_close, randomized

GRIDS = st.sampled_from(["equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal"])
SHAPES = st.tuples(st.integers(3, 10), st.integers(1, 14))
# Irrational multiples of pi, so that no point lies on a disk's edge.
CUTOFFS = st.sampled_from([0.31, 0.67, 1.13, 2.2, 3.3])
BASES = st.one_of(
    st.tuples(st.sampled_from(["morlet", "harmonic"]), st.tuples(st.integers(1, 3), st.integers(1, 3))),
    st.tuples(st.just("piecewise linear"), st.tuples(st.integers(1, 4), st.integers(1, 4))),
    st.tuples(st.sampled_from(["zernike", "isotropic morlet"]), st.tuples(st.integers(1, 4))),
    st.tuples(st.just("fourier-bessel"), st.tuples(st.integers(1, 2), st.integers(0, 2))),
)
LAYOUTS = st.sampled_from(["contiguous", "channels last", "strided"])
# In float64: where a function is zero on a whole ring, its rounding error is divided by the guard of 1e-9.
# The 16-bit types round each result once.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-5, torch.bfloat16: 2**-8, torch.float16: 2**-11}
TYPES = st.sampled_from(list(TOLERANCES))


def grids(draw):
    return {
        "in_shape": draw(SHAPES),
        "out_shape": draw(SHAPES),
        "grid_in": draw(GRIDS),
        "grid_out": draw(GRIDS),
    }


def random_field(draw, *shape):
    layout = draw(LAYOUTS)
    x = torch.randn(*shape, 2, dtype=torch.float64)[..., 1]
    if layout != "strided":
        x = x.contiguous(
            memory_format=torch.channels_last if layout == "channels last" else torch.contiguous_format
        )
    return x.requires_grad_()


def distances(args):
    """[output ring, output longitude, input ring, input longitude]"""
    rings = [dense.rings(args[f"{side}_shape"][0], args[f"grid_{side}"])[0] for side in ("out", "in")]
    return dense.pair_coordinates(rings[0], args["out_shape"][1], rings[1], args["in_shape"][1])[0]


def samples_a_bearing_at_an_antipode(args):
    radius, place = 1.001 * args["theta_cutoff"], np.ones(1)
    functions = dense.basis(args["basis_type"], args["kernel_shape"], place, place, radius, "0.9.3")
    return np.pi - 1e-9 < distances(args).max() <= radius and not all(
        isotropic for *_, isotropic in functions
    )


def check(name, args, inputs, dtype=torch.float64, **own_options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings(
            "ignore", "(?!.*antipode).*(more than pi|every disk is empty|anisotropic hats)"
        )
        layer = randomized(getattr(ds, name)(**args, **own_options)).to(dtype)
    inputs = [field.to(dtype) for field in inputs]
    leaves = [*inputs, *layer.parameters()]
    found = layer(*inputs)
    parameters = {key: value.double() for key, value in layer.named_parameters()}
    expected = dense.evaluate(name, args, parameters, [field.double() for field in inputs])
    grad = torch.randn_like(found)

    def joined(output):
        grads = torch.autograd.grad(output, leaves, grad.to(output.dtype))
        return torch.cat([part.flatten().double() for part in (output, *grads)])

    assert (found.shape, found.dtype) == (expected.shape, dtype)
    assert_close(joined(found), joined(expected), TOLERANCES[dtype])


@settings(max_examples=settings().max_examples * 10 // 3)
@given(st.data())
def test_convolution(data):
    draw = data.draw
    groups, (basis_type, kernel_shape) = draw(st.integers(1, 3)), draw(BASES)
    args = grids(draw) | {
        "in_channels": groups * draw(st.integers(1, 9)),
        "out_channels": groups * draw(st.integers(1, 9)),
        "groups": groups,
        "basis_type": basis_type,
        "kernel_shape": kernel_shape,
        "basis_norm_mode": draw(st.sampled_from(["mean", "support", "geometric", "none"])),
        "zero_support": draw(st.sampled_from(["legacy", "include", "exclude"])),
        "theta_cutoff": draw(CUTOFFS),
        "bias": draw(st.booleans()),
    }
    name = draw(st.sampled_from(["DiscreteContinuousConvS2", "DiscreteContinuousConvTransposeS2"]))
    if samples_a_bearing_at_an_antipode(args):
        with pytest.warns(UserWarning, match="antipode"):
            getattr(ds, name)(**args)
        return
    x = random_field(draw, draw(st.integers(1, 3)), args["in_channels"], *args["in_shape"])
    check(name, args, [x], draw(TYPES), algorithm=draw(st.sampled_from(["auto", "direct", "spectral"])))


@pytest.mark.parametrize(
    "layer",
    [ds.DiscreteContinuousConvS2, ds.DiscreteContinuousConvTransposeS2, DistributedDiscreteContinuousConvS2],
)
def test_the_warning_of_an_antipode_names_the_cause_and_the_caller(layer):
    with pytest.warns(
        UserWarning, match=r"theta_cutoff is 3.3.*antipode.*zernike\(2\).*at most 3.138"
    ) as caught:
        layer(1, 1, (3, 1), (7, 2), (2,), "zernike", grid_out="lobatto", theta_cutoff=3.3)
    assert [warning.filename for warning in caught] == [__file__]


@given(st.data())
def test_attention(data):
    draw = data.draw
    heads, batch, channels = draw(st.integers(1, 3)), draw(st.integers(1, 2)), draw(st.integers(1, 9))
    args = grids(draw) | {
        "in_channels": channels,
        "num_heads": heads,
        "k_channels": heads * draw(st.integers(1, 9)),
        "out_channels": heads * draw(st.integers(1, 9)),
        "scale": draw(st.sampled_from([None, 0.2])),
        "use_qknorm": draw(st.booleans()),
        "bias": draw(st.booleans()),
    }
    name = draw(st.sampled_from(["NeighborhoodAttentionS2", "AttentionS2"]))
    if name != "AttentionS2":
        args["theta_cutoff"] = draw(CUTOFFS)
        assume(distances(args).min((2, 3)).max() < args["theta_cutoff"])
    shapes = [args["out_shape"], args["in_shape"], args["in_shape"]]
    check(name, args, [random_field(draw, batch, channels, *shape) for shape in shapes])


@given(st.data(), SHAPES, SHAPES, GRIDS, GRIDS)
def test_resampling(data, in_shape, out_shape, grid_in, grid_out):
    args = dict(zip(["nlat_in", "nlon_in", "nlat_out", "nlon_out"], in_shape + out_shape, strict=True))
    x = random_field(data.draw, 2, data.draw(st.integers(1, 19)), *in_shape)
    check("ResampleS2", args | {"grid_in": grid_in, "grid_out": grid_out}, [x], data.draw(TYPES))


@given(st.data(), st.integers(1, 3))
def test_unweighted_pooling_equals_pytorchs(data, axes):
    sizes, strides = (data.draw(st.tuples(*[st.integers(1, 4)] * axes)) for _ in range(2))
    x = torch.randn(2, 3, *(size + data.draw(st.integers(0, 6)) for size in sizes), dtype=torch.float64)
    layer = getattr(ds, f"AvgPool{axes}dS2")(sizes, strides, **({"grid": None} if axes > 1 else {}))
    assert_close(layer(x), getattr(torch.nn.functional, f"avg_pool{axes}d")(x, sizes, strides), 1e-12)
