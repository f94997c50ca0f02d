"""The CUDA back end, through CuPy. Its device is the one GPU that this process can see."""

import math
import os
import time
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import numpy as np

from gpujobs.benchmarks.kernels.backend import Array, Result, Task, Window, repeat

# Each of these could make cuBLAS run other arithmetic than the precision that we report.
TRUE_PRECISION = {
    "CUPY_TF32": "0",
    "NVIDIA_TF32_OVERRIDE": "0",
    "CUBLAS_EMULATE_SINGLE_PRECISION": "0",
    "CUBLAS_EMULATE_DOUBLE_PRECISION": "0",
}
BLOCK_THREADS = 256
# A multiprocessor holds 4, 6 or 8 such blocks, so this makes whole waves on all of them.
MAXFLOPS_BLOCKS_PER_SM = 24
CHAINS_PER_THREAD = 8
TRIAD_BYTES_PER_THREAD = 16
MAX_QUEUED_LAUNCHES = 64


def source(kernel: str) -> str:
    return resources.files(__package__).joinpath(f"{kernel}.cu").read_text()


def compiler_options(dtype: str) -> tuple[str, ...]:
    real = {"float32": "float", "float64": "double"}[dtype]
    return (
        f"-DREAL={real}",
        f"-DCHAINS={CHAINS_PER_THREAD}",
        f"-DPACK_BYTES={TRIAD_BYTES_PER_THREAD}",
    )


class Cuda:
    name = "cuda"
    workers = 1

    def __init__(self, dtype: str) -> None:
        os.environ.update(TRUE_PRECISION)  # before the libraries load and read them
        import cupy

        self.xp: Any = cupy
        self.dtype: np.dtype[np.floating[Any]] = np.dtype(dtype)
        self._device = self.xp.cuda.Device()
        self._maxflops, self._triad = (
            self.xp.RawKernel(source(kernel), kernel, options=compiler_options(dtype))
            for kernel in ("maxflops", "triad")
        )

    def free_bytes(self) -> int:
        # CuPy keeps the memory of arrays that are gone, and the driver counts it as used.
        self.xp.get_default_memory_pool().free_all_blocks()
        free_bytes, _total_bytes = self._device.mem_info
        return int(free_bytes)

    def cache_bytes(self) -> int:
        return int(self._device.attributes["L2CacheSize"])

    def on_each_worker(self, action: Callable[[int], Result]) -> list[Result]:
        return [action(0)]

    def measure(self, tasks: Sequence[Task], duration_s: float) -> Window:
        (task,) = tasks
        self._device.synchronize()
        start_s = time.monotonic()
        done = repeat(task, start_s, duration_s, self._mark, MAX_QUEUED_LAUNCHES)
        self._device.synchronize()
        return Window(start_s, time.monotonic(), [done])

    def maxflops_shape(self) -> tuple[int, int]:
        blocks = MAXFLOPS_BLOCKS_PER_SM * self._device.attributes["MultiProcessorCount"]
        return blocks, BLOCK_THREADS * CHAINS_PER_THREAD

    def maxflops(self, sums: Array, starts: Array, offset: float, steps: int) -> None:
        arguments = (sums, starts, self.dtype.type(offset), np.int64(steps))
        self._maxflops((sums.shape[0],), (BLOCK_THREADS,), arguments)

    def triad(self, a: Array, b: Array, c: Array, scale: float) -> None:
        blocks = math.ceil(a.nbytes / (BLOCK_THREADS * TRIAD_BYTES_PER_THREAD))
        arguments = (a, b, c, self.dtype.type(scale), np.int64(a.size))
        self._triad((blocks,), (BLOCK_THREADS,), arguments)

    def gemm(self, c: Array, a: Array, b: Array) -> None:
        from cupy import cublas  # loads a large library, which triad and maxflops can do without

        # Straight to cublasSgemm or cublasDgemm; cupy.matmul chooses its own arithmetic.
        cublas.gemm("N", "N", a, b, out=c)

    def _mark(self) -> Callable[[], None]:
        # A blocking event sleeps, which leaves the core to the process that samples telemetry.
        event = self.xp.cuda.Event(block=True, disable_timing=True)
        event.record()
        wait: Callable[[], None] = event.synchronize
        return wait
