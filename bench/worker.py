"""Measures layers of one library, in a process of its own so that set-up and memory are its own.

Reads one JSON request per line, {"method": ..., "arguments": {...}}, and answers each with one line.
"""

import importlib
import importlib.metadata
import json
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

Figures = dict[str, Any]
PERIOD = 2**24 - 3  # a prime. Larger fields repeat their random numbers, which take long to draw.
MAX_COMPARED = 2**26  # of a larger field, every 97th point is compared


def size_of(*tensors: torch.Tensor) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def with_continents_of_nan(field: torch.Tensor) -> torch.Tensor:
    """Three of them, from pole to pole, on a third of the points."""
    missing = torch.arange(field.shape[3], device=field.device) * 9 // field.shape[3] % 3 == 0
    return field.detach().clone().masked_fill_(missing, math.nan)


# What a variant asks of the layer, and what it does to the input and to the output's gradient.
OPTIONS: dict[str, Figures] = {
    "direct": {"algorithm": "direct"},
    "spectral": {"algorithm": "spectral"},
    "contiguous": {"memory_format": torch.contiguous_format},
}
CHANGES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "bfloat16": torch.Tensor.bfloat16,
    "contiguous": torch.Tensor.contiguous,
    "subnormal": lambda field: field * 1e-40,
}


class Worker:
    def __init__(self, library: str, device: str) -> None:
        self.library = importlib.import_module(library)
        self.ours, self.device = library == "discosphere", torch.device(device)

    def has_kernels(self, module: str) -> bool:
        """`module` is "disco" or "attention"."""
        part = getattr(self.library, module)
        on_device = self.device.type != "cuda" or part.cuda_kernels_is_available()
        return bool(part.optimized_kernels_is_available() and on_device)

    def load(self, workload: dict[str, Any]) -> None:
        self.workload = workload
        self.layer: Any = None
        self.dtype = getattr(torch, workload.get("type", "float32"))
        self.random = np.random.default_rng(0)  # unlike PyTorch's, the same in every version
        self.variants: dict[str, tuple[Any, list[torch.Tensor], torch.Tensor]] = {}

        args = workload["args"]
        self.inputs = [self.field(args["in_channels"], args["in_shape"])]
        if "Attention" in workload["layer"] and args["in_shape"] != args["out_shape"]:
            self.inputs = [self.field(args["in_channels"], args["out_shape"]), *self.inputs * 2]
        for field in self.inputs:
            field.requires_grad_()
        self.grad = self.field(args.get("out_channels", args["in_channels"]), args["out_shape"])

    def release(self) -> Figures:
        """Leaves the GPU's memory to the other library."""
        del self.layer, self.variants, self.inputs, self.grad
        torch.cuda.empty_cache()
        return {}

    def field(self, channels: int, shape: list[int]) -> torch.Tensor:
        """In the layout that the library is fastest with."""
        count = self.workload["batch"] * math.prod(shape) * channels
        drawn = torch.from_numpy(self.random.standard_normal(min(count, PERIOD), dtype=np.float32))
        values = drawn.to(self.device, self.dtype).repeat(-(-count // PERIOD))[:count]
        layout = torch.channels_last if self.ours else torch.contiguous_format
        return values.view(-1, *shape, channels).permute(0, 3, 1, 2).clone(memory_format=layout)

    def build(self, **options: Any) -> Any:
        name = self.workload["layer"]
        args = {key: tuple(v) if isinstance(v, list) else v for key, v in self.workload["args"].items()}
        if name == "ResampleS2":
            return self.library.ResampleS2(*args["in_shape"], *args["out_shape"], args["grid_in"]).to(
                self.device
            )
        if name == "AvgPool2dS2":
            return self.library.AvgPool2dS2(args["in_shape"][1] // args["out_shape"][1])
        if not self.ours and name != "AttentionS2":
            options["optimized_kernel"] = self.has_kernels("disco" if "Conv" in name else "attention")
        return getattr(self.library, name)(**args, **options).to(self.device)

    def timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        start = time.perf_counter()
        result = work()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter() - start, result

    def memory(self, key: str) -> int:
        """`key` is VmRSS for the present use, or VmHWM for the peak since that was last asked."""
        if self.device.type == "cuda":
            if key == "VmRSS":
                torch.cuda.reset_peak_memory_stats(self.device)
            return torch.cuda.max_memory_allocated(self.device)
        if key == "VmRSS":
            Path("/proc/self/clear_refs").write_text("5")
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])

    def table_bytes(self) -> int:
        return getattr(getattr(self.layer, "_plan", None), "nbytes", 0) or size_of(*self.layer.buffers())

    def step(self, variant: str = "auto") -> tuple[Figures, list[torch.Tensor]]:
        layer, inputs, grad = self.variants[variant]
        busy = time.process_time()
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            forward, output = self.timed(lambda: layer(*inputs))
        grad = grad.to(output.dtype)
        leaves = [*dict.fromkeys(inputs), *layer.parameters()]
        backward, grads = self.timed(lambda: torch.autograd.grad(output, leaves, grad))
        cores = (time.process_time() - busy) / (forward + backward)
        return {"forward": forward, "backward": backward, "step": forward + backward, "cores": cores}, [
            output.detach(),
            *grads,
        ]

    def about(self) -> Figures:
        name = self.library.__name__
        if not self.has_kernels("disco") and (self.ours or self.device.type == "cpu"):
            raise RuntimeError(f"{name} has no compiled kernels for {self.device}; install a build that has")
        wheels = [found.read_text("WHEEL") or "" for found in importlib.metadata.distributions(name=name)]
        return {
            "version": self.library.__version__,
            "build": wheels[0].partition("Tag: ")[2].partition("\n")[0] if wheels else "no wheel",
            "kernels": [module for module in ("disco", "attention") if self.ours or self.has_kernels(module)],
            "torch": torch.__version__,
            "threads": torch.get_num_threads(),
        }

    def start(self, workload: dict[str, Any], results: str | None = None) -> Figures:
        """Builds the layer and takes the first step, which has no dropout."""
        self.load(workload)
        torch.ones(1, requires_grad=True).clone().backward(torch.ones(1))  # PyTorch's own lazy set-up
        set_up, self.layer = self.timed(self.build)
        for _, parameter in sorted(self.layer.named_parameters()):
            spread = parameter[0].numel() ** -0.5
            parameter.data.copy_(torch.from_numpy(self.random.normal(0, spread, parameter.shape)))
        self.variants["auto"] = self.layer, self.inputs, self.grad

        tables, before = self.table_bytes(), self.memory("VmRSS")
        self.layer.eval()
        first, tensors = self.step()
        self.layer.train()
        grown = self.memory("VmHWM") - before - (self.table_bytes() - tables) * (self.device.type == "cpu")
        torch.cuda.empty_cache()
        if results:
            fields = 1 + len(set(self.inputs))
            compared = [t.flatten(2)[..., :: 97 if t.numel() > MAX_COMPARED else 1] for t in tensors[:fields]]
            if parameters := [tensor.flatten() for tensor in tensors[fields:]]:
                compared.append(torch.cat(parameters))
            torch.save([tensor.to("cpu", torch.float32, copy=True) for tensor in compared], results)
        return {
            "set_up": set_up,
            "first_step": first["step"],
            "memory": max(grown - size_of(*tensors), 0),
            "tables": self.table_bytes(),
            "fields": size_of(*set(self.inputs), self.grad),
        }

    def add_masks(self, land: str) -> Figures:
        """As two variants. In the second the land grows from channel to channel, as it does with depth."""
        (field,) = self.inputs
        ocean = ~torch.from_numpy(np.load(land)).to(self.device)
        depths = torch.stack([ocean & ocean.roll(channel // 8, 1) for channel in range(field.shape[1])])
        masks = {"mask": ocean} | (
            {} if "Attention" in self.workload["layer"] else {"mask by channel": depths}
        )
        for variant, mask in masks.items():
            holed = field.detach().clone().masked_fill_(~mask, math.nan).requires_grad_()
            layer: Any = partial(self.layer, mask=mask)
            layer.parameters = self.layer.parameters
            self.variants[variant] = layer, [holed], self.grad
            self.step(variant)
        return {}

    def time(self, variant: str = "auto") -> Figures:
        """Variants: auto, one thread, missing data, and those of OPTIONS, CHANGES and add_masks."""
        if variant not in self.variants:
            layer = self.build(**OPTIONS.get(variant, {}))
            change = CHANGES.get(variant, torch.Tensor.detach)
            prepare = with_continents_of_nan if variant == "missing data" else change
            cast = {field: prepare(field.detach()).requires_grad_() for field in self.inputs}
            grad = change(self.grad)
            self.variants[variant] = layer.to(grad.dtype), [cast[field] for field in self.inputs], grad
            self.step(variant)
        threads = torch.get_num_threads()
        torch.set_num_threads(1 if variant == "one thread" else threads)
        # A GPU's step can be too short to wake the card.
        laps = [self.step(variant)[0]]
        while self.device.type == "cuda" and sum(lap["step"] for lap in laps) < 0.03:
            laps.append(self.step(variant)[0])
        torch.set_num_threads(threads)
        return {key: statistics.median(lap[key] for lap in laps) for key in laps[0]}

    @torch.no_grad()
    def transform(self, name: str) -> Figures:
        """A forward pass. The batch, the map and the ensemble have two members."""
        fields = list(dict.fromkeys(self.inputs))
        weights = dict(self.layer.named_parameters())

        def call(fields: list[torch.Tensor], weights: dict[str, torch.Tensor] = weights) -> torch.Tensor:
            inputs = (*fields, *fields[1:])  # the key is the value
            output: torch.Tensor = torch.func.functional_call(self.layer, weights, inputs)
            return output

        batch = [torch.cat([field, field]) for field in fields]
        stacks = [field.unflatten(0, (2, -1)) for field in batch]
        members = {key: torch.stack([weight, weight]) for key, weight in weights.items()}
        directions = [field.clone() for field in fields]
        works: dict[str, Callable[[], Any]] = {
            "forward": lambda: call(fields),
            "batch": lambda: call(batch),
            "vmap": lambda: torch.vmap(call)(stacks),
            "ensemble": lambda: torch.vmap(call)(stacks, members),
            "jvp": lambda: torch.func.jvp(call, (fields,), (directions,)),
            "jvp of all": lambda: torch.func.jvp(call, (fields, weights), (directions, weights)),
        }
        return {"seconds": self.timed(works[name])[0]}

    @torch.no_grad()
    def floor(self) -> Figures:
        """For a convolution's step: the larger of its channel mixing and its memory traffic, each alone."""
        x, weight = self.inputs[0], self.layer.weight
        planar = torch.randn(256, 256, 3, 3, device=self.device).contiguous(memory_format=torch.channels_last)
        sample = torch.zeros(1, 90, 180, 256, device=self.device).permute(0, 3, 1, 2)
        seconds = min(self.timed(lambda: torch.conv2d(sample, planar, padding=1))[0] for _ in range(2))
        points = min(x[:, 0].numel(), self.grad[:, 0].numel())
        mixing = 3 * points * weight.numel() * seconds / (sample[:, 0].numel() * planar.numel())
        reads, writes = (x, x, self.grad), (x, self.grad)
        traffic = self.timed(lambda: ([t.sum() for t in reads], [torch.full_like(t, 1) for t in writes]))[0]
        figures = {"floor": max(mixing, traffic)}
        if x.shape == self.grad.shape and weight.shape[1:] == (x.shape[1], 9):
            planar = weight.unflatten(2, (3, 3)).contiguous(memory_format=torch.channels_last)
            figures["planar"] = self.timed(lambda: torch.conv2d(x, planar, self.layer.bias, padding=1))[0]
        return figures


def main() -> None:
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr  # a library may print
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        request = json.loads(line)
        print(
            json.dumps(getattr(worker, request["method"])(**request["arguments"])), file=answers, flush=True
        )


if __name__ == "__main__":
    main()
