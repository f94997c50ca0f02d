"""Questions to Slurm, and its answers."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from gpujobs.errors import InputError

_PATIENCE_S = 30
_MAX_NAMES_IN_A_QUERY = 1000  # one argument may be 128 KiB long
_FINAL_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|maint|future|inval|unknown|\*$")


class SchedulerError(Exception):
    pass


def require_slurm() -> None:
    for program in ("sbatch", "srun", "squeue", "scancel", "sinfo", "scontrol"):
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
    except OSError as error:
        raise SchedulerError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} did not answer in {_PATIENCE_S} s") from None
    if done.returncode:
        raise SchedulerError(" ".join(done.stderr.split()))
    return done.stdout


@dataclass(frozen=True)
class QueuedJob:
    job_id: str
    state: str
    reason: str

    @property
    def is_over(self) -> bool:
        return self.state in _FINAL_STATES

    @property
    def is_waiting(self) -> bool:
        return self.state == "PENDING" or self.state.startswith("REQUEUE")


def queue(names: Iterable[str]) -> dict[tuple[str, int], QueuedJob]:
    """The jobs of these names, by name and array task. One query, which needs no accounting."""
    wanted = set(names)
    only = [f"--name={','.join(sorted(wanted))}"] if len(wanted) <= _MAX_NAMES_IN_A_QUERY else []
    # Without --all, jobs in a hidden partition would seem to be gone.
    everything = ("--all", "--array", "--states=all")
    listing = ask("squeue", "--noheader", *everything, "--format=%j|%K|%i|%T|%r", *only)
    rows = (line.strip().split("|", 4) for line in listing.splitlines())
    return {
        (row[0], int(row[1]) if row[1].isdecimal() else 0): QueuedJob(*row[2:])
        for row in rows
        if row[0] in wanted
    }


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    is_default_partition: bool
    time_limit_s: float
    gpus: int
    trouble: str  # why it takes no jobs, if it does not


def nodes() -> list[Node]:
    """Each node, once for each of its partitions."""
    found = []
    listing = ask("sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%l|%G|%T|%E")
    for line in listing.splitlines():
        if len(row := line.strip().split("|", 5)) < 6:
            continue
        name, partition, time_limit, resources, state, reason = row
        # As in gpu:4, or gpu:a100:4(S:0-1),shard:16.
        gpus = re.findall(r"(?:^|,)gpu(?::[^:,(]+)*?:(\d+)(?=\(|,|$)", resources)
        trouble = f"{state} ({reason})" if _OUT_OF_SERVICE.search(state) else ""
        found.append(
            Node(
                name,
                partition.rstrip("*"),
                partition.endswith("*"),
                seconds_of(time_limit) or math.inf,
                sum(map(int, gpus)),
                trouble,
            )
        )
    return found


def cluster_name() -> str:
    found = re.search(r"^ClusterName\s*=\s*(\S+)", ask("scontrol", "show", "config"), re.MULTILINE)
    return found[1] if found else ""


def max_array_tasks() -> int:
    limits = re.findall(
        r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", ask("scontrol", "show", "config")
    )
    return max(1, min(map(int, limits), default=1))  # 0 turns arrays off


def seconds_of(time: str) -> float | None:
    """Any of Slurm's forms of a time limit, or None if it is not one."""
    if time.upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)):
        return None
    parts = [int(part) for part in found[2].split(":")]
    units_s = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    total_s = int(found[1] or 0) * 86400 + sum(map(math.prod, zip(parts, units_s, strict=False)))
    return 60 * math.ceil(total_s / 60) or math.inf  # Slurm keeps whole minutes, and 0 is no limit
