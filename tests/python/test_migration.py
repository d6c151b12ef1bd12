"""`migrate` changes a layer's options, and its weights so that the outputs stay."""

import pickle

import pytest
import torch
from saved_models import attention, hats

import discosphere as ds
from support import NEW, OLD, assert_close, conv, randomized


@pytest.mark.parametrize(
    ("make", "old", "new", "now_explicit"),
    [
        (hats, {"basis_norm_mode": "mean"}, {"zero_support": "exclude"}, {}),
        (
            conv,
            {"convention": OLD, "basis_type": "piecewise linear"},
            {"convention": NEW},
            {"basis_norm_mode": "mean"},
        ),
        (
            conv,
            {"convention": OLD, "basis_type": "zernike", "basis_norm_mode": "support"},
            {"convention": NEW},
            {},
        ),
        (attention, {"convention": OLD}, {"convention": NEW}, {"scale": 0.5}),
        (attention, {"scale": 0.3}, {"convention": OLD}, {}),
    ],
)
def test_migration_keeps_the_outputs(path, make, old, new, now_explicit):
    layer = randomized(make(**old))
    x = torch.randn(1, 4, layer.nlat_in, layer.nlon_in)
    expected = layer(x)
    assert ds.migrate(torch.nn.Sequential(layer, layer), **new) == []
    assert_close(pickle.loads(pickle.dumps(layer))(x), expected)
    assert {name: getattr(layer, name) for name in new} == new
    ds.save(layer, path)
    ds.load(rebuilt := make(**old | new | now_explicit), path)
    assert_close(rebuilt(x), expected)


def test_what_no_weights_can_migrate_is_reported_and_kept():
    tied = hats(basis_norm_mode="mean"), hats(basis_norm_mode="mean")
    tied[1].weight = tied[0].weight
    model = torch.nn.Sequential(hats(basis_norm_mode="support", zero_support="include"), *tied)
    x = torch.randn(1, 4, 8, 16)
    expected = [layer(x) for layer in model]
    by_ring, *shared = ds.migrate(model, zero_support="exclude")
    assert 'layer "0" keeps' in by_ring
    assert "no weights can make up" in by_ring
    assert ["shared with another layer" in line for line in shared] == [True, True]
    assert [layer.zero_support for layer in model] == ["include", "legacy", "legacy"]
    assert_close([layer(x) for layer in model], expected, 0)
