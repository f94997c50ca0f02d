"""The computing half of the built-in benchmarks, for a process that is bound to one device.

Importing this package is cheap: NumPy, numba and CuPy come in with `load`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from gpujobs.errors import InputError, suggest

if TYPE_CHECKING:
    from gpujobs.benchmarks.kernels.backend import Backend


@dataclass(frozen=True)
class KernelInfo:
    """What a benchmark reports: work / seconds / 1e9, in `unit`."""

    metrics: Mapping[str, str]  # precision -> metric name
    unit: str


@dataclass(frozen=True)
class Timing:
    """A window of `time.monotonic()`, with the device idle at both ends."""

    start_s: float
    end_s: float
    work: int  # operations or bytes completed in the window


class Workload(Protocol):
    """A benchmark that is allocated, compiled and ready to be measured."""

    def run(self, duration_s: float) -> Timing:
        """Keep the device busy for `duration_s`, and for at least one whole pass."""

    def verify(self) -> None:
        """Raise RunFailed unless the last `run` computed the right answer."""


KERNELS: Mapping[str, KernelInfo] = {
    "maxflops": KernelInfo({"fp32": "maxspflops", "fp64": "maxdpflops"}, "GFLOP/s"),
    "triad": KernelInfo({"fp32": "triad_bandwidth", "fp64": "triad_bandwidth"}, "GB/s"),
    "gemm": KernelInfo({"fp32": "sgemm_n", "fp64": "dgemm_n"}, "GFLOP/s"),
}
BACKENDS = ("cpu", "cuda")
SIZES = (1, 2, 3, 4)


def load(name: str, backend: str, precision: str, size: int, n: int | None) -> Workload:
    """Allocate, fill, compile and launch once. `n` replaces the size class's problem size.

    Raises RunSkipped, before allocating, if the problem does not fit in free memory.
    """
    _check_request(name, backend, precision, size, n)

    from gpujobs.benchmarks.kernels.gemm import Gemm
    from gpujobs.benchmarks.kernels.maxflops import MaxFlops
    from gpujobs.benchmarks.kernels.triad import Triad

    kinds: dict[str, Callable[[Backend, int, int | None], Workload]]
    kinds = {"maxflops": MaxFlops, "triad": Triad, "gemm": Gemm}
    workload = kinds[name](_open(name, backend, precision), size, n)
    workload.run(0.0)
    return workload


def _check_request(name: str, backend: str, precision: str, size: int, n: int | None) -> None:
    if name not in KERNELS:
        raise InputError(f"There is no built-in benchmark {name}. {suggest(name, KERNELS)}")
    if backend not in BACKENDS:
        raise InputError(f"There is no back end {backend}. {suggest(backend, BACKENDS)}")
    if precision not in (known := KERNELS[name].metrics):
        raise InputError(f"{name} has no precision {precision}. Choose from: {', '.join(known)}.")
    if size not in SIZES:
        raise InputError(f"size={size} is not a size class. Use 1, 2, 3 or 4.")
    # The kernels take their sizes as signed 64-bit integers.
    if n is not None and not 0 < n < 2**63:
        raise InputError(f"benchmark.n={n} is not a problem size. Use a number from 1 to 2^63 - 1.")


def _open(name: str, backend: str, precision: str) -> "Backend":
    dtype = {"fp32": "float32", "fp64": "float64"}[precision]
    if backend == "cuda":
        from gpujobs.benchmarks.kernels.cuda import Cuda

        return Cuda(dtype)
    from gpujobs.benchmarks.kernels.cpu import Cpu, require_support

    cpu = Cpu(dtype)
    require_support(name, cpu.workers)
    return cpu
