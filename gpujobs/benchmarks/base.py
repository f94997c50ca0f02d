"""What every benchmark provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpujobs.process import Spawner
from gpujobs.store.plan import Cell
from gpujobs.store.records import Metric


@dataclass(frozen=True)
class Outcome:
    """The measured window, in time.monotonic() seconds, and what was achieved in it."""

    start_s: float
    end_s: float
    work: float
    metrics: Sequence[Metric]


@dataclass(frozen=True)
class Estimate:
    """How long a cell takes, for packing jobs and for previews."""

    run_s: float
    start_s: float = 0.0  # of each child
    is_guess: bool = False


class Trial(Protocol):
    """A benchmark on one device. It serves run after run, until one fails or is profiled."""

    def prepare(self) -> None:
        """Do all that must stay outside the window, such as compiling and allocating."""

    def run(self) -> None:
        """The window: energy is metered for as long as this takes."""

    def outcome(self) -> Outcome:
        """Check the last run's result, raising RunFailed if it is wrong."""

    def finish(self) -> None:
        """End the child in good order, so that a profiler writes its output."""

    def close(self) -> None:
        """End whatever still runs."""


class Benchmark(Protocol):
    """Built from the keys of its YAML file, raising InputError for a bad one."""

    labelled_by: tuple[str, ...]  # keys that it uses, and that tables therefore show
    fixed_length: bool  # whether `duration` sets the window

    def check(self, cell: Cell) -> None:
        """Raise InputError if the cell could not run anywhere."""

    def check_machine(self, backend: str) -> None:
        """Raise InputError if this machine lacks something that the benchmark needs."""

    def estimate(self, cell: Cell) -> Estimate: ...

    def trial(self, cell: Cell, spawner: Spawner) -> Trial: ...
