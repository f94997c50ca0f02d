"""Usage: kill_at_each_write.py FOLDER FINISHED_RUNS, with io_faults preloaded.

Makes FOLDER/1, FOLDER/2...: campaigns whose rank stored FINISHED_RUNS runs, and was killed at the
first, second... write of the next.
"""

import ctypes
import os
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.records import SENSORS
from tests.rig.campaigns import RESULT, new_attempt, new_campaign, open_shard, rate

SAMPLES = 100

if __name__ == "__main__":
    root, finished = Path(sys.argv[1]), int(sys.argv[2])
    plan = new_campaign(root / "template", "devices=1", f"repeats={finished + 1}").plan
    for nth in count(1):
        if not (pid := os.fork()):
            folder = CampaignFolder.create(root / str(nth), plan)
            shard = open_shard(new_attempt(folder), 0)
            for run in plan.jobs[0].runs:
                if run.run_id == finished:
                    ctypes.CDLL(None).ioFaultKillAt(ctypes.c_long(nth))
                shard.add_samples(run, [(n, *[run.run_id] * len(SENSORS)) for n in range(SAMPLES)])
                result = replace(RESULT, note=f"{run.run_id:>300}")
                shard.add_result(run, plan.cells[0], result, [rate(run.run_id)])
            os._exit(0)
        if os.waitpid(pid, 0)[1] == 0:
            break
