import json
import os
import pickle
import pty
import signal
import subprocess
import sys
import sysconfig
import termios
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import flashbald as fb
from pools import ensemble, noise

POOL = ensemble(50, 12, 4)
SAVERS = {
    "plain.npy": lambda path: np.save(path, POOL),
    "big-endian.npy": lambda path: np.save(path, POOL.numpy().astype(">f8")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(POOL)),
    "plain.npz": lambda path: np.savez(path, POOL),
    "odd.npz": lambda path: np.savez(path, é=np.asfortranarray(POOL.numpy().astype(">f4"))),
    "compressed.npz": lambda path: np.savez_compressed(path, logits=POOL),
    "plain.safetensors": lambda path: save_file({"logits": POOL.contiguous()}, path),
}


@pytest.fixture(params=SAVERS)
def file(request, tmp_path):
    SAVERS[request.param](tmp_path / request.param)
    return tmp_path / request.param


def test_select_prints_the_batch(run, file):
    batch = fb.select(POOL, 5, seed=1)
    status, out, err = run("select", file, "--batch-size", 5, "--seed", 1)
    assert (status, list(map(int, out.split())), err) == (0, batch.indices.tolist(), "")
    assert json.loads(run("select", file, "-b", 5, "--seed", 1, "--json")[1]) == {
        "indices": batch.indices.tolist(),
        "gains": pytest.approx(batch.gains.tolist()),
        "information": pytest.approx(batch.information),
        "saturated_at": batch.saturated_at,
    }


def test_score_prints_a_line_for_each_point(run, file):
    out = run("score", file, "--method", "entropy")[1]
    assert list(map(float, out.split())) == pytest.approx(fb.entropy(POOL).tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--method power --exponent 4", {"method": fb.Power(4)}),
        ("--max-greedy 1", {"method": fb.BatchBALD(1)}),
        ("--configurations 20", {"configurations": 20}),
        ("--exclude " + ",".join(map(str, range(40))), {"exclude": range(40)}),
    ],
)
def test_options_reach_the_selection(run, tmp_path, flags, options):
    np.save(tmp_path / "pool.npy", POOL)
    out = run("select", tmp_path / "pool.npy", "-b", 5, "--seed", 1, *flags.split())[1]
    assert list(map(int, out.split())) == fb.select(POOL, 5, seed=1, **options).indices.tolist()


@pytest.mark.parametrize("share", [0, 0.001, 0.005, 0.5, 0.999])
def test_a_truncated_file_is_named_as_such(run, file, share):
    os.truncate(file, int(file.stat().st_size * share))
    status, out, err = run("score", file)
    assert (status, out) == (1, "")
    assert f"{file} is truncated" in err


@pytest.mark.parametrize("layout", ["NCT", "tnc", "CNT", "TCN"])
def test_other_axis_orders(run, tmp_path, layout):
    values = POOL.permute(["NTC".index(axis) for axis in layout.upper()]).contiguous()
    np.save(tmp_path / "pool.npy", values)
    save_file({"logits": values}, tmp_path / "pool.safetensors")
    for path in tmp_path.iterdir():
        out = run("select", path, "-b", 5, "--seed", 1, "--layout", layout)[1]
        assert list(map(int, out.split())) == fb.select(POOL, 5, seed=1).indices.tolist()


def test_several_arrays_need_a_key(run, tmp_path):
    np.savez(path := tmp_path / "pool.npz", logits=POOL, labels=np.arange(50))
    assert "--key from: logits, labels" in run("score", path)[2]
    assert "no array 'x'" in run("score", path, "--key", "x")[2]
    assert len(run("score", path, "--key", "logits")[1].split()) == 50


def test_a_header_that_claims_a_huge_shape_is_refused(run, tmp_path):
    with open(tmp_path / "huge.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 100, 10)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.write(tmp_path / "huge.npy", "huge.npy")
    assert "truncated" in run("score", tmp_path / "huge.npy")[2]
    assert "its header claims shape" in run("score", tmp_path / "huge.npz")[2]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused(run, tmp_path, save):
    save(path := tmp_path / "pool.npz", POOL)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert run("score", path)[:2] == (1, "")


def test_nothing_is_unpickled(run, tmp_path, monkeypatch):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "objects.npz", np.array([{}]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(POOL.numpy()))
    torch.save(POOL, tmp_path / "torch.pt")
    for name in "load", "loads":
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("unpickled"))
    for path in tmp_path.iterdir():
        status, _, err = run("score", path)
        assert status == 1
        assert str(path) in err


def test_a_missing_file_is_named(run, file):
    file.unlink()
    status, _, err = run("score", file)
    assert status == 1
    assert "No such file" in err


def test_long_work_shows_a_bar_on_a_terminal_and_stops_on_ctrl_c(tmp_path):
    np.save(tmp_path / "pool.npy", noise(20_000, 100, 10, scale=0.3).half())
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    arguments = "select", tmp_path / "pool.npy", "-b", "20", "--configurations", "100000"
    with subprocess.Popen(
        [sys.executable, "-m", "flashbald", *arguments], stderr=terminal
    ) as child:
        os.close(terminal)
        shown = b""
        while b"picking" not in shown:
            shown += os.read(screen, 1024)
        child.send_signal(signal.SIGINT)
        assert child.wait() == -signal.SIGINT
    os.close(screen)


def command(*arguments):
    """The output of the installed command, and the modules that it imports."""
    words = [f"{sysconfig.get_path('scripts')}/flashbald", *map(str, arguments)]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(words, capture_output=True, text=True, env=environment, check=True)
    return done.stdout, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    "flags",
    [
        "score --csv",
        "select -b 5 --method margin --exclude 3,4 --csv",
        "select -b 5 --method softrank --given 7 --seed 1",
        "select -b 5 --method power --seed 1",
    ],
)
def test_scores_and_picks_by_them_start_without_torch(run, file, flags):
    out, modules = command(*flags.split(), file)
    assert out == run(*flags.split(), file)[1]
    assert "numpy" in modules
    assert any(name.split(".")[0] == "torch" for name in modules) == (file.suffix == ".safetensors")


@pytest.mark.parametrize("flags", ["--seed 1", "--seed 1 --method bald --json"])
def test_the_command_loads_torch_when_it_needs_it(run, tmp_path, flags):
    np.save(path := tmp_path / "pool.npy", POOL)
    arguments = "select", path, "-b", 5, *flags.split()
    assert command(*arguments)[0] == run(*arguments)[1]


def test_each_run_draws_a_new_seed(run, tmp_path):
    np.save(path := tmp_path / "pool.npy", POOL)
    assert len({run("select", path, "-b", 20, "--method", "random")[1] for _ in range(3)}) == 3
