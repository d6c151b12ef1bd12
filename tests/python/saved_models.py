"""Models and checks that the tests of saving, loading and migrating share."""

import copy

import pytest
import torch

import discosphere as ds
from support import FINE, conv, randomized


def small_model(**options):
    return randomized(torch.nn.Sequential(conv(**options), torch.nn.BatchNorm2d(6))).eval()


def attention(**options):
    return ds.NeighborhoodAttentionS2(4, FINE, FINE, **{"num_heads": 2, "theta_cutoff": 0.6, **options})


def assert_refused(model, path, message, **options):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=message):
        ds.load(model, path, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def hats(**options):
    shape, grid = (8, 16), "legendre-gauss"
    return ds.DiscreteContinuousConvS2(
        4, 2, shape, shape, (5, 3), grid_in=grid, grid_out=grid, theta_cutoff=0.3, **options
    )
