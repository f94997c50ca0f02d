"""What every launcher provides."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpujobs.store.attempt import Attempt
from gpujobs.store.plan import Cell, Job, Placement


@dataclass(frozen=True)
class JobState:
    is_over: bool
    text: str  # in the scheduler's words


class Launcher(Protocol):
    """Built from the keys of its YAML file, raising InputError for a bad one."""

    # Whether jobs go to a scheduler: all at once, and not tied to the submitter's terminal.
    is_queued: bool

    def admit(self, placement: Placement, cells: Sequence[Cell]) -> int:
        """The number of devices on each node. Raises InputError if the cells could not run."""

    def submit(self, job: Job, attempt: Attempt) -> str:
        """Start or queue the job, and return its id."""

    def states(self, job_ids: Sequence[str]) -> dict[str, JobState]:
        """Leaves out the jobs whose state cannot be learnt just now."""

    def cancel(self, job_ids: Sequence[str]) -> None:
        """Called after the jobs' stop requests are written, for those that may not see them."""


def worker_command(attempt: Attempt) -> list[str]:
    place = (attempt.campaign_dir, attempt.job, attempt.number)
    return [sys.executable, "-m", "gpujobs.worker", *map(str, place)]
