"""Peak arithmetic: independent chains of fused multiply-adds that never leave the registers.

Each chain iterates x = x * x + OFFSET. The map is chaotic, so one step more or fewer gives an
unrelated value, and its operands keep changing in every bit, as real data does. A fused
multiply-add is rounded in the same way everywhere, so the host can replay it exactly.
"""

import numpy as np

from gpujobs.benchmarks.kernels import Timing, cpu_kernels
from gpujobs.benchmarks.kernels.backend import (
    SEED,
    Backend,
    Task,
    count_wrong,
    require_memory,
)
from gpujobs.errors import RunFailed

# Chaotic, and keeps |x| <= 1.9. At -2, rounding would trap chains in the fixed point 2.
OFFSET = -1.9
# Steps in a launch at size 1: a few milliseconds.
STEPS = {"cpu": 2**22, "cuda": 2**13}


class MaxFlops:
    def __init__(self, backend: Backend, size: int, n: int | None) -> None:
        self.n = n or STEPS[backend.name] * 2 ** (size - 1)
        groups, self._chains = backend.maxflops_shape()
        require_memory(backend, (groups + 1) * self._chains, "maxflops")
        self._backend = backend
        self._rng = np.random.default_rng(SEED)
        self._groups_per_worker = groups // backend.workers
        self.output = backend.xp.empty((groups, self._chains), backend.dtype)

    def run(self, duration_s: float) -> Timing:
        backend = self._backend
        # New starting points, so that no earlier run has the same answer.
        self._starts = self._rng.uniform(-1, 1, self._chains).astype(backend.dtype)
        self.output.fill(0)
        window = backend.measure([self._task(w) for w in range(backend.workers)], duration_s)
        self._launches = window.items_done
        flop_per_launch = 2 * self.n * self._chains * self._groups_per_worker
        return Timing(window.start_s, window.end_s, flop_per_launch * sum(self._launches))

    def verify(self) -> None:
        backend = self._backend
        ends = cpu_kernels.replay(self._starts, OFFSET, self.n)
        wrong = 0
        for worker, launches in enumerate(self._launches):
            # Every launch adds its result to the output, so a lost launch shows too.
            expected = backend.xp.asarray(cpu_kernels.add_repeatedly(ends, launches))
            wrong += count_wrong(self.output[self._rows(worker)], expected, tolerance=0.0)
        if wrong:
            raise RunFailed(
                f"maxflops gave a wrong result: {wrong:,} of {self.output.size:,} chains differ "
                f"from an exact replay of their {self.n:,} steps. Check the device for faults."
            )

    def _rows(self, worker: int) -> slice:
        return slice(worker * self._groups_per_worker, (worker + 1) * self._groups_per_worker)

    def _task(self, worker: int) -> Task:
        sums, starts = self.output[self._rows(worker)], self._backend.xp.asarray(self._starts)
        return Task(1, lambda _first, _stop: self._backend.maxflops(sums, starts, OFFSET, self.n))
