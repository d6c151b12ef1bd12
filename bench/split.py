"""Two one-thread ranks against one, on a workload: time, memory and bytes sent.

Run as: THP_MEM_ALLOC_ENABLE=1 torchrun --nproc-per-node=2 bench/split.py [WORKLOAD]
"""

import ctypes
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from remote import MIB, load_workloads, print_table

import discosphere as ds
from discosphere import distributed as dd

ROUNDS = 5


def counter(file: str, key: str) -> int:
    return int(Path("/proc/self", file).read_text().split(f"{key}:")[1].split()[0])


class Trial:
    def __init__(self, name: str, split: str) -> None:
        workload = load_workloads()[name]
        dd.init(*(dist.group.WORLD if split == axis else None for axis in ("latitude", "longitude")))
        module, prefix = (ds, "") if split == "none" else (dd, "Distributed")
        self.layer = getattr(module, prefix + workload["layer"])(**workload["args"])
        self.x, self.grad = (
            torch.randn(
                workload["batch"], *self.block_shape(side), getattr(self.layer, f"{side}_channels")
            ).permute(0, 3, 1, 2)
            for side in ("in", "out")
        )
        self.x.requires_grad_()
        self.runs_here = split != "none" or dist.get_rank() == 0

    def block_shape(self, side: str) -> list[int]:
        names = (f"nlat_{side}", f"nlon_{side}")
        return [int(getattr(self.layer, f"{name}_local", getattr(self.layer, name))) for name in names]

    def step(self) -> list[float]:
        """Seconds, growth of resident memory, and bytes written to sockets: the most of any rank."""
        # Memory that an earlier step freed would be reused unseen.
        ds.clear_cache()
        ctypes.CDLL(None).malloc_trim(0)
        dist.barrier()
        Path("/proc/self/clear_refs").write_text("5")
        memory, written, start = counter("status", "VmRSS"), counter("io", "wchar"), time.perf_counter()
        if self.runs_here:
            torch.autograd.grad(self.layer(self.x), [self.x, *self.layer.parameters()], self.grad)
        figures = (
            time.perf_counter() - start,
            1024 * (counter("status", "VmHWM") - memory),
            counter("io", "wchar") - written,
        )
        most = torch.tensor(figures, dtype=torch.float64)
        dist.all_reduce(most, dist.ReduceOp.MAX)
        return most.tolist()


def halo_bytes(trial: Trial) -> int:
    """What a rank sends in a step, from the rings' positions alone: a halo forward, and its gradient back."""
    layer = trial.layer
    inner = ds.Grid(layer.grid_in, layer.nlat_in, layer.nlon_in).colatitudes.tensor_split(2)
    outer = ds.Grid(layer.grid_out, layer.nlat_out, layer.nlon_out).colatitudes.tensor_split(2)
    reach = 1.001 * layer.theta_cutoff
    rings = (inner[1] <= outer[0][-1] + reach).sum() + (inner[0] >= outer[1][0] - reach).sum()
    return int(rings) * trial.x[:, :, 0].numel() * trial.x.element_size()


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    if dist.get_world_size() != 2:
        sys.exit(__doc__)
    name = sys.argv[1] if len(sys.argv) > 1 else "fcn3-processor-slice"
    trials = {split: Trial(name, split) for split in ("none", "latitude", "longitude")}
    laps = [{split: trial.step() for split, trial in trials.items()} for _ in range(1 + ROUNDS)][1:]
    medians = {
        split: [statistics.median(lap[split][i] for lap in laps) for i in range(3)] for split in trials
    }
    if dist.get_rank() == 0:
        alone = medians["none"]
        print_table(
            ["split", "step, ms", "faster ×", "step, MiB", "share", "sent, MiB"],
            [
                [
                    split,
                    f"{1e3 * seconds:.0f}",
                    f"{alone[0] / seconds:.2f}",
                    f"{memory / MIB:.0f}",
                    f"{memory / alone[1]:.0%}",
                    f"{sent / MIB:.3f}",
                ]
                for split, (seconds, memory, sent) in medians.items()
            ],
        )
        print(f"\nThe halo and its gradient take {halo_bytes(trials['latitude']) / MIB:.3f} MiB.")
    dd.finalize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
