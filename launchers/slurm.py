"""Submit jobs to Slurm."""

import io
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from gpujobs import checks
from gpujobs.devices.selection import DEFAULT_CPU_DEVICES
from gpujobs.errors import InputError, suggest
from gpujobs.launchers import scheduler
from gpujobs.launchers.base import JobState, worker_command
from gpujobs.store.attempt import Attempt
from gpujobs.store.plan import Cell, Job, Placement

# Options that would break "one rank per device" or the campaign's files, and the key to use.
_OURS = {
    "nodes": "nodes",
    "ntasks": "nodes and devices",
    "ntasks-per-node": "devices",
    "output": "output",
    "error": "output",
    "array": "repeats",
}
_ASKS_FOR_GPUS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


class _ScriptExecutor(submitit.SlurmExecutor):
    """Submits a command, not a pickled function: the plan already holds all that a job needs.

    That also keeps submitit's signal handlers, which ignore TERM, out of the ranks.
    """

    def submit_command(self, command: str, keep_script_as: Path) -> str:
        script = self._make_submission_file_text(command, "")
        keep_script_as.write_text(script, errors="surrogateescape")
        with redirect_stderr(io.StringIO()):  # submitit prints what the exception says again
            return self._submit_command(command).job_id


class SlurmLauncher:
    is_queued = True

    def __init__(
        self,
        partition: Any,
        account: Any,
        qos: Any,
        constraint: Any,
        time: Any,
        mpi: Any,
        setup: Any,
        sbatch: Any,
        srun: Any,
    ) -> None:
        named = {"partition": partition, "account": account, "qos": qos, "constraint": constraint}
        self._options: dict[str, str | bool] = {
            **{k: _line(f"launcher.{k}", value) for k, value in named.items() if value is not None},
            "time": _time_limit(time),
            **_sbatch_options(sbatch),
        }
        self._srun = [] if mpi is None else [f"--mpi={_line('launcher.mpi', mpi)}"]
        self._srun += checks.texts("launcher.srun", srun)
        self._setup = checks.texts("launcher.setup", setup)

    def admit(self, placement: Placement, cells: Sequence[Cell]) -> int:
        scheduler.require_slurm()
        self._gpus_to_ask_for(placement)
        if isinstance(placement.devices, int):
            return placement.devices
        if isinstance(placement.devices, tuple):
            return len(placement.devices)
        return self._gpus_to_ask_for(placement) or DEFAULT_CPU_DEVICES

    def submit(self, job: Job, attempt: Attempt) -> str:
        options = {
            "job-name": "gpujobs",
            "output": _file_pattern(attempt.job_log),
            "no-requeue": True,  # a second start would find its shards taken
            # Ranks restore their devices on TERM, so they need no earlier warning.
            "signal": "USR2@0",
            **self._options,
        }
        gpus = self._gpus_to_ask_for(job.placement)
        if gpus and not any(name in options for name in _ASKS_FOR_GPUS):
            options["gpus-per-node"] = str(gpus)  # per task, cgroups would hide a rank's peers
        # From Slurm 22.05, srun no longer inherits this one from sbatch.
        cpus = [f"--cpus-per-task={n}" for n in [options.get("cpus-per-task")] if n]
        srun = ["srun", "--kill-on-bad-exit=1", *cpus, *self._srun, *worker_command(attempt)]
        with tempfile.TemporaryDirectory() as scratch, _outside_any_allocation():
            executor = _ScriptExecutor(scratch)
            executor.update_parameters(
                nodes=job.placement.nodes,
                ntasks_per_node=job.devices_per_node,
                # Carrying on after a failed `module load` would measure something else.
                setup=["set -e", *self._setup],
                stderr_to_stdout=True,
                use_srun=False,
                wckey=None,
                additional_parameters={k.replace("-", "_"): v for k, v in options.items()},
            )
            try:
                return executor.submit_command(shlex.join(srun), attempt.script)
            except (FailedJobError, FailedSubmissionError) as error:
                raise InputError(
                    f"Slurm refused a job of {job.placement.nodes} node(s) with "
                    f"{job.devices_per_node} device(s) each: {' '.join(str(error).split())}. "
                    "Check nodes, devices and the launcher's keys against `sinfo`."
                ) from None

    def states(self, job_ids: Sequence[str]) -> dict[str, JobState]:
        return scheduler.job_states(job_ids)

    def cancel(self, job_ids: Sequence[str]) -> None:
        with suppress(scheduler.SchedulerError):  # the stop request ends them all the same
            scheduler.ask("scancel", *job_ids)

    def _gpus_to_ask_for(self, placement: Placement) -> int:
        counts = self._gpu_counts - {0}
        if placement.backend == "cpu" or (placement.backend == "auto" and not counts):
            return 0
        if isinstance(devices := placement.devices, int):
            return devices
        if devices != "all" and all(isinstance(entry, int) for entry in devices):
            return max(map(int, devices)) + 1
        if len(counts) != 1:
            raise InputError(
                f"Cannot tell how many GPUs to ask for: this partition's nodes have "
                f"{checks.shown(sorted(self._gpu_counts))}. Give devices as a count, or choose "
                "a partition of like nodes with launcher.partition."
            )
        return counts.pop()

    @cached_property
    def _gpu_counts(self) -> set[int]:
        """The numbers of GPUs on the nodes that the job could get."""
        try:
            listed = scheduler.gpus_per_node()
        except scheduler.SchedulerError as error:
            raise InputError(f"Slurm does not answer: {error}. Try `sinfo`.") from None
        by_name = {name.rstrip("*"): counts for name, counts in listed.items()}
        asked = self._options.get("partition") or os.environ.get("SBATCH_PARTITION")
        default = [name.rstrip("*") for name in listed if name.endswith("*")]
        names = str(asked).split(",") if asked else default or list(by_name)
        for name in names:
            if name not in by_name:
                raise InputError(f"Slurm has no partition {name}. {suggest(name, by_name)}")
        return set().union(*(by_name[name] for name in names))


def _line(key: str, value: Any) -> str:
    if re.search(r"[\r\n]", text := checks.text(key, value)):
        raise checks.invalid(key, repr(text), "An sbatch option must be one line.")
    return text


def _time_limit(value: Any) -> str:
    text = checks.text("launcher.time", value)
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}|UNLIMITED|INFINITE", text, re.IGNORECASE):
        advice = "Use minutes, hours:minutes:seconds, or days-hours."
        raise checks.invalid("launcher.time", value, advice)
    return text


def _sbatch_options(listed: Any) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    for option in checks.texts("launcher.sbatch", listed):
        if not (found := re.fullmatch(r"--([a-z][a-z-]*)(?:[= ]([^\r\n]*))?", option)):
            advice = "List long options, one to an entry, as in [--exclusive, --mem=64G]."
            raise checks.invalid("launcher.sbatch", repr(option), advice)
        if found[1] in _OURS:
            raise InputError(f"launcher.sbatch cannot set --{found[1]}. Use {_OURS[found[1]]}.")
        options[found[1]] = True if found[2] is None else found[2]
    return options


def _file_pattern(path: Path) -> str:
    """`path` as Slurm must be given it, since it expands %j and the like."""
    if re.search(r"[\r\n\\]", str(path)):
        raise InputError(
            "Slurm cannot write to a path with a line break or a backslash. Choose another output."
        )
    return str(path).replace("%", "%%")


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """An enclosing job's variables, such as SLURM_CPU_BIND, would be applied to the new job."""
    inside = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if name.startswith("SLURM_") and name != "SLURM_CONF"]
    hidden = {name: os.environ.pop(name) for name in names if inside}
    try:
        yield
    finally:
        os.environ.update(hidden)
