"""A user's program, run once on each device."""

import shlex
import shutil
from typing import Any

from gpujobs import checks
from gpujobs.benchmarks.base import Estimate, Outcome
from gpujobs.benchmarks.patterns import MetricPattern, read_metrics
from gpujobs.errors import InputError
from gpujobs.machine import host_name
from gpujobs.process import Child, Spawner
from gpujobs.store.plan import Cell
from gpujobs.store.records import Metric

_GUESSED_RUN_S = 60.0


class Command:
    labelled_by = ()
    fixed_length = False

    def __init__(
        self, command: Any, mode: Any, timeout: Any, metrics: Any, estimate: Any = None
    ) -> None:
        self.arguments = _arguments(command)
        checks.one_of("benchmark.mode", mode, ("per_device",))
        self.timeout_s = None if timeout is None else checks.seconds("benchmark.timeout", timeout)
        self.estimate_s = estimate and checks.seconds("benchmark.estimate", estimate)
        self.patterns = [
            MetricPattern.from_config(name, config)
            for name, config in checks.mapping("benchmark.metrics", metrics).items()
        ]

    def check(self, cell: Cell) -> None:
        pass

    def check_machine(self, backend: str) -> None:
        if not shutil.which(program := self.arguments[0]):
            raise InputError(
                f"There is no executable {program} on {host_name()}. In benchmark.command, name "
                "a program on PATH or give its path, as in ./app."
            )

    def estimate(self, cell: Cell) -> Estimate:
        run_s = self.estimate_s or self.timeout_s or _GUESSED_RUN_S
        return Estimate(run_s, is_guess=not self.estimate_s)

    def trial(self, cell: Cell, spawner: Spawner) -> "CommandTrial":
        return CommandTrial(self, spawner)


def _arguments(command: Any) -> tuple[str, ...]:
    if isinstance(command, str):
        try:
            command = shlex.split(command)
        except ValueError as error:
            raise checks.invalid("benchmark.command", command, f"{error}.") from None
    if not (arguments := checks.texts("benchmark.command", command)):
        raise InputError(
            "benchmark.command is not set. Give the program and its arguments, as in "
            "'benchmark.command=[./app,--steps,100]'."
        )
    return arguments


class CommandTrial:
    def __init__(self, benchmark: Command, spawner: Spawner) -> None:
        self._benchmark = benchmark
        self._spawner = spawner
        self._child: Child | None = None

    def prepare(self) -> None:
        pass

    def run(self) -> None:
        self._child = self._spawner.start(self._benchmark.arguments)
        self._child.wait(self._benchmark.timeout_s)

    def outcome(self) -> Outcome:
        assert self._child
        start_s, end_s = self._child.start_s, self._child.end_s
        if patterns := self._benchmark.patterns:
            metrics = read_metrics(patterns, self._child.output_lines())
        else:
            seconds = end_s - start_s
            metrics = [
                Metric(
                    "wall_time", "s", seconds, summable=False, higher_is_better=False, primary=True
                )
            ]
        return Outcome(start_s, end_s, work=1, metrics=metrics)

    def finish(self) -> None:
        pass

    def close(self) -> None:
        if self._child:
            self._child.close()
