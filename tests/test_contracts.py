"""What each implementation of a seam must do. A new device, benchmark, profiler or launcher joins
the list of its test; those that are YAML files join by themselves."""

import math

import pytest

from gpujobs.plan.hydra_loader import BUILT_IN
from gpujobs.store.records import SENSORS


def options(group):
    return sorted(path.stem for path in BUILT_IN.glob(f"{group}/*.yaml"))


@pytest.mark.parametrize("visible", ["", "1,2", "MIG-a,MIG-b"], ids=["cpu", "nvidia", "mig"])
def test_a_device_has_an_identity_and_reads_each_sensor_or_says_why_not(user, gpus, visible):
    app = user.shell("sleep 0.3; touch $GPUJOBS_DEVICE")
    campaign = user.run(*app, "devices=2", CUDA_VISIBLE_DEVICES=visible).campaign
    samples = campaign.telemetry().groupby("device")
    assert campaign.per_device()["device"].nunique() == 2
    for row in campaign.per_device().itertuples():
        assert row.device_name
        assert (user.home / row.device).exists()
        for sensor in SENSORS:
            assert samples.get_group(row.device)[sensor].notna().any() != (sensor in row.note)


@pytest.mark.parametrize("benchmark", options("benchmark"))
def test_a_benchmark_gives_work_a_window_and_one_primary_metric_run_after_run(user, benchmark):
    own = "benchmark.command=[true]" if benchmark == "command" else "duration=0.1"
    devices = user.run(
        f"benchmark={benchmark}", own, "devices=1", "repeats=2"
    ).campaign.per_device()
    assert list(devices.groupby("run_id")["primary"].sum()) == [1, 1]
    assert all(
        0 < figure < math.inf for figure in devices[["work", "seconds", "value"]].values.flat
    )


@pytest.mark.parametrize("profiler", options("profiler"))
def test_a_profiler_passes_output_through_and_gives_entries_for_each_device(user, profiler):
    done = user.run(*user.shell("echo speed 3", ["speed"]), f"profiler={profiler}", "devices=2")
    assert list(done.metric("speed")["value"]) == [3, 3]
    assert done.campaign.profiles()["device"].nunique() == (0 if profiler == "none" else 2)


@pytest.mark.parametrize("launcher", options("launcher"))
def test_a_launcher_runs_one_world_in_the_working_folder(user, request, launcher):
    if launcher == "slurm":
        request.getfixturevalue("slurm")
    app = user.shell(
        "echo speed $GPUJOBS_RANK >rank$GPUJOBS_RANK; cat rank$GPUJOBS_RANK", ["speed"]
    )
    done = user.run(*app, f"launcher={launcher}", "backend=cpu", "devices=3")
    assert list(done.metric("speed")["value"]) == [0, 1, 2]
    assert (user.home / "rank2").exists()
    assert all(done.campaign.runs()["job_id"])
    assert not list(done.folder.rglob("*.pkl"))
