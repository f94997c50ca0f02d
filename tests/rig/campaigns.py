"""Write campaigns with chosen figures through the real plan and store."""

from dataclasses import replace

from gpujobs.plan.build import build_plan
from gpujobs.plan.compose import Sweep
from gpujobs.plan.hydra_loader import Loader
from gpujobs.store.attempt import Attempt
from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.records import Metric, Result, ShardHeader
from gpujobs.store.shard import ShardWriter

RESULT = Result("ok", start_s=0, seconds=10, fixed_length=True, work=1, energy_j=3000)


def new_campaign(path, *arguments):
    plan = build_plan(Sweep(Loader(None), ["backend=cpu", *arguments]), arguments).plan
    return CampaignFolder.create(path, plan)


def new_attempt(folder):
    attempt = Attempt(folder.path, 0, len(folder.attempts()) + 1)
    attempt.folder.mkdir()
    return attempt


def open_shard(attempt, rank, device=None, model="Board"):
    header = ShardHeader(0, attempt.number, rank, "node", device or f"GPU-{rank}", model, "cuda")
    return ShardWriter(attempt.shard(rank), header, {})


def rate(value):
    return Metric("rate", "GFLOP/s", value, summable=True, higher_is_better=True, primary=True)


def write_attempt(folder, values_by_rank, changes_by_rank=None):
    """Each rank's values go to the job's runs in order."""
    job = folder.plan.jobs[0]
    attempt = new_attempt(folder)
    for rank, values in enumerate(values_by_rank):
        changes = dict((changes_by_rank or {}).get(rank, {}))
        shard = open_shard(
            attempt, rank, changes.pop("device", None), changes.pop("model", "Board")
        )
        for run, value in zip(job.runs, values, strict=False):
            shard.add_result(
                run, folder.plan.cells[run.cell], replace(RESULT, **changes), [rate(value)]
            )
        shard.close()
    return attempt
