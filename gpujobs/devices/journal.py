"""A node-local record of what was changed on a device, written before the change is made.

Restoring a device is replaying its entry. So the same code ends each run, and repairs what a killed
job left behind.
"""

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpujobs.devices.base import Controls, Device, DeviceError, Unavailable, describe
from gpujobs.devices.routes import COMMAND_PATIENCE_S, routed
from gpujobs.errors import RunFailed, RunSkipped
from gpujobs.machine import SUBMISSION_VARIABLE, boot_id
from gpujobs.store import FORMAT_VERSION, refuse_newer
from gpujobs.store.files import from_object, write_json
from gpujobs.store.plan import Routes

FOLDER_VARIABLE = "GPUJOBS_JOURNAL_DIR"

# NVML keeps milliwatts, but a board may round to the watt.
LIMIT_TOLERANCE_W = 0.6


class NotRestored(RunFailed):
    """A device is left altered, and somebody has to be told."""


@dataclass(frozen=True)
class Entry:
    routes: Routes  # what changed the device can also change it back
    found_limit_w: float | None = None
    set_limit_w: float | None = None
    clock_locked: bool = False
    # Until then, in time.monotonic(), a command may yet make the change.
    pending_until_s: float = 0.0
    boot_id: str = field(default_factory=boot_id)
    submission: str = field(default_factory=lambda: os.environ.get(SUBMISSION_VARIABLE, ""))
    format_version: int = FORMAT_VERSION


class Journal:
    def __init__(self, folder: Path, device: Device) -> None:
        self._path = folder / f"{device.uuid}.json"
        self._device = device
        self._written: Entry | None = None

    def _write(self, entry: Entry) -> None:
        try:
            write_json(self._path, entry, mode=0o600)
        except OSError as error:
            raise Unavailable(f"cannot write {self._path}: {error.strerror}") from error
        self._written = entry

    @contextmanager
    def changing(self, entry: Entry, by_command: bool) -> Iterator[None]:
        """Make the change in here. A site's command can outlive the rank that started it."""
        until_s = time.monotonic() + COMMAND_PATIENCE_S if by_command else 0.0
        self._write(replace(entry, pending_until_s=until_s))
        try:
            yield
        except Unavailable:
            # Refused, so any lock on the device is somebody else's, and must stay.
            self._write(replace(entry, clock_locked=False))
            raise
        if by_command:
            self._write(entry)

    def replay(self) -> str:
        """Undo the entry, which stays until that has worked. Says what was done, if anything."""
        if not (entry := self._written or self._left_behind()):
            return ""
        controls = routed(self._device, entry.routes)
        self._wait_for_command(controls, entry)
        failures, kept_w = [], None
        commands = controls.commands_to_restore(entry.found_limit_w or 0)
        for undo, by_hand in zip((self._unlock_clock, self._restore_limit), commands, strict=True):
            try:
                kept_w = undo(controls, entry)
            except DeviceError as error:
                failures.append(f"{error}. Run `{by_hand}`")
        if failures:
            raise NotRestored(
                f"{describe(self._device)} could not be put back as it was found: "
                f"{'. '.join(failures)} as root"
            )
        self._path.unlink(missing_ok=True)
        self._written = None
        if kept_w is not None:
            return (
                f"{describe(self._device)} stays at {kept_w:g} W, which somebody has set since. "
                f"It was found at {entry.found_limit_w:g} W"
            )
        return f"Restored {describe(self._device)}"

    def _wait_for_command(self, controls: Controls, entry: Entry) -> None:
        """A new limit shows that its command is done. Of a clock lock there is no such sign."""
        while time.monotonic() < entry.pending_until_s:
            with suppress(DeviceError):
                if not entry.clock_locked and controls.power_limit_w() != entry.found_limit_w:
                    return
            time.sleep(0.1)

    def _left_behind(self) -> Entry | None:
        try:
            info = self._path.lstat()
            if not _is_ours_alone(info):
                raise NotRestored(
                    f"other users could have written {self._path}, so it is not replayed. Check "
                    f"the limit and clock of {describe(self._device)}, and then delete that file"
                )
            stored = json.loads(self._path.read_bytes())
            refuse_newer(self._path, stored["format_version"])
            entry = from_object(Entry, stored, routes=from_object(Routes, stored["routes"]))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError, AttributeError):
            entry = None  # entries are renamed into place, so only a crashed node tears one
        if not entry or entry.boot_id != boot_id():  # a reboot has undone it already
            self._path.unlink(missing_ok=True)
            return None
        return entry

    def _unlock_clock(self, controls: Controls, entry: Entry) -> None:
        if entry.clock_locked:
            controls.unlock_clock()

    def _restore_limit(self, controls: Controls, entry: Entry) -> float | None:
        """Returns the limit if it was left as somebody else has set it."""
        if entry.found_limit_w is None or entry.set_limit_w is None:
            return None
        now_w = controls.power_limit_w()
        if now_w == entry.found_limit_w:
            return None
        if not self._written and abs(now_w - entry.set_limit_w) > LIMIT_TOLERANCE_W:
            return now_w  # chosen since that job was killed, so it stands
        controls.set_power_limit(entry.found_limit_w)
        if abs((now_w := controls.power_limit_w()) - entry.found_limit_w) > LIMIT_TOLERANCE_W:
            raise Unavailable(f"its limit stays at {now_w:g} W")
        return None


def journaled_uuids(submission: str | None) -> Iterator[str]:
    """The devices that one submission's jobs, or any of this user's, have not put back."""
    for path in sorted(private_folder().glob("*.json")):
        with suppress(OSError, ValueError, KeyError):  # its job may be restoring it just now
            if not submission or json.loads(path.read_bytes())["submission"] == submission:
                yield path.stem


@contextmanager
def open_journal(device: Device, *, to_change: bool) -> Iterator[Journal]:
    """Hold a device's journal, so that no other job mistakes our limit for the one to restore."""
    folder = private_folder()
    try:
        lock = (folder / f"{device.uuid}.lock").open("a+")
    except OSError as error:
        raise Unavailable(f"cannot write in {folder}: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_EX if to_change else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunSkipped(
                f"another gpujobs job is measuring {describe(device)}. Run one at a time"
            ) from None
        except OSError as error:
            raise Unavailable(f"cannot lock a file in {folder}: {error.strerror}") from error
        yield Journal(folder, device)


def private_folder() -> Path:
    # Not $TMPDIR, which Slurm sites make anew for each job.
    folder = Path(os.environ.get(FOLDER_VARIABLE) or f"/tmp/gpujobs-{os.getuid()}")
    advice = f"Set {FOLDER_VARIABLE} to a node-local folder of your own"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        info = folder.lstat()
    except OSError as error:
        raise Unavailable(f"cannot make the journal {folder}: {error.strerror}. {advice}") from None
    if not (stat.S_ISDIR(info.st_mode) and _is_ours_alone(info)):
        raise Unavailable(f"other users could write to the journal {folder}. {advice}")
    return folder


def _is_ours_alone(info: os.stat_result) -> bool:
    return info.st_uid == os.getuid() and not info.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
