"""Undo what killed jobs left on this node. As a program, this is Slurm's task epilog.

The epilog has only KillWait seconds, so this module must import little.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from gpujobs.devices.base import Device, DeviceError, DeviceLost, Unavailable, describe
from gpujobs.devices.journal import NotRestored, journaled_uuids, open_journal
from gpujobs.devices.vendors import gpu_by_uuid
from gpujobs.errors import RunSkipped
from gpujobs.machine import RANK_VARIABLE, SUBMISSION_VARIABLE, kill_processes_with
from gpujobs.store import NewerFormatError


@dataclass(frozen=True)
class Repair:
    text: str
    has_failed: bool = False
    is_elsewhere: bool = False  # the GPU is another job's, or out of this process's reach
    is_held: bool = False  # its journal is locked
    is_newer: bool = False  # its journal is in a format that we cannot read


def repair(submission: str | None = None) -> Iterator[Repair]:
    """Given a submission's name, only the devices of its jobs are touched."""
    try:
        uuids = list(journaled_uuids(submission))
    except Unavailable as reason:
        yield Repair(f"The journal is not used: {reason}", has_failed=True, is_elsewhere=True)
        return
    for uuid in uuids:
        try:
            device = gpu_by_uuid(uuid)
            with open_journal(device, to_change=True) as journal:
                # A job repairs only its own GPUs, but by now these may be another user's.
                if not submission and (pids := _users_of(device)):
                    text = f"{describe(device)} is in use by process {pids[0]}, and was left alone"
                    yield Repair(f"{text}. Run this again once it is free", has_failed=True)
                elif done := journal.replay():
                    yield Repair(done)
        except RunSkipped:
            text = f"{uuid} belongs to a live job, and was left alone"
            yield Repair(text, is_elsewhere=True, is_held=True)
        except NotRestored as error:
            yield Repair(str(error), has_failed=True)
        except NewerFormatError as error:
            yield Repair(str(error).rstrip("."), has_failed=True, is_newer=True)
        except DeviceError as error:
            text = f"{uuid} may be left altered, but cannot be reached from here: {error}"
            yield Repair(text, has_failed=True, is_elsewhere=not isinstance(error, DeviceLost))


def _users_of(device: Device) -> list[int]:
    with suppress(Unavailable):
        return device.controls().process_ids()
    return []


if __name__ == "__main__":
    # Without cgroups, Slurm loses track of the programs of a rank that was killed.
    own = {name: os.environ[name] for name in (SUBMISSION_VARIABLE, "SLURM_JOB_ID")}
    kill_processes_with(own | {RANK_VARIABLE: os.environ["SLURM_PROCID"]}, patience_s=0.5)
    for done in repair(os.environ[SUBMISSION_VARIABLE]):
        if not done.is_elsewhere:
            print(f"{done.text}.", flush=True)
