"""docs/with_pandas.py and docs/with_h5py.py, on a campaign with an awkward history."""

import os
import subprocess
import sys

import pytest

from tests.rig.analysis_scripts import check_with_h5py, check_with_pandas
from tests.rig.campaigns import new_campaign, write_attempt

# No two runs give the same figure, so one from the wrong attempt shows.
PROGRAM = (
    "echo >>ran$GPUJOBS_RANK; n=$(wc -l <ran$GPUJOBS_RANK); sleep 0.3; echo other 1; "
    "echo speed $((100 * n + GPUJOBS_RANK)); [ $n != 6 ]"
)


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_both_scripts_agree_with_gpujobs_on_a_resumed_campaign_with_profiled_runs(user, gpus):
    axes = ("-m", "devices=2", "profiler=rusage,none", "power_limit=default,250", "repeats=2")
    done = user.run(*user.shell(PROGRAM, ["speed", "other"]), *axes, expect=1)
    assert user.type("resume", done.folder, "--failed").status == 0
    os.truncate(done.folder / "jobs/job0-attempt2/rank1.h5", 9000)
    assert user.type("resume", done.folder, "--failed").status == 0
    assert sorted(done.campaign.runs()["attempt"]) == [1] * 7 + [3]

    by_device = check_with_h5py(python, done.folder)
    assert list(by_device["runs"]) == [2] * 4
    assert by_device["value"].sum() * 2 == 2 * (500 + 700 + 800 + 1000) + 4
    assert check_with_pandas(python, done.folder)["value"].sum() == by_device["value"].sum()


def test_a_later_attempt_counts_only_if_every_rank_ran_the_run(tmp_path):
    folder = new_campaign(tmp_path / "c", "devices=2", "repeats=3")
    write_attempt(folder, [[1, 2, 4], [1, 2, 4]])
    write_attempt(folder, [[10, 20], [10]])
    write_attempt(folder, [[0, 0, 0]] * 2, {rank: {"status": "skipped"} for rank in (0, 1)})
    assert list(check_with_h5py(python, folder.path)["value"]) == pytest.approx([16 / 3] * 2)
