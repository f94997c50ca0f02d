"""Dense matrix multiplication, C = A B with square matrices, by the device's BLAS library."""

import math

import numpy as np

from gpujobs.benchmarks.kernels import Timing
from gpujobs.benchmarks.kernels.backend import (
    CHUNK_ELEMENTS,
    SEED,
    Array,
    Backend,
    Task,
    chunks,
    count_wrong,
    fill_random,
    random_values,
    require_memory,
)
from gpujobs.errors import RunFailed

# The order at size 1, for one worker: a CPU core, or a whole GPU.
ORDER = {"cpu": 1024, "cuda": 8192}
# Errors can cancel against one probe by chance, but hardly against all of these.
PROBES = 8


def default_order(backend: Backend, size: int) -> int:
    """Grows with the cube root of the cores, so that each has as much work as a lone core."""
    return size * 256 * round(ORDER[backend.name] * math.cbrt(backend.workers) / 256)


def tolerance(n: int, epsilon: float) -> float:
    """How far rounding alone can move an element of C x, for x of +-1 and inputs in (-1, 1).

    The least accurate order of summation, one term after another, has a standard deviation of
    0.05 n^1.5 epsilon, or twice that where the check itself is no more precise. This allows
    ten times as much, and is still far below the error of TF32.
    """
    return (n + 8) * math.sqrt(n) * epsilon


class Gemm:
    def __init__(self, backend: Backend, size: int, n: int | None) -> None:
        self.n = n = n or default_order(backend, size)
        require_memory(backend, 3 * n * n, f"gemm with n={n:,}")
        self._backend = backend
        self._rng = np.random.default_rng(SEED)
        self.output, self.a, self.b = (backend.xp.empty((n, n), backend.dtype) for _ in range(3))
        fill_random(backend, self._rng, self.a.reshape(-1))
        fill_random(backend, self._rng, self.b.reshape(-1))

    def run(self, duration_s: float) -> Timing:
        # A new column of A changes all of C, so that no earlier run has the same answer.
        self.a[:, 0] = random_values(self._backend, self._rng, self.n)
        window = self._backend.measure([Task(self.n, self._multiply_rows)], duration_s)
        flop_per_row = 2 * self.n**2
        return Timing(window.start_s, window.end_s, flop_per_row * sum(window.items_done))

    def verify(self) -> None:
        """Freivalds' check, C x = A (B x), which reads every element and costs only n^2."""
        signs = np.random.default_rng(SEED).choice([-1.0, 1.0], (self.n, PROBES))
        probes = self._backend.xp.asarray(signs)
        found = self._times(self.output, probes)
        expected = self._times(self.a, self._times(self.b, probes))
        allowed = tolerance(self.n, float(np.finfo(self._backend.dtype).eps))
        if wrong := count_wrong(found, expected, allowed):
            raise RunFailed(
                f"gemm gave a wrong result: {wrong:,} of {found.size:,} row checksums are off by "
                f"more than the {allowed:.2g} that {self._backend.dtype} rounding explains. "
                "Check the device for faults, and that its BLAS is not set to a lower precision."
            )

    def _multiply_rows(self, first: int, stop: int) -> None:
        self._backend.gemm(self.output[first:stop], self.a[first:stop], self.b)

    def _times(self, matrix: Array, vectors: Array) -> Array:
        """matrix @ vectors in fp64, without an fp64 copy of the whole matrix."""
        bands = chunks(self.n, math.ceil(CHUNK_ELEMENTS / self.n))
        return self._backend.xp.concatenate(
            [matrix[band].astype(np.float64) @ vectors for band in bands]
        )
