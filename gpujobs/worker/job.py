"""A rank's life, from joining the world to leaving it."""

import os
import time
import traceback
from contextlib import closing, suppress
from datetime import UTC, datetime

from mpi4py import MPI

import gpujobs
from gpujobs.devices.base import READ_ONLY_VARIABLE, host_name
from gpujobs.errors import InputError
from gpujobs.store.attempt import Attempt, Event, Kind
from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.plan import Plan
from gpujobs.store.records import ShardHeader, Status
from gpujobs.store.shard import ShardWriter
from gpujobs.worker.binding import Binding, bind
from gpujobs.worker.rank import Rank
from gpujobs.worker.world import Stopped, World


def serve(attempt: Attempt) -> int:
    """Do this rank's part of a job, and return its exit status."""
    world = World(attempt.stop_request)
    world.catch_signals()  # after MPI has started, since its libraries install handlers too
    ending = Event(Kind.ENDED, status=Status.OK)
    all_went_well = False
    try:
        all_went_well = _run_job(world, attempt, CampaignFolder.open(attempt.campaign_dir).plan)
    except InputError as error:
        ending = Event(Kind.ENDED, str(error).rstrip("."), status=Status.FAILED)
    except Stopped as stop:
        ending = Event(Kind.ENDED, str(stop), status=Status.INTERRUPTED)
    except Exception as error:
        traceback.print_exc()
        reason = (
            f"rank {world.rank} on {host_name()} could not go on: {error}. "
            f"See {attempt.short(attempt.job_log)}"
        )
        world.stop_all(reason)
        ending = Event(Kind.ENDED, reason, status=Status.INTERRUPTED)
    with suppress(OSError):  # even with a full disk, the others must be waited for
        _tell(world, attempt, ending)
    if not world.leave():
        os._exit(1)  # MPI's shutdown would wait for ever on the collectives that were cut short
    return 0 if all_went_well else 1


def _run_job(world: World, attempt: Attempt, plan: Plan) -> bool:
    if plan.read_only:
        os.environ[READ_ONLY_VARIABLE] = "1"  # a site may keep variables from reaching a job
    job = plan.jobs[attempt.job]
    binding = bind(world, job)
    _tell(world, attempt, Event(Kind.STARTED, binding.announcement))
    all_went_well = True
    with (
        closing(_new_shard(world, attempt, binding)) as shard,
        closing(Rank(world, binding, attempt, shard)) as rank,
    ):
        for step in plan.steps(job):
            run_id, began_s = step.run.run_id, time.monotonic()
            _tell(world, attempt, Event(Kind.BEGAN, "", run_id, step.is_warmup))
            result = rank.take(step, plan.cells[step.run.cell])
            took_s = time.monotonic() - began_s
            finished = Event(
                Kind.FINISHED, result.reason, run_id, step.is_warmup, result.status, took_s
            )
            _tell(world, attempt, finished)
            all_went_well &= step.is_warmup or result.status != Status.FAILED
    return all_went_well


def _new_shard(world: World, attempt: Attempt, binding: Binding) -> ShardWriter:
    device = binding.device
    header = ShardHeader(
        attempt.job,
        attempt.number,
        world.rank,
        host_name(),
        device.uuid,
        device.name,
        device.backend,
    )
    context = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "gpujobs_version": gpujobs.__version__,
        "mpi_library": "{} {}.{}.{}".format(MPI.get_vendor()[0], *MPI.get_vendor()[1]),
        "world_size": world.size,
        **device.context(),
    }
    return ShardWriter(attempt.shard(world.rank), header, context)


def _tell(world: World, attempt: Attempt, event: Event) -> None:
    if world.rank == 0:
        attempt.add_event(event)
