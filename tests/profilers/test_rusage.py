import sys

from tests.benchmarks.apps import sweep_of

WORK = "import time; data = b'x' * 200 * 2**20\nwhile time.process_time() < 0.5: pass"


def test_rusage_reports_the_programs_own_use_and_failure_apart_from_unprofiled_runs(user):
    apps = sweep_of(
        user.app([sys.executable, "-c", WORK]), user.shell("exit 3"), user.shell("kill -SEGV $$")
    )
    done = user.run(*apps, "profiler=none,rusage", "devices=1", expect=1)
    _, exited, crashed = done.campaign.runs().query("profiler == 'rusage'")["reason"]
    assert ("exit status 3" in exited, "Segmentation fault" in crashed) == (True, True)

    profile = done.campaign.profiles()
    used = dict(profile[["name", "value"]].values)
    assert set(profile["profiler"]) == {"rusage"}
    assert 200 < used["peak_memory"] < 260
    assert used["user_time"] + used["system_time"] >= 0.5

    summary = done.campaign.summary().query("row == 'device'")
    assert summary[["profiler", "runs"]].values.tolist() == [["none", 1], ["rusage", 1]]
    assert not list(done.folder.rglob("*.profile"))
