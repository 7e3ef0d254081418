"""Starts several ranks on this machine."""

import os
import sys

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def torchrun(ranks):
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    return sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *rendezvous
