import importlib

import pytest
import torch

from support import LAYERS, ROOT, randomized


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=LAYERS)
def make_layer(request):
    return LAYERS[request.param]


@pytest.fixture
def layer(make_layer):
    return randomized(make_layer())


@pytest.fixture
def script(monkeypatch):
    for folder in ("scripts", "bench"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"
