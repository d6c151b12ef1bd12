"""Limits, threads, forks and long runs."""

import gc
import multiprocessing
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import discosphere as ds
from support import FINE, LAYERS, assert_close, conv, field, randomized, run_python, step

# Each is far too large. The cap leaves 256 MiB, and the CPU limit ends a search that should not have begun.
TOO_LARGE = """
import resource, time, torch, discosphere as ds
torch.set_num_threads(1)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20,) * 2)
conv, small, quarter, fine = ds.DiscreteContinuousConvS2, (8, 16), (721, 1440), (3601, 7200)
for message, make in [
    ("nlat is 1000000", lambda: conv(1, 1, (10**6, 16), small, 3, grid_in="legendre-gauss")),
    ("nlon is 1000000000", lambda: ds.ResampleS2(8, 10**9, *small)),
    ("nlat is", lambda: ds.AttentionS2(1, 1, (2**40, 2**40), small)),
    ("1024", lambda: conv(1, 1, small, small, (1000, 1000), "morlet")),
    ("1024", lambda: conv(1, 1, small, small, 10**9, "zernike")),
    ("1024", lambda: conv(1, 1, small, small, (10**9, 10**9), "fourier-bessel")),
    ("too large a table", lambda: conv(1, 1, quarter, quarter, (3, 3), "morlet", theta_cutoff=3.2)),
    ("too large a table", lambda: conv(1, 1, fine, fine, (3, 3), "morlet", theta_cutoff=1.0)),
    ("too large a table", lambda: conv(1, 1, (64, 65535), (64, 65536), 3)),
    ("too large a table", lambda: ds.NeighborhoodAttentionS2(1, fine, fine, theta_cutoff=3.2)),
]:
    start = time.process_time()
    try:
        make()
    except ValueError as error:
        assert message in str(error), error
        print(f"refused in {time.process_time() - start:.3f} s:", error)
"""


def test_sizes_past_the_limits_are_refused_before_allocating(tmp_path):
    result = run_python("-c", TOO_LARGE, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("refused in") == TOO_LARGE.count("lambda:")


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "cutoff"),
    [((3601, 7200), (1, 1), 0.002), ((181, 360), (1, 1), torch.pi), ((91, 180), (9, 10), 0.2)],
    ids=["0.05 degrees", "a cutoff of pi", "K = 90"],
)
def test_real_extremes_work(shape, kernel_shape, cutoff):
    """The first Morlet function is positive, so nodal normalisation makes it a mean."""
    layer = ds.DiscreteContinuousConvS2(1, 1, shape, shape, kernel_shape, "morlet", theta_cutoff=cutoff)
    with torch.no_grad():
        layer.weight.zero_()[..., 0] = 1
        assert (layer(torch.full((1, 1, *shape), 3.0)) - 3).abs().max() < 1e-4


def test_many_threads_build_and_run_layers_at_once():
    x = field()

    def run(job):
        name, cutoff = job
        layer = conv(theta_cutoff=cutoff, algorithm=name) if cutoff else LAYERS[name]()
        for parameter in layer.parameters():
            parameter.data.copy_(torch.linspace(-1, 1, parameter.numel()).view(parameter.shape))
        return step(layer, layer, x)

    jobs = [(name, None) for name in LAYERS]
    jobs += [(algorithm, 0.5 + n / 97) for n in range(20) for algorithm in ("direct", "spectral")]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(run, [job for job in jobs for _ in range(4)]))
    assert_close(found, [run(job) for job in jobs for _ in range(4)])


class Filtered(torch.utils.data.Dataset):
    """Uses a layer from the parent, and builds one."""

    def __init__(self):
        self.layer, self.fields = randomized(conv(algorithm="spectral")), field(4).detach()

    def __len__(self):
        return len(self.fields)

    @torch.no_grad()
    def __getitem__(self, index):
        coarse = self.layer(self.fields[index, None])
        return ds.ResampleS2(*coarse.shape[2:], 7 + index, 11)(coarse)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers():
    data = Filtered()
    expected = data[0]  # the parent's threads have run before it forks
    context = multiprocessing.get_context("fork")
    found = list(
        torch.utils.data.DataLoader(data, None, num_workers=2, timeout=120, multiprocessing_context=context)
    )
    assert_close(found, [expected, data[1], data[2], data[3]])


def growth_in_mebibytes(work, warm_up, count):
    def resident_after(rounds):
        for n in rounds:
            work(n)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20

    before = resident_after(range(warm_up))
    return resident_after(range(warm_up, warm_up + count)) - before


def test_ten_thousand_steps_take_no_more_memory():
    layers = [make() for make in LAYERS.values()]
    x = field(1)
    assert growth_in_mebibytes(lambda n: layers[n % len(layers)](x).sum().backward(), 500, 10_000) < 2


def test_a_thousand_layers_made_and_dropped_take_no_more_memory():
    """Each has a table of its own, of about 100 KiB with its spectra."""
    x = field(1)

    def make_and_drop(n):
        cutoff = 2 + n / 4096
        conv(theta_cutoff=cutoff, kernel_shape=(4, 4), algorithm="spectral")(x).sum().backward()
        ds.NeighborhoodAttentionS2(4, FINE, FINE, theta_cutoff=cutoff)(x)

    assert growth_in_mebibytes(make_and_drop, 200, 1000) < 4
