"""Run jobs on this machine. submitit's local tasks are not an MPI world, so one starts mpiexec."""

import importlib.metadata
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import submitit

from gpujobs import checks, components
from gpujobs.devices.base import DeviceError
from gpujobs.devices.limits import OutOfRange, requested_clock_mhz, requested_limit_w
from gpujobs.devices.selection import local_devices
from gpujobs.errors import InputError
from gpujobs.launchers.base import JobState, worker_command
from gpujobs.store.attempt import Attempt
from gpujobs.store.plan import Cell, Job, Placement

_TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_NO_TIME_LIMIT_MIN = 10**7
_STOP_PATIENCE_S = 40.0


class LocalLauncher:
    is_queued = False

    def __init__(self, mpiexec: Any) -> None:
        self._mpiexec = checks.texts("launcher.mpiexec", mpiexec) or (_embedded_mpiexec(),)
        self._jobs: dict[str, tuple[submitit.Job[int], str]] = {}

    def admit(self, placement: Placement, cells: Sequence[Cell]) -> int:
        if placement.nodes > 1:
            raise InputError(f"nodes={placement.nodes} needs a cluster. Add launcher=slurm.")
        if not shutil.which(self._mpiexec[0]):
            raise InputError(
                f"There is no executable {self._mpiexec[0]}. Install the mpich package with pip, "
                "or set launcher.mpiexec to your site's."
            )
        devices = local_devices(placement)
        for benchmark in {repr(cell.benchmark): cell.benchmark for cell in cells}.values():
            components.build(benchmark).check_machine(devices[0].backend)
        try:
            for power_limit, clock in dict.fromkeys((c.power_limit, c.clock) for c in cells):
                for device in devices:
                    with suppress(DeviceError):  # not bad input: the run will be skipped
                        requested_limit_w(power_limit, device)
                    with suppress(DeviceError):
                        requested_clock_mhz(clock, device)
        except OutOfRange as error:
            raise InputError(f"{error}.") from None
        return len(devices)

    def submit(self, job: Job, attempt: Attempt) -> str:
        command = [*self._mpiexec, "-n", str(job.ranks), *worker_command(attempt)]
        scratch = tempfile.mkdtemp(prefix="gpujobs-")  # submitit's pickles stay out of a campaign
        executor = submitit.LocalExecutor(scratch)
        executor.update_parameters(timeout_min=_NO_TIME_LIMIT_MIN)
        # On Ctrl-C submitit kills its task within a second. It inherits this mask, and so the
        # ranks get as long as they need to put their devices back.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINAL_SIGNALS)
        try:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            submitted = executor.submit(_run_mpiexec, command, attempt, visible)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        job_id = f"local-{submitted.job_id}"
        self._jobs[job_id] = submitted, scratch
        return job_id

    def states(self, job_ids: Sequence[str]) -> dict[str, JobState]:
        return {job_id: self._state(*self._jobs[job_id]) for job_id in job_ids}

    def cancel(self, job_ids: Sequence[str]) -> None:
        """Nothing to do: rank 0 and the task below both watch for the stop request."""

    def _state(self, job: submitit.Job[int], scratch: str) -> JobState:
        if not job.done():
            return JobState(is_over=False, text="")
        text = "its launcher was killed"
        if job.paths.result_pickle.exists():
            error = job.exception()
            text = f"mpiexec failed: {error}" if error else f"mpiexec exited with {job.result()}"
        shutil.rmtree(scratch, ignore_errors=True)
        return JobState(is_over=True, text=text)


def _embedded_mpiexec() -> str:
    """The mpich wheel's, which is not on PATH unless its environment is activated."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich") or ():
            if file.name == "mpiexec":
                return os.path.normpath(str(file.locate()))
    return "mpiexec"


def _run_mpiexec(command: list[str], attempt: Attempt, visible_gpus: str | None) -> int:
    """The submitit task."""
    # Seeing SLURM_*, mpiexec would spread over an allocation. And submitit hides every GPU.
    hidden = ("SLURM_", "SUBMITIT_", "CUDA_VISIBLE_DEVICES")
    environment = {name: os.environ[name] for name in os.environ if not name.startswith(hidden)}
    if visible_gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = visible_gpus
    with attempt.job_log.open("ab") as log:
        mpiexec = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,  # a second Ctrl-C would make it kill the ranks outright
        )
    deadline_s = float("inf")
    while mpiexec.poll() is None:
        if attempt.stop_request.exists():
            deadline_s = min(deadline_s, time.monotonic() + _STOP_PATIENCE_S)
        if time.monotonic() > deadline_s:
            mpiexec.kill()
        with suppress(subprocess.TimeoutExpired):
            mpiexec.wait(0.5)
    return mpiexec.returncode
