"""Questions to Slurm, and its answers."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from gpujobs.errors import InputError
from gpujobs.launchers.base import JobState

_PATIENCE_S = 60
_FINAL_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}


class SchedulerError(Exception):
    pass


def require_slurm() -> None:
    for program in ("sbatch", "srun", "squeue", "scancel", "sinfo"):
        if not shutil.which(program):
            raise InputError(
                f"launcher=slurm needs {program}, which is not on PATH. Run this on a login node, "
                "load your site's Slurm module, or use launcher=local."
            )


def ask(*command: str) -> str:
    # Users set these to filter what they see at the prompt, which would hide jobs from us.
    filters = ("SQUEUE_", "SINFO_", "SCANCEL_")
    environment = {name: os.environ[name] for name in os.environ if not name.startswith(filters)}
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=_PATIENCE_S,
            start_new_session=True,  # so that a second Ctrl-C cannot kill scancel
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} did not answer in {_PATIENCE_S} s") from None
    if done.returncode:
        raise SchedulerError(" ".join(done.stderr.split()))
    return done.stdout


def job_states(job_ids: Sequence[str]) -> dict[str, JobState]:
    """One query for all the jobs. It needs no accounting database."""
    jobs = f"--jobs={','.join(job_ids)}"
    try:
        listing = ask("squeue", "--noheader", "--states=all", "--format=%i|%T|%r", jobs)
    except SchedulerError as error:
        if "Invalid job id" not in str(error):
            return {}  # a busy controller says nothing about the jobs
        listing = ""
    states = dict.fromkeys(job_ids, JobState(is_over=True, text="no longer known to Slurm"))
    for line in listing.splitlines():
        job_id, state, reason = [*line.strip().split("|", 2), "", ""][:3]
        if job_id in states:
            text = state if state != "PENDING" or reason == "None" else f"{state} ({reason})"
            states[job_id] = JobState(state in _FINAL_STATES, text)
    return states


def gpus_per_node() -> dict[str, set[int]]:
    """For each partition, the counts of GPUs that its nodes have. The default one ends in *."""
    counts: dict[str, set[int]] = {}
    for line in ask("sinfo", "--noheader", "--all", "--exact", "--format=%P|%G").splitlines():
        partition, _, resources = line.partition("|")
        # As in gpu:4, or gpu:a100:4(S:0-1),shard:16.
        gpus = re.findall(r"(?:^|,)gpu(?::[^:,(]+)*?:(\d+)(?=\(|,|$)", resources.strip())
        counts.setdefault(partition.strip(), set()).add(sum(map(int, gpus)))
    return counts
