"""What every launcher provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpujobs.machine import python_running
from gpujobs.store.plan import Cell, Job, Placement, Plan
from gpujobs.store.submission import Submission


@dataclass(frozen=True)
class TimeLimit:
    total_s: float
    usable_s: float  # what is left for runs, between start-up and the warning signal


class Launcher(Protocol):
    """Built from the keys of its YAML file, raising InputError for a bad one."""

    # Whether jobs go to Slurm: all at once, and not tied to the submitter's terminal.
    is_queued: bool
    job_name: str
    time_limit: TimeLimit

    def require_tools(self) -> None:
        """Raise InputError unless jobs can be submitted from here. A preview does not ask."""

    def cluster(self) -> str:
        """The name of the cluster that jobs go to, if there is one."""

    def node_names(self) -> list[str]:
        """The nodes that `nodes=each` stands for."""

    def admit(self, placement: Placement, cells: Sequence[Cell]) -> int:
        """The number of devices on each node. Raises InputError if the cells could not run."""

    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """The jobs, in groups that can be sent together."""

    def script(self, plan: Plan, submission: Submission, batch: int) -> str:
        """What would be run for a batch, for people to read."""

    def submit(self, plan: Plan, submission: Submission) -> None:
        """Start or queue each batch and record its id, or record why its jobs were not sent."""


def worker_command(submission: Submission, batch: int) -> list[str]:
    """All but the last argument, which is the task."""
    place = (submission.campaign_dir, submission.number, batch)
    return [*python_running("gpujobs.worker"), *map(str, place)]
