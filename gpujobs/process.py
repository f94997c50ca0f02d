"""A rank's child processes. The rank itself never computes, so a crash costs only one run."""

import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpujobs.errors import RunFailed

POLL_S = 0.05
MAX_LINE_CHARS = 1 << 20  # a longer line is read in pieces, so that memory stays bounded
_GRACE_S = 1.0
_DRAIN_S = 5.0


@dataclass(frozen=True)
class Spawner:
    """How a benchmark starts a program: on the rank's device, under the run's profiler."""

    backend: str
    environment: Mapping[str, str]
    log: Path
    wrap: Callable[[Sequence[str]], Sequence[str]]
    attend: Callable[[], None]  # call this often while waiting; it raises if the job must stop

    def start(self, command: Sequence[str], pass_fds: Sequence[int] = ()) -> "Child":
        return Child(self, self.wrap(command), pass_fds)


class Child:
    def __init__(self, spawner: Spawner, command: Sequence[str], pass_fds: Sequence[int]) -> None:
        self._spawner = spawner
        self._exited = threading.Event()
        self._output_offset = spawner.log.stat().st_size
        self._log_failure: OSError | None = None
        self.start_s = self.end_s = time.monotonic()
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                # Not the log itself, which `echo >/dev/stderr` would open again and empty.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=spawner.environment,
                pass_fds=pass_fds,
                start_new_session=True,  # a group of its own, which can be ended as a whole
            )
        except OSError as error:
            raise RunFailed(f"cannot start {command[0]}: {error.strerror}") from error
        self._copier = threading.Thread(target=self._copy_output, daemon=True)
        self._copier.start()
        threading.Thread(target=self._note_exit, daemon=True).start()

    def wait(self, timeout_s: float | None = None) -> None:
        """Raises RunFailed unless the program ends with status 0 within `timeout_s` of now."""
        deadline_s = time.monotonic() + (timeout_s or float("inf"))
        while not self._exited.wait(POLL_S):
            self._spawner.attend()
            if time.monotonic() > deadline_s:
                self.close()
                raise RunFailed(f"it was still running at the timeout of {timeout_s:g} s")
        self.close()
        self._copier.join(_DRAIN_S)  # bounded, since a daemon that it started may hold the pipe
        if self._log_failure:
            raise RunFailed(f"its output could not be logged: {self._log_failure.strerror}")
        status = self._process.returncode
        if status in (-signal.SIGTERM, 128 + signal.SIGTERM):
            # Slurm signals a job's processes one by one, so our own TERM may be on its way.
            time.sleep(0.2)
            self._spawner.attend()
        if status:
            ending = f"exit status {status}" if status > 0 else f"{signal.strsignal(-status)}"
            last_lines = deque(filter(None, map(str.strip, self.output_lines())), maxlen=1)
            raise RunFailed(f"{ending}, after {last_lines[0][:200]!r}" if last_lines else ending)

    def output_lines(self) -> Iterator[str]:
        """What the program has printed, on either stream."""
        with self._spawner.log.open(encoding="utf-8", errors="replace") as log:
            log.seek(self._output_offset)
            yield from iter(lambda: log.readline(MAX_LINE_CHARS), "")

    def close(self) -> None:
        """End the program and all that it started."""
        if self._process.returncode is not None:
            return
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, ending)
            self._exited.wait(_GRACE_S)
        self._process.poll()  # not wait(): a process stuck in the driver must not hold up the rank

    def _copy_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            try:
                with self._spawner.log.open("ab") as log:
                    while piece := pipe.read(1 << 16):
                        log.write(piece)
                        log.flush()
            except OSError as error:
                self._log_failure = error

    def _note_exit(self) -> None:
        # WNOWAIT leaves the process id taken, so that close() cannot signal a stranger.
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self.end_s = time.monotonic()
        self._exited.set()
