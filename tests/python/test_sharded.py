"""FSDP2 models on two real processes, over loopback. sharded_ranks.py has the checks."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from sharded_ranks import CHECKS, network

import discosphere as ds
from support import started_ranks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    # With a fixed threshold malloc returns large blocks at once, so resident memory follows the tensors.
    with started_ranks(2, "sharded_ranks.py", folder=folder, MALLOC_MMAP_THRESHOLD_="131072") as (ranks, _):
        for process in ranks:
            process.wait(600)
    return folder


@pytest.mark.parametrize("name", [check.__name__ for check in CHECKS])
def test_on_two_ranks(folder, name):
    logs = [(folder / f"{rank}.log").read_text() for rank in "01"]
    assert all(f"passed {name}\n" in log for log in logs), "\n".join(log[-3000:] for log in logs)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_checkpoint_from_two_ranks_is_guarded_in_one_process(folder):
    def load(model):
        dcp.load({"layers": ds.LayerRecord(model), "model": model}, checkpoint_id=folder / "two ranks")
        return model

    torch.testing.assert_close(load(network(1)).state_dict(), network().state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="theta_cutoff is 0.9 in the file and 1 in the model"):
        load(network(theta_cutoff=1.0))
    with pytest.raises(ValueError, match='the model has no discosphere layer "2", "3"'):
        load(network()[:2])
