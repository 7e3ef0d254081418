import pytest
import torch
from hypothesis import HealthCheck, settings

from flashbald import ops
from flashbald.sampling import sampler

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


@pytest.fixture(autouse=True)
def _replays_are_faithful(monkeypatch):
    """A replay that differs from a real pass falls back to the loop, which would hide its fault."""
    close = sampler.close

    def insist(a, b):
        assert close(a, b), "a replay differs from a real pass"
        return True

    monkeypatch.setattr(sampler, "close", insist)
