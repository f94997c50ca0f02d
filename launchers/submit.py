"""Hand a campaign's jobs to its launcher."""

import os
import secrets
from collections.abc import Sequence

from gpujobs import machine
from gpujobs.credentials import revealed
from gpujobs.devices.base import is_read_only
from gpujobs.errors import InputError
from gpujobs.launchers.base import Launcher
from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.plan import Job, Plan
from gpujobs.store.submission import Batch, Request, Submission, Submitter


def draft(
    folder: CampaignFolder,
    launcher: Launcher,
    jobs: Sequence[Job],
    earlier: Sequence[Submission] = (),
    redo: Sequence[str] = (),
) -> Submission:
    """The submission that would follow the `earlier` ones. Nothing is written."""
    number = earlier[-1].number + 1 if earlier else 1
    used = {launch.job: launch.first_attempt for s in earlier for launch in s.launches()}
    for attempt in folder.attempts() if earlier else ():
        used[attempt.job] = max(attempt.number, used.get(attempt.job, 0))
    # Jobs are found by name, and a copy of the campaign has the same id and numbers.
    name = f"{launcher.job_name}-{folder.plan.campaign_id}-{number}-{secrets.token_hex(3)}"
    batches = tuple(
        Batch(
            f"{name}-{index}",
            tuple(job.index for job in members),
            tuple(used.get(job.index, 0) + 1 for job in members),
        )
        for index, members in enumerate(launcher.batches(jobs))
    )
    pid = os.getpid()
    submitter = Submitter(
        machine.host_name(), machine.boot_id(), os.getuid(), pid, machine.start_ticks(pid)
    )
    request = Request(
        submitter,
        launcher.is_queued,
        launcher.cluster(),
        read_only=folder.plan.read_only or is_read_only(),
        redo=tuple(redo),
        batches=batches,
        origin=str(folder.path.resolve()),
    )
    return Submission(folder.path, number, request)


def submit(folder: CampaignFolder, launcher: Launcher, submission: Submission) -> bool:
    """Returns False, having done nothing, if another command has submitted in the meantime."""
    _require_secrets(folder.plan, submission)
    try:
        if not submission.claim(folder.plan):
            return False
        launcher.submit(folder.plan, submission)
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename or folder.path}: {error.strerror}. "
            "Check its permissions and free space."
        ) from error
    return True


def _require_secrets(plan: Plan, submission: Submission) -> None:
    """A resume may come from a shell that lacks them, and should not queue to find that out."""
    jobs = (plan.jobs[launch.job] for launch in submission.launches())
    for index in {run.cell for job in jobs for run in job.runs}:
        revealed([plan.cells[index].benchmark.options, plan.cells[index].profiler.options])
