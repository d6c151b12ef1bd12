"""Draws layer × grids × mask × type × layout × algorithm × transform, and checks it against its reference.

`python together.py FIRST COUNT` checks the draws with those seeds, and prints the ones that fail.
"""

import copy
import ctypes
import io
import os
import pickle
import random
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from drawn_calls import CALLS, backward, inference
from drawn_layers import KINDS
from torch.utils._pytree import tree_leaves

import discosphere as ds
from support import as_real, in_float64

# Of a step that rounds its result.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-5, torch.bfloat16: 2**-7, torch.float16: 2**-10}
MEMORY_FORMATS = [torch.channels_last, torch.contiguous_format, torch.preserve_format]
LAYOUTS = ["contiguous", "channels last", "strided"]
# Where the layer comes from, in percent of the draws. The last two take a hundred times as long.
ORIGINS = {"built": 84, "copied": 4, "pickled": 5, "reloaded": 5, "exported": 1, "compiled": 1}
# Where the simulator stands in for the CPU's kernels, this is the library that holds it.
SIMULATOR = ctypes.CDLL(path) if (path := os.environ.get("DISCOSPHERE_TEST_SIMULATOR")) else None


def laid_out(x, layout):
    if layout == "channels last":
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "strided":
        return torch.stack([torch.full_like(x, torch.nan), x], -1)[..., 1]
    return x.contiguous()


def draw_mask(rng, case, batch):
    if case.mask == "none" or (case.mask != "needed" and rng.random() < 0.5):
        return None
    channels, *grid_shape = case.inputs[-1]
    leading = rng.choice(
        [(), (1, 1), (batch, 1)] + [(batch, channels), (channels,)] * (case.mask != "per sample")
    )
    return torch.rand(*leading, *grid_shape) < rng.choice([0.7, 0.7, 0.7, 0.1, 0, 1])


def draw_inputs(rng, case, batch, mask, dtype):
    """With a mean at times, and with a bad value wherever the mask hides one."""
    mean, hidden_value = rng.choice([0, 0, 1]), rng.choice([torch.nan, torch.inf, 9.97e36])
    kind = torch.complex128 if case.complex_input else torch.float64
    inputs = [torch.randn(batch, *shape, dtype=kind) + mean for shape in case.inputs]
    if mask is not None:
        inputs[-2:] = [x.masked_fill(~mask, hidden_value) for x in inputs[-2:]]
    return [x.to(dtype.to_complex() if case.complex_input else dtype) for x in inputs]


def widened(tensor):
    return tensor.detach().cpu().to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)


def as_keyword(mask):
    return {} if mask is None else {"mask": mask}


def obtained(origin, layer, inputs, mask):
    if origin == "copied":
        return copy.deepcopy(layer)
    if origin == "pickled":
        return pickle.loads(pickle.dumps(layer))
    if origin == "reloaded":
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
            ds.save(layer, file.name)
            for parameter in layer.parameters():
                parameter.detach().fill_(torch.nan)
            ds.load(layer, file.name)
    if origin == "exported":
        file = io.BytesIO()
        torch.export.save(torch.export.export(layer, tuple(inputs), as_keyword(mask)), file)
        return torch.export.load(file).module()
    return layer


def noise_source(seed, dtype, layout):
    """Numbers that `dtype` holds exactly, so that both sides get the same."""
    generator = torch.Generator().manual_seed(seed)

    def noise(like):
        values = torch.randn(*like.shape, 2, generator=generator).to(dtype).double()
        values = torch.view_as_complex(values) if like.is_complex() else values[..., 0]
        return laid_out(values.to(like.device, like.dtype), layout if like.dim() > 2 else "contiguous")

    return noise


def errors(found, expected, noise):
    """One for each tensor, or NaN. One that is small by cancellation is held to the size of the others."""
    assert [t.shape for t in found] == [t.shape for t in expected]
    found, expected = ([as_real(widened(t)) for t in tensors] for tensors in (found, expected))
    typical = torch.cat([t.flatten() for t in expected]).square().mean().sqrt().clamp(min=0.1)
    return torch.stack(
        [
            ((ours - theirs).square().mean().sqrt() - noise * typical.clamp(min=1))
            / (theirs.square().mean().sqrt() + typical)
            for ours, theirs in zip(found, expected, strict=True)
        ]
    )


@dataclass
class Usage:
    """How a layer is called."""

    origin: str
    call: Callable
    dtype: torch.dtype
    autocast: bool
    layout: str
    gradient_layout: str
    deterministic: bool  # PyTorch's switch, which also fills new tensors with NaN
    gpu_kernels: str
    gpu_sums: str

    @property
    def coarsest(self):
        return torch.bfloat16 if self.autocast else self.dtype


def draw_usage(rng, case):
    (origin,) = rng.choices(list(ORIGINS), ORIGINS.values())
    call = {"exported": inference, "compiled": backward}.get(origin) or rng.choice(CALLS)
    dtype = rng.choice(
        [torch.float32, torch.float64]
        + [torch.float32, torch.bfloat16, torch.float16] * (not case.complex_input)
    )
    if origin == "reloaded" and dtype == torch.float64 and isinstance(case.layer, ds.SpectralConvS2):
        origin = "pickled"  # safetensors has no complex128
    return Usage(
        origin,
        call,
        dtype,
        autocast=dtype == torch.float32
        and origin != "exported"
        and rng.random() < 0.15,  # export fixes types
        layout=rng.choice(LAYOUTS),
        gradient_layout=rng.choice(LAYOUTS),
        deterministic=rng.random() < 0.3,
        gpu_kernels=rng.choice(["default", "fused", "folded", "planned"]),
        gpu_sums=rng.choice(["vector", "scalar", "planned"]),
    )


def with_random_parameters(layer, dtype):
    """Weights keep the size that they start with. Biases and gains start at zero, and would go unchecked."""
    with torch.no_grad():
        for parameter in layer.parameters():
            if not parameter.any():
                as_real(parameter).uniform_(-1, 1)
    return in_float64(layer) if dtype == torch.float64 else layer.to(dtype)


def reference_results(case, usage, mask, inputs, seed, cast=widened):
    channels, *grid_shape = case.inputs[-1]

    def reference(parameters, mask, *fields):
        if mask is not None:
            mask = mask.expand(
                len(fields[-1]), 1 if case.mask == "per sample" else channels, *grid_shape
            ).flatten(2)
        y = case.reference(parameters, mask, *(x.flatten(2) for x in fields))
        return y.reshape(len(y), *case.output)

    parameters = {name: cast(p) for name, p in case.layer.named_parameters()}
    noise = noise_source(seed, usage.coarsest, "contiguous")
    return tree_leaves(usage.call(reference, parameters, mask, [cast(x) for x in inputs], noise))


def our_results(layer, usage, mask, inputs, seed, device):
    inputs = [laid_out(x.to(device), usage.layout) for x in inputs]
    mask = None if mask is None else mask.to(device)
    layer = obtained(usage.origin, layer.to(device), inputs, mask)

    def ours(parameters, mask, *fields):
        with torch.autocast(device, torch.bfloat16, enabled=usage.autocast):
            return torch.func.functional_call(layer, parameters, fields, as_keyword(mask))

    if usage.origin == "compiled":
        torch.compiler.reset()
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    if SIMULATOR:
        SIMULATOR.choose_for_simulator(usage.gpu_kernels.encode(), usage.gpu_sums.encode())
    torch.use_deterministic_algorithms(usage.deterministic)
    try:
        parameters = {name: p.detach() for name, p in layer.named_parameters()}
        return usage.call(
            ours, parameters, mask, inputs, noise_source(seed, usage.coarsest, usage.gradient_layout)
        )
    finally:
        torch.use_deterministic_algorithms(False)


def errors_beside_plain_pytorch(case, layer, usage, mask, inputs, seed, device):
    """Ours and plain PyTorch's, with a row for each of 16 gradients of the output.

    A bias's gradient may be a single number, and which of two single errors is larger is chance.
    """

    def narrowed(tensor):
        return tensor.detach().to("cpu", usage.coarsest, copy=True)

    ours, plain = [], []
    for noise_seed in range(seed, seed + 16):
        expected = reference_results(case, usage, mask, inputs, noise_seed)
        found = tree_leaves(our_results(layer, usage, mask, inputs, noise_seed, device))
        ours.append(errors(found, expected, case.noise))
        found = reference_results(case, usage, mask, inputs, noise_seed, narrowed)
        plain.append(errors(found, expected, case.noise))
    return torch.stack(ours), torch.stack(plain)


def assert_type_and_layout(y, x, case, usage):
    keeps_type = case.keeps_type and not usage.autocast
    assert y.dtype == usage.dtype or not keeps_type, f"the output is {y.dtype}"
    memory_format = getattr(case.layer, "memory_format", None)
    if memory_format == torch.preserve_format and min(x.shape[1:]) > 1:  # else x has both layouts
        formats = {"contiguous": torch.contiguous_format, "channels last": torch.channels_last}
        memory_format = formats.get(usage.layout)
    if memory_format == torch.contiguous_format:
        assert y.is_contiguous(), f"the output has the strides {y.stride()}"
    if memory_format == torch.channels_last and "Vector" not in type(case.layer).__name__:
        assert y.movedim(1, -1).is_contiguous(), f"the output has the strides {y.stride()}"


def check_draw(seed, device, notes):
    """Appends what was drawn to `notes`. Returns how the draw passed."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    case = rng.choice(KINDS)(rng, rng.choice(MEMORY_FORMATS))
    usage, batch = draw_usage(rng, case), rng.randint(1, 3)
    layer = with_random_parameters(case.layer, usage.dtype)
    mask = draw_mask(rng, case, batch)
    inputs = draw_inputs(rng, case, batch, mask, usage.dtype)
    notes += [layer, usage, [tuple(t.shape) for t in (*inputs, mask) if t is not None]]
    expected = reference_results(case, usage, mask, inputs, seed)
    found = our_results(layer, usage, mask, inputs, seed, device)
    if usage.call is backward:
        assert_type_and_layout(found[0], inputs[0], case, usage)
    ours, tolerance = (
        errors(tree_leaves(found), expected, case.noise),
        TOLERANCES[usage.coarsest] * case.roundings,
    )
    if (ours <= tolerance).all():
        return "within the tolerance"
    if max(as_real(t).abs().max() for t in expected) > torch.finfo(usage.coarsest).max:
        return "too large for float16"
    if case.roundings > 1 and usage.coarsest.itemsize == 2:
        # Sharp scores or a small norm magnify roundings. Attention then promises twice plain PyTorch's error.
        repeated, plain = errors_beside_plain_pytorch(case, layer, usage, mask, inputs, seed, device)
        repeated = repeated.where(plain.isfinite(), 0)  # where plain PyTorch overflows, neither counts
        limit = 2 * plain.nan_to_num(0, 0).mean(0).max()
        if ((ours <= tolerance) | (repeated.mean(0) <= limit) | ~plain[0].isfinite()).all():
            return "as exact as plain PyTorch"
    raise AssertionError(
        f"result {ours.argmax()} is off by {ours.max():.2e}, where {tolerance:.1e} is allowed"
    )


def check_draws(seeds, device="cpu"):
    """Counts the ways in which they end, and prints each that fails."""
    endings = Counter()
    for seed in seeds:
        notes = []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # many draws have options that deserve one
                endings[check_draw(seed, device, notes)] += 1
        except Exception as error:
            endings["failed"] += 1
            print(
                f"draw {seed}: {type(error).__name__}: {str(error)[:400]}", *notes, "", sep="\n", flush=True
            )
    return endings


def passed(endings):
    """The two excuses must stay rare."""
    return not endings["failed"] and endings["within the tolerance"] >= 0.99 * endings.total()


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    endings = check_draws(range(first, first + count))
    print(dict(endings))
    if SIMULATOR:
        print(f"{SIMULATOR.simulated_launches()} kernels were launched on the simulator")
    sys.exit(not passed(endings))
