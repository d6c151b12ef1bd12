"""Trains with the rings split across processes: torchrun --nproc-per-node=2 examples/train_split.py"""

import os

import torch
import torch.distributed as dist

import discosphere as ds
from discosphere import distributed as dd

SHAPE = (61, 120)


def main() -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
    dd.init(polar_group=dist.group.WORLD, azimuth_group=None)

    torch.manual_seed(0)  # every rank starts from the same weights
    model = torch.nn.Sequential(
        dd.DistributedDiscreteContinuousConvS2(2, 8, SHAPE, SHAPE, (3, 3), "morlet", theta_cutoff=0.1),
        torch.nn.GELU(),
        dd.DistributedDiscreteContinuousConvS2(8, 2, SHAPE, SHAPE, (3, 3), "morlet", theta_cutoff=0.1),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    rings = dd.compute_split_shapes(SHAPE[0], dd.polar_group_size())
    whole = torch.randn(4, 2, *SHAPE)
    x, target = (t.split(rings, 2)[dd.polar_group_rank()].to(device) for t in (whole, whole.roll(1, 3)))
    for step in range(20):
        optimizer.zero_grad()
        loss = (model(x) - target).square().sum() / whole.numel()  # this rank's share of the mean
        loss.backward()
        dd.sum_gradients(model)
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {total:.6f}")

    if dist.get_rank() == 0:
        ds.save(model, "model.safetensors")  # loads at any number of ranks, and into the serial layers
    dd.finalize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
