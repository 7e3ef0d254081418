"""What a program that only depends on the library may count on."""

import ctypes
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import _python_dispatch
from torch.utils.data import DataLoader

import flashbald as fb
from flashbald import ops
from pools import noise

X = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))


def head(body=None):
    return nn.Sequential(body or nn.Linear(6, 16), nn.Dropout(0.5), nn.Linear(16, 3))


def global_state():
    from torch._dynamo import eval_frame

    return (
        *(torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        *(torch.get_num_threads(), torch.is_grad_enabled(), ctypes.CDLL("libm.so.6").fegetround()),
        bool((torch.full((2**17,), 1e-38) / 16).all()),  # Denormals, on every thread.
        *(eval_frame._stance.stance, _python_dispatch.is_in_torch_dispatch_mode(False)),
    )


def test_the_main_job_is_silent_and_loads_nothing_optional():
    script = """if True:
        import sys, threading, torch
        before = set(sys.modules)
        import flashbald as fb
        assert not any(name.startswith("flashbald.sampling") for name in sys.modules)
        fb.acquire(torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 3)), torch.eye(4), 2)
        new = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
        assert new <= {"flashbald", "torch", "numpy", "tqdm"}, new
        assert not {"torch._dynamo", "flashbald.compat"} & set(sys.modules)
        assert threading.active_count() == 1
        assert all(getattr(fb, name) for name in fb.__all__) and fb.reference.select
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (Path(fb.__file__).parent / "py.typed").exists()


def test_every_public_name_can_be_the_first_one_used():
    script = """if True:
        import os, flashbald as fb
        import PySide6.QtCore  # Its import hook takes part in loading a lazy name.
        lines = ["from flashbald import *", "import inspect; inspect.getmembers(fb)"]
        for name in fb.__all__:
            lines += [f"from flashbald import {name}; {name}.__name__", f"fb.{name}.__name__"]
        for name in "metrics", "reference", "regression", "variational":
            lines += [f"import flashbald.{name} as m; assert m is fb.{name}"]
        for line in lines:
            if os.fork() == 0:
                exec(line)
                os._exit(0)
            assert os.wait()[1] == 0, line
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_threads_get_the_same_answers_and_leave_no_trace():
    class Slow(nn.Linear):
        def forward(self, x):
            time.sleep(0.001)  # Other threads run in the middle of a pass.
            return super().forward(x + torch.rand(()) if self.training else x)

    shared = Slow(6, 16)
    models = [head(shared), head(shared), head(Slow(6, 16)), head(Slow(6, 16))] * 3

    def job(model):
        return fb.acquire(model, X, 4, samples=10, seed=0, add_dropout={"0": 0.1}).gains.tolist()

    before = global_state()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(job, models)) == list(map(job, models))
    assert global_state() == before
    assert shared.training and not shared._forward_pre_hooks


def test_threads_never_see_a_shared_model_half_restored(request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)
    model = head()
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: fb.sample(model, X[:2], 2, seed=0), range(200)))
    assert all(one.equal(found[0]) for one in found)


def test_sampling_does_not_rewind_numbers_that_another_thread_draws():
    drawn, model = [], head()

    def draw(*_):
        (other := threading.Thread(target=lambda: drawn.append(float(torch.rand(()))))).start()
        other.join()

    model.register_forward_hook(draw)
    fb.sample(model, X, 3, seed=0)
    assert len(set(drawn)) == len(drawn) > 1


def test_kernels_release_the_gil():
    points = ops.Points(noise(2000, 50, 10), torch.arange(2000), False)
    mass = torch.rand(500, 50).double() / 12_500
    given = points.native(), mass, len(mass), 0.0, True, torch.empty(2000).double()
    worker = threading.Thread(target=ops.kernels.call, args=("gains", mass.device, *given))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The worker then gives way only of its own accord.
    try:
        given[-1].fill_(float("nan"))
        result = given[-1].numpy()
        worker.start()
        unfinished = np.isnan(result[-1])
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert unfinished and not np.isnan(result).any()


class Picks(torch.utils.data.Dataset):
    def __init__(self):
        self.model = head()

    def __len__(self):
        return 3

    def __getitem__(self, seed):
        return fb.acquire(self.model, X, 3, samples=10, seed=seed).indices


def test_it_works_in_loader_workers_after_the_parent_has_used_its_threads():
    picks = Picks()
    expected = torch.stack([picks[i] for i in range(3)])
    loader = DataLoader(picks, num_workers=2, multiprocessing_context="fork", timeout=120)
    assert torch.cat(list(loader)).equal(expected)


@pytest.mark.parametrize("method", ["bald", "power", "batchbald"])
def test_tensors_stay_ordinary(method):
    pool, exclude = noise(20, 6, 4), torch.tensor([3])
    batch = fb.select(pool, 3, method=method, exclude=exclude)
    with torch.inference_mode():
        tensors = pool, exclude, batch.indices, batch.gains
    assert all(x.untyped_storage().resizable() and not x.is_inference() for x in tensors)


@pytest.mark.parametrize("method", [fb.Power(1e308), fb.SoftRank(1e308), fb.Softmax(1e-310)])
def test_numpys_error_settings_change_nothing(method):
    pool = noise(20, 6, 4)
    with np.errstate(all="raise"):
        for values in pool, pool.numpy():
            assert len(fb.select(values, 3, method=method).indices.unique()) == 3


@pytest.mark.parametrize("outputs", [1, 4])
def test_a_signal_is_heard_during_a_regression_batch(outputs, monkeypatch):
    def stop(*_):
        raise TimeoutError

    def call(operator, *arguments):
        """The signal arrives once the kernel has started, and most picks are still to come."""
        picks.append(arguments[-3].fill_(-1))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        return ops.kernels.call(operator, *arguments)

    picks, before = [], signal.signal(signal.SIGVTALRM, stop)
    monkeypatch.setattr("flashbald.ops.regression.call", call)
    try:
        with pytest.raises(TimeoutError):
            fb.regression.select(torch.randn(50_000, 32, outputs), 5000, 1.0)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert picks[0][-1] == -1
