"""The rank's side of a built-in benchmark. builtin_child.py is the other side."""

import importlib.util
import json
import select
import shlex
import socket
import sys
import time
from typing import Any

from gpujobs import checks
from gpujobs.benchmarks.base import Estimate, Outcome
from gpujobs.benchmarks.kernels import KERNELS
from gpujobs.devices.nvidia import cuda_major_version
from gpujobs.errors import InputError, RunFailed, RunSkipped
from gpujobs.machine import python_running
from gpujobs.process import POLL_S, Child, Spawner
from gpujobs.store.plan import Cell
from gpujobs.store.records import Metric

# A GPU's energy counter steps every 100 ms, which is 1% of 10 s. A CPU device has no such counter.
DEFAULT_DURATION_S = {"cuda": 10.0, "cpu": 1.0}


def require_cupy(what: str) -> None:
    if not importlib.util.find_spec("cupy"):
        package = f"cupy-cuda{cuda_major_version()}x[ctk]"
        install = shlex.join([sys.executable, "-m", "pip", "install", package])
        raise InputError(
            f"{what} needs CuPy to run on a GPU, and it is not installed. "
            f"Run `{install}`, or pass backend=cpu to measure the CPU."
        )


class Builtin:
    fixed_length = True

    def __init__(self, kernel: Any, n: Any, timeout: Any) -> None:
        self.kernel = checks.one_of("benchmark.kernel", kernel, KERNELS)
        self.n = None if n is None else checks.whole_number("benchmark.n", n, 1, 10**12)
        self.labelled_by = ("precision", "benchmark.n" if self.n else "size")
        self.timeout_s = checks.seconds("benchmark.timeout", timeout)

    def check(self, cell: Cell) -> None:
        checks.one_of("precision", cell.precision, KERNELS[self.kernel].metrics)

    def check_machine(self, backend: str) -> None:
        if backend == "cuda":
            require_cupy(self.kernel)

    def estimate(self, cell: Cell) -> Estimate:
        backend = "cpu" if cell.placement.backend == "cpu" else "cuda"
        window_s = cell.duration_s or DEFAULT_DURATION_S[backend]
        return Estimate(run_s=window_s + 0.5, start_s=5.0)

    def trial(self, cell: Cell, spawner: Spawner) -> "BuiltinTrial":
        return BuiltinTrial(self, cell, spawner)


class BuiltinTrial:
    def __init__(self, benchmark: Builtin, cell: Cell, spawner: Spawner) -> None:
        self._benchmark = benchmark
        self._cell = cell
        self._spawner = spawner
        self._channel, self._far_end = socket.socketpair()
        self._replies = self._channel.makefile("rb")
        self._child: Child | None = None
        self._is_loaded = False
        self._timing: dict[str, float] = {}

    def prepare(self) -> None:
        if self._is_loaded:
            return
        if not self._child:
            with self._far_end:
                fd = self._far_end.fileno()
                command = [*python_running("gpujobs.benchmarks.builtin_child"), str(fd)]
                self._child = self._spawner.start(command, pass_fds=[fd])
        self._ask(
            "load",
            name=self._benchmark.kernel,
            backend=self._spawner.backend,
            precision=self._cell.precision,
            size=self._cell.size,
            n=self._benchmark.n,
        )
        self._is_loaded = True

    def run(self) -> None:
        duration_s = self._cell.duration_s or DEFAULT_DURATION_S[self._spawner.backend]
        self._timing = self._ask("run", duration_s=duration_s)

    def outcome(self) -> Outcome:
        self._ask("verify")
        start_s, end_s, work = (self._timing[key] for key in ("start_s", "end_s", "work"))
        kernel = KERNELS[self._benchmark.kernel]
        rate = Metric(
            kernel.metrics[self._cell.precision],
            kernel.unit,
            work / (end_s - start_s) / 1e9,
            summable=True,
            higher_is_better=True,
            primary=True,
        )
        return Outcome(start_s, end_s, work, [rate])

    def finish(self) -> None:
        assert self._child
        self._channel.shutdown(socket.SHUT_WR)
        self._child.wait(self._benchmark.timeout_s)

    def close(self) -> None:
        if self._child:
            self._child.close()
        for end in (self._replies, self._channel, self._far_end):
            end.close()

    def _ask(self, request: str, **arguments: Any) -> Any:
        assert self._child
        patience_s = self._benchmark.timeout_s + arguments.get("duration_s", 0)
        deadline_s = time.monotonic() + patience_s
        try:
            self._channel.sendall(json.dumps([request, arguments]).encode() + b"\n")
            while not select.select([self._channel], [], [], POLL_S)[0]:
                self._spawner.attend()
                if time.monotonic() > deadline_s:
                    raise RunFailed(f"the benchmark hung for {patience_s:g} s in '{request}'")
            line = self._replies.readline()
        except ConnectionError:
            line = b""
        if not line:
            self._child.wait(self._benchmark.timeout_s)
            raise RunFailed("the benchmark ended before it was done")
        verdict, content = json.loads(line)
        if verdict != "ok":
            raise (RunSkipped if verdict == "skipped" else RunFailed)(content)
        return content
