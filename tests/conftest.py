import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

import standin
from flashbald import ops
from flashbald.cli.main import main
from flashbald.sampling import fuse, sampler
from flashbald.selection import ranking
from standin.tensors import simulated

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=ops.backends())
def backend(request):
    """Runs the test on each build of the kernels that this machine can run."""
    with ops.using(request.param):
        yield request.param


@pytest.fixture(params=["gpu"] if torch.cuda.is_available() else ["forwards", "backwards"])
def cuda(request):
    """A GPU, or else the stand-in for one, with its threads in each order."""
    if request.param == "gpu":
        yield torch.device("cuda", 0)
        return
    with simulated(standin.backend(request.param == "backwards")) as device:
        yield device


@pytest.fixture(autouse=True)
def _replays_are_faithful(monkeypatch):
    """A replay that differs from a real pass falls back to the loop, which would hide its fault."""
    close = sampler.close

    def insist(a, b):
        assert close(a, b), "a replay differs from a real pass"
        return True

    monkeypatch.setattr(sampler, "close", insist)


@pytest.fixture(params=["screened", "exact"])
def either_scoring(request, monkeypatch):
    """Large pools are screened in float32, and small ones scored in float64 at once."""
    monkeypatch.setattr(ranking, "_FEW_VALUES", 0 if request.param == "screened" else 2**40)


@pytest.fixture
def always_fuse(monkeypatch):
    """Small layers would be left to torch."""
    monkeypatch.setattr(fuse, "torch_cost", lambda steps, *_: 1e9 * len(steps))


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line: its exit status, output and errors."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *arguments: (main([str(a) for a in arguments]), *capsys.readouterr())
