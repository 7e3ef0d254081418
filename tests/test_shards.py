import signal
import subprocess
import sys
from pathlib import Path

import torch.distributed as dist

from launch import LOOPBACK, torchrun

SCRIPT = str(Path(__file__).with_name("sharded.py"))


def test_three_ranks_pick_what_one_does_and_share_their_errors():
    command = *torchrun(3), SCRIPT, "picks", "errors"
    result = subprocess.run(command, env=LOOPBACK, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-6000:]


def test_a_rank_that_dies_ends_the_others_with_no_launcher_to_help():
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    env = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "3"}
    env["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    ranks = [
        subprocess.Popen(
            [sys.executable, SCRIPT, "death"], env=env | {"RANK": str(rank)}, stderr=subprocess.PIPE
        )
        for rank in range(3)
    ]
    try:
        errors = [rank.communicate(timeout=200)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [1, -signal.SIGKILL, 1]
    assert b"in gather" in errors[0] and b"in gather" in errors[2]
