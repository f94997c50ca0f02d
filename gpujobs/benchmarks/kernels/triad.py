"""Memory bandwidth: a = b + scale * c, over arrays far larger than the caches."""

import numpy as np

from gpujobs.benchmarks.kernels import Timing
from gpujobs.benchmarks.kernels.backend import (
    SEED,
    Backend,
    Task,
    chunks,
    count_wrong,
    fill_random,
    require_memory,
)
from gpujobs.errors import RunFailed

# At size 1, each array is the larger of these: a floor, and STREAM's rule for defeating caches.
MIN_ARRAY_BYTES = {"cpu": 2**27, "cuda": 2**30}
CACHES_PER_ARRAY = 4


class Triad:
    def __init__(self, backend: Backend, size: int, n: int | None) -> None:
        array_bytes = max(MIN_ARRAY_BYTES[backend.name], CACHES_PER_ARRAY * backend.cache_bytes())
        self.n = n or array_bytes * 2 ** (size - 1) // backend.dtype.itemsize
        require_memory(backend, 3 * self.n, f"triad with n={self.n:,}")
        self._backend = backend
        self._rng = np.random.default_rng(SEED)
        self.output, self._b, self._c = (backend.xp.empty(self.n, backend.dtype) for _ in range(3))
        # A page lands in the memory nearest to the core that writes it first.
        backend.on_each_worker(self._fill)

    def run(self, duration_s: float) -> Timing:
        backend = self._backend
        # A new scale, so that no earlier run has the same answer.
        self._scale = float(backend.dtype.type(self._rng.uniform(1, 2)))
        tasks = [self._task(worker) for worker in range(backend.workers)]
        window = backend.measure([task for task in tasks if task.items], duration_s)
        # Two reads and a write, as STREAM counts: a cache's read-before-write is not included.
        bytes_per_element = 3 * backend.dtype.itemsize
        return Timing(window.start_s, window.end_s, bytes_per_element * sum(window.items_done))

    def verify(self) -> None:
        if wrong := sum(self._backend.on_each_worker(self._count_wrong)):
            raise RunFailed(
                f"triad gave a wrong result: {wrong:,} of {self.n:,} elements are not "
                "b + scale * c. Check the device's memory for faults."
            )

    def _share(self, worker: int) -> slice:
        workers = self._backend.workers
        return slice(self.n * worker // workers, self.n * (worker + 1) // workers)

    def _fill(self, worker: int) -> None:
        share, rng = self._share(worker), np.random.default_rng([SEED, worker + 1])
        fill_random(self._backend, rng, self._b[share])
        fill_random(self._backend, rng, self._c[share])

    def _task(self, worker: int) -> Task:
        a, b, c = (array[self._share(worker)] for array in (self.output, self._b, self._c))

        def launch(first: int, stop: int) -> None:
            self._backend.triad(a[first:stop], b[first:stop], c[first:stop], self._scale)

        return Task(a.size, launch)

    def _count_wrong(self, worker: int) -> int:
        a, b, c = (array[self._share(worker)] for array in (self.output, self._b, self._c))
        # Values are below 3, so fusing the multiply and the add moves them by 2 epsilon at most.
        tolerance = 4 * float(np.finfo(self._backend.dtype).eps)
        return sum(
            count_wrong(a[chunk], b[chunk] + self._scale * c[chunk], tolerance)
            for chunk in chunks(a.size)
        )
