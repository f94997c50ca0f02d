import sys

import pytest

WORK = "import time; data = b'x' * 200 * 2**20\nwhile time.process_time() < 0.5: pass"


def test_rusage_reports_the_programs_own_use_and_stays_apart_from_unprofiled_runs(user):
    done = user.run(
        "-m", *user.app([sys.executable, "-c", WORK]), "profiler=none,rusage", "devices=1"
    )
    profile = done.campaign.profiles()
    used = dict(profile[["name", "value"]].values)
    assert set(profile["profiler"]) == {"rusage"}
    assert 200 < used["peak_memory"] < 260
    assert used["user_time"] + used["system_time"] >= 0.5

    summary = done.campaign.summary().query("row == 'device'")
    assert summary[["profiler", "runs"]].values.tolist() == [["none", 1], ["rusage", 1]]
    assert not list(done.folder.rglob("*.profile"))


@pytest.mark.parametrize(
    ("script", "words"), [("exit 3", "exit status 3"), ("kill -SEGV $$", "Segmentation fault")]
)
def test_a_failure_shows_through_the_profiler(user, script, words):
    assert words in user.run(*user.shell(script), "profiler=rusage", expect=1).stderr
