"""cupy.cuda.nccl, over MPI. Calls wait on the stream, as NCCL's do.

With NCCL_STANDIN_CORRUPT_FROM=N, the last rank gets one wrong bit from the Nth call on.
"""

import ctypes
import os
import secrets
import time

import numpy as np
from mpi4py import MPI

from cupy import standin
from cupy.cuda import runtime

available = True
NCCL_SUM, NCCL_UINT32 = 0, 3


def get_unique_id():
    return secrets.token_bytes(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[runtime.current_device]
        names, ranks, gpus = zip(*MPI.COMM_WORLD.allgather((commId, rank, gpu)), strict=True)
        if len(set(names)) > 1 or sorted(ranks) != list(range(ndev)):
            raise RuntimeError("NCCL_ERROR_INVALID_ARGUMENT")
        if len(set(gpus)) < ndev:
            raise RuntimeError("NCCL_ERROR_INVALID_USAGE: Duplicate GPU detected")
        corrupt_from = os.environ.get("NCCL_STANDIN_CORRUPT_FROM") if rank == ndev - 1 else None
        self._sound_calls = float(corrupt_from or "inf") - 1

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert (datatype, op, stream) == (NCCL_UINT32, NCCL_SUM, 0)
        words, sums = (
            np.ctypeslib.as_array((ctypes.c_uint32 * count).from_address(address))
            for address in (sendbuf, recvbuf)
        )

        def launch():
            MPI.COMM_WORLD.Allreduce(words, sums)
            time.sleep(0.001)  # so that on any machine, one call fills the shortest window
            self._sound_calls -= 1
            if self._sound_calls < 0:
                sums[-1] ^= 1

        standin.enqueue(launch)
