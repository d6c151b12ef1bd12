"""Forks, and signals during a long set-up."""

import functools
import os
import signal
import threading
import time

import pytest
import torch

import discosphere as ds
from discosphere.distributed import DistributedDiscreteContinuousConvS2
from support import FINE, conv, field

MOST_RINGS = 16385


@functools.cache
def their_layer():
    return pytest.importorskip("torch_harmonics").DiscreteContinuousConvS2(512, 512, FINE, FINE, 3)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("build", "forks"),
    [
        (lambda cutoff: conv(theta_cutoff=cutoff), 200),
        # These spend their time drawing weights, under the lock of PyTorch's generator.
        (lambda cutoff: ds.DiscreteContinuousConvS2(512, 512, FINE, FINE, 3, theta_cutoff=cutoff), 10),
        (lambda cutoff: ds.NeighborhoodAttentionS2(512, FINE, FINE, theta_cutoff=cutoff), 10),
        (lambda _: ds.convert(their_layer()), 60),
    ],
    ids=["tables", "convolution weights", "attention weights", "convert"],
)
def test_a_child_forked_while_another_thread_builds_layers_can_build_and_run_them(build, forks):
    layer, x, done = conv(), field(1), threading.Event()
    layer(x)
    build(0.6)

    def keep_building():
        while not done.is_set():
            build(0.6 + time.monotonic() % 0.1)

    (builder := threading.Thread(target=keep_building)).start()
    try:
        for _ in range(forks):
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(20)
                    torch.set_num_threads(1)
                    os._exit(0 if layer(x).shape == conv()(x).shape else 1)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        builder.join()


def bessel_conv(layer=ds.DiscreteContinuousConvS2, **options):
    return layer(1, 1, (181, 360), (181, 360), (8, 8), "fourier-bessel", theta_cutoff=0.5, **options)


def wide_attention():
    return ds.NeighborhoodAttentionS2(1, (361, 23040), (361, 23040), theta_cutoff=2.0)


def call_with_a_spec_alone():
    spec = conv(basis_type="fourier-bessel", kernel_shape=(8, 8))._spec
    spec = spec.replace('"nlat":9', '"nlat":181').replace('"nlon":12', '"nlon":5760')
    size = ds.FilterBasis("fourier-bessel", (8, 8)).kernel_size
    torch.ops.discosphere.disco_conv(
        torch.ones(1, 1, 181, 5760), torch.ones(1, 1, size), None, spec, None, 1, "auto"
    )


def first_spectral_call():
    shape = (361, 720)
    layer = ds.DiscreteContinuousConvS2(
        1, 1, shape, (360, 700), (3, 3), "morlet", theta_cutoff=0.06, algorithm="spectral"
    )
    return functools.partial(layer, torch.ones(1, 1, *shape))


# Each takes seconds, or far longer.
SET_UPS = {
    "gauss grid": lambda _: ds.Grid("legendre-gauss", MOST_RINGS, 3),
    "resampling": lambda _: ds.ResampleS2(MOST_RINGS, 5, 4, 5, "lobatto"),
    "table": lambda _: bessel_conv(),
    "split table": lambda _: bessel_conv(DistributedDiscreteContinuousConvS2, basis_norm_mode="mean"),
    "table in an operator": lambda _: call_with_a_spec_alone(),
    "neighbourhood": lambda _: ds.NeighborhoodAttentionS2(
        1, (MOST_RINGS, 65536), (MOST_RINGS, 65535), *["equidistant"] * 2, theta_cutoff=1e-4
    ),
    "fingerprint": lambda folder: ds.save(wide_attention(), folder / "model"),
}


@pytest.fixture
def signal_after():
    """Sends SIGINT from another thread, which needs the interpreter's lock to do so."""
    timers, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(seconds):
        timers.append(threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)))
        timers[-1].start()

    yield start
    for timer in timers:
        timer.cancel()
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def _two_threads():
    """Many would be through before the signal."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("_two_threads")
@pytest.mark.parametrize("name", SET_UPS)
def test_ctrl_c_ends_a_long_set_up(name, signal_after, tmp_path):
    """Counts this thread's own processor time, which a busy machine does not stretch."""
    start = time.thread_time()
    signal_after(0.25)
    with pytest.raises(KeyboardInterrupt):
        SET_UPS[name](tmp_path)
    assert time.thread_time() - start < 1.25
    assert list(tmp_path.iterdir()) == []
    assert conv()(field()).isfinite().all()


@pytest.mark.usefixtures("_two_threads")
def test_ctrl_c_ends_a_first_call_that_builds_filter_spectra(signal_after):
    call, start = first_spectral_call(), time.thread_time()
    signal_after(0.25)
    with pytest.raises(KeyboardInterrupt):
        call()
    assert time.thread_time() - start < 1.25
    assert call().isfinite().all()


def test_a_set_up_goes_on_after_a_handler_that_returns(signal_after):
    handled = []
    signal.signal(signal.SIGINT, lambda *_: handled.append(conv(theta_cutoff=0.77)))
    signal_after(0.01)
    grid = ds.Grid("legendre-gauss", 12001, 1)
    assert len(handled) == 1
    assert float(grid.weights.sum()) == pytest.approx(2, abs=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out_shape": (MOST_RINGS + 1, 8)}, "nlat is 16386"),
        ({"out_shape": (8, 65537)}, "nlon is 65537"),
        ({"kernel_shape": (40, 40)}, "more than 1024"),
        ({"groups": 3}, "groups"),
        ({"theta_cutoff": 3.0}, "too large a table"),
        ({"theta_cutoff": 0.01, "kernel_shape": (9, 9)}, "too large a table"),
        ({"out_shape": (MOST_RINGS, 65535)}, "too large a table"),
    ],
    ids=str,
)
def test_sizes_past_the_limits_are_refused_before_a_grid_is_computed(options, message):
    shape, grid, start = (MOST_RINGS, 65536), "legendre-gauss", time.thread_time()
    options = {"in_shape": shape, "out_shape": shape, "kernel_shape": (3, 3)} | options
    with pytest.raises(ValueError, match=message):
        ds.DiscreteContinuousConvS2(1, 1, basis_type="morlet", grid_in=grid, grid_out=grid, **options)
    assert time.thread_time() - start < 0.5  # one such grid takes seconds
