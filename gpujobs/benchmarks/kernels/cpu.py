"""The CPU back end. Its device is all the cores in this process's affinity mask."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gpujobs.benchmarks.kernels import cpu_kernels
from gpujobs.benchmarks.kernels.backend import Array, Result, Task, Window, repeat
from gpujobs.errors import RunSkipped

# For a machine that does not describe its caches: more than a server has per core.
ASSUMED_CACHE_BYTES_PER_CORE = 16 * 2**20
# Threads meet within milliseconds; this only ends the wait for one that has died.
MEETING_TIMEOUT_S = 60.0


class Cpu:
    name = "cpu"
    xp: Any = np

    def __init__(self, dtype: str) -> None:
        self.dtype: np.dtype[np.floating[Any]] = np.dtype(dtype)
        self._cores = sorted(os.sched_getaffinity(0))
        self.workers = len(self._cores)

    def free_bytes(self) -> int:
        return free_bytes(Path("/"))

    def cache_bytes(self) -> int:
        return cache_bytes(Path("/"), self._cores)

    def on_each_worker(self, action: Callable[[int], Result]) -> list[Result]:
        def pinned(worker: int) -> Result:
            os.sched_setaffinity(0, {self._cores[worker]})  # this thread only
            return action(worker)

        with ThreadPoolExecutor(self.workers) as pool:
            return list(pool.map(pinned, range(self.workers)))

    def measure(self, tasks: Sequence[Task], duration_s: float) -> Window:
        if len(tasks) == 1:
            # Not pinned: BLAS brings its own threads.
            start_s = time.monotonic()
            done = repeat(tasks[0], start_s, duration_s)
            return Window(start_s, time.monotonic(), [done])

        starts_s: list[float] = []
        ready = threading.Barrier(
            len(tasks), lambda: starts_s.append(time.monotonic()), MEETING_TIMEOUT_S
        )

        # Each core keeps its own pace: meeting after every pass would time the slowest.
        def work(worker: int) -> tuple[int, float]:
            if worker >= len(tasks):
                return 0, 0.0
            ready.wait()
            return repeat(tasks[worker], starts_s[0], duration_s), time.monotonic()

        items_done, ends_s = zip(*self.on_each_worker(work), strict=True)
        return Window(starts_s[0], max(ends_s), items_done[: len(tasks)])

    def maxflops_shape(self) -> tuple[int, int]:
        return self.workers, cpu_kernels.chains(self.dtype.itemsize)

    def maxflops(self, sums: Array, starts: Array, offset: float, steps: int) -> None:
        for row in sums:
            cpu_kernels.maxflops(row, starts, offset, steps)

    def triad(self, a: Array, b: Array, c: Array, scale: float) -> None:
        cpu_kernels.triad(a, b, c, scale)

    def gemm(self, c: Array, a: Array, b: Array) -> None:
        np.matmul(a, b, out=c)


def require_support(benchmark: str, cores: int) -> None:
    """Skip a benchmark that would report far less than these cores can do."""
    if benchmark == "maxflops" and not cpu_kernels.HAS_FMA:
        raise RunSkipped(
            "maxflops needs fused multiply-add instructions, and numba finds none on this CPU. "
            "Unset NUMBA_CPU_NAME and NUMBA_CPU_FEATURES if they are set, or use gemm."
        )
    if benchmark == "gemm" and cores > (limit := blas_thread_limit() or cores):
        raise RunSkipped(
            f"NumPy's BLAS can use only {limit} of this device's {cores} cores. "
            "Split the node into more CPU devices with devices=N."
        )


def blas_thread_limit() -> int | None:
    """The most threads that NumPy's BLAS was built for, if it says."""
    found = re.search(r"MAX_THREADS=(\d+)", str(np.show_config(mode="dicts")))
    return int(found[1]) if found else None


def cache_bytes(root: Path, cores: Sequence[int]) -> int:
    """The sum of the level 2 and higher caches that `cores` use, each counted once."""
    sizes_kib = {}
    for core in cores:
        for cache in root.glob(f"sys/devices/system/cpu/cpu{core}/cache/index*"):
            level, users = _read(cache / "level"), _read(cache / "shared_cpu_list")
            size = re.fullmatch(r"(\d+)K", _read(cache / "size"))
            if size and level != "1":
                sizes_kib[level, users] = int(size[1])
    return 1024 * sum(sizes_kib.values()) or ASSUMED_CACHE_BYTES_PER_CORE * len(cores)


def free_bytes(root: Path) -> int:
    """What the machine has available, or less where a cgroup, such as a Slurm job's, limits it."""
    available_kib = _field(root / "proc/meminfo", "MemAvailable:")
    groups = _read(root / "proc/self/cgroup").splitlines()
    return min([1024 * available_kib, *_cgroup_headrooms_bytes(root / "sys/fs/cgroup", groups)])


def _cgroup_headrooms_bytes(mount: Path, groups: Iterable[str]) -> Iterator[int]:
    for line in groups:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            top, limit_file, used_key = mount, "memory.max", "anon"
        elif "memory" in controllers.split(","):
            top, limit_file, used_key = mount / "memory", "memory.limit_in_bytes", "total_rss"
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (top / level for level in (group, *group.parents)):
            if (limit := _read(folder / limit_file)).isdigit():
                # File cache is not counted as used: the kernel gives it up on demand.
                yield max(0, int(limit) - _field(folder / "memory.stat", used_key))


def _field(path: Path, key: str) -> int:
    found = re.search(rf"^{key}\s+(\d+)", _read(path), re.MULTILINE)
    return int(found[1]) if found else 0


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
