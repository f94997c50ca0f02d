"""What a benchmark needs from a back end, and the host code that all back ends share."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from gpujobs.errors import RunSkipped

Array: TypeAlias = Any  # NumPy's or CuPy's
Result = TypeVar("Result")

# Input values change a device's power, so every device gets the same ones.
SEED = 1729
# Filling and verifying go a chunk at a time, so that their temporaries stay small.
# A prime, so that a repeated chunk lines up with no row, page or cache set.
CHUNK_ELEMENTS = 1_048_573
# Room for those temporaries and for a BLAS library's work space.
RESERVE_BYTES = 256 * 2**20
# A queue this long hides Python's pauses, and still lets the end of a window be planned.
QUEUE_S = 0.1


@dataclass(frozen=True)
class Task:
    """A pass over `items` rows or elements; `launch(first, stop)` does some or all of them."""

    items: int
    launch: Callable[[int, int], None]


@dataclass(frozen=True)
class Window:
    """When some tasks ran, and how many items each of them completed."""

    start_s: float
    end_s: float
    items_done: Sequence[int]


class Backend(Protocol):
    """One device, in one precision."""

    name: str
    xp: Any  # the array module
    dtype: np.dtype[np.floating[Any]]
    workers: int  # how many tasks it takes to keep the device busy

    def free_bytes(self) -> int: ...

    def cache_bytes(self) -> int:
        """The capacity of all the caches that could hold a benchmark's arrays."""

    def on_each_worker(self, action: Callable[[int], Result]) -> list[Result]:
        """Call `action(worker)` where that worker's task will run."""

    def measure(self, tasks: Sequence[Task], duration_s: float) -> Window:
        """Repeat one task per worker, or a single task that uses the whole device."""

    def maxflops_shape(self) -> tuple[int, int]:
        """How many groups of chains fill the device, and how many chains are in a group."""

    def maxflops(self, sums: Array, starts: Array, offset: float, steps: int) -> None:
        """Take `starts` through `steps` of x = x * x + offset, and add it to each row of `sums`."""

    def triad(self, a: Array, b: Array, c: Array, scale: float) -> None:
        """a = b + scale * c"""

    def gemm(self, c: Array, a: Array, b: Array) -> None:
        """c = a @ b"""


def repeat(
    task: Task,
    start_s: float,
    duration_s: float,
    mark: Callable[[], Callable[[], None]] = lambda: lambda: None,
    max_queued: int = 1,
) -> int:
    """Do one whole pass, then go on until `duration_s` is over. Returns the items completed.

    The last pass is cut to the time that is left, so that windows on different devices end
    together. Where launches are asynchronous, `mark()` gives a function that waits for all that
    have been made so far.
    """
    # Cuts fall on multiples of 16 items, which keeps vector loads aligned.
    grain = 16 * math.ceil(task.items / 1024)
    queue: deque[tuple[int, Callable[[], None]]] = deque()
    launched = done = lookahead = 0
    goal = task.items
    while True:
        while launched < goal and len(queue) < max_queued:
            if len(queue) >= 2 and launched - done >= lookahead:
                break
            first = launched % task.items
            stop = min(task.items, first + grain * math.ceil((goal - launched) / grain))
            task.launch(first, stop)
            launched += stop - first
            queue.append((launched, mark()))
        if not queue:
            return done
        done, wait = queue.popleft()
        wait()
        now_s = time.monotonic()
        items_per_s = done / (now_s - start_s)
        goal = done + math.ceil(items_per_s * (start_s + duration_s - now_s))
        lookahead = math.ceil(items_per_s * QUEUE_S)


def require_memory(backend: Backend, elements: int, problem: str) -> None:
    """Skip the run unless `elements` values fit on the device."""
    needed_bytes = elements * backend.dtype.itemsize + RESERVE_BYTES
    free_bytes = backend.free_bytes()
    if needed_bytes > free_bytes:
        raise RunSkipped(
            f"{problem} needs {needed_bytes / 2**30:,.2f} GiB, and this device has "
            f"{free_bytes / 2**30:,.2f} GiB free. Use a smaller size or benchmark.n."
        )


def chunks(length: int, step: int = CHUNK_ELEMENTS) -> Iterator[slice]:
    return (slice(first, min(first + step, length)) for first in range(0, length, step))


def random_values(backend: Backend, rng: np.random.Generator, count: int) -> Array:
    """Values in (-1, 1), on the device. They are drawn on the host, alike for every back end."""
    return backend.xp.asarray(rng.uniform(-1, 1, count).astype(backend.dtype))


def fill_random(backend: Backend, rng: np.random.Generator, vector: Array) -> None:
    """Repeat one random chunk along `vector`: drawing gigabytes would take seconds."""
    values = random_values(backend, rng, min(vector.size, CHUNK_ELEMENTS))
    for chunk in chunks(vector.size):
        vector[chunk] = values[: chunk.stop - chunk.start]


def count_wrong(found: Array, expected: Array, tolerance: float) -> int:
    """How many values are further than `tolerance` from those expected, or are NaN."""
    return int(found.size) - int((abs(found - expected) <= tolerance).sum())
