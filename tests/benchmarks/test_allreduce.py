"""allreduce through real MPI on CPU devices, and through the stand-ins on CUDA."""

import pytest

from gpujobs.benchmarks.allreduce.benchmark import bandwidths
from tests.rig.user import RIG
from tests.test_real_gpu import gpu_user  # noqa: F401

SMALL = ("benchmark=allreduce", "duration=0.3")
WORDS = 1_100_000  # more than a chunk


def figures(campaign):
    return campaign.summed().pivot(index="run_id", columns="metric", values="value")


@pytest.mark.parametrize(("ranks", "bus_gb_per_s"), [(2, 10), (4, 15), (16, 18.75)])
def test_bus_bandwidth_is_what_each_device_must_send(ranks, bus_gb_per_s):
    values = {metric.metric: metric.value for metric in bandwidths(10e9, ranks)}
    assert values == {"allreduce_busbw": bus_gb_per_s, "allreduce_algbw": 10}


def test_one_program_serves_every_repeat_and_gives_one_figure_for_the_job(user):
    sizes = f"benchmark.n={WORDS},{10**12}"
    done = user.run("-m", *SMALL, sizes, "devices=2", "repeats=2", "warmup=1")
    runs, totals = done.campaign.runs(), done.campaign.summed()
    assert list(runs["status"]) == ["ok", "ok", "skipped", "skipped"]
    assert "GiB on each device" in runs["reason"].iloc[-1]
    assert set(totals["scope"]) == {"job"}
    assert list(totals.loc[totals["primary"], "metric"]) == 2 * ["allreduce_busbw"]
    found, work = figures(done.campaign), totals.groupby("run_id")["work"].first()
    assert (work % (4 * WORDS) == 0).all()
    assert list(found["allreduce_algbw"]) == pytest.approx(list(work / found["wall_time"] / 1e9))
    logs = "".join(path.read_text() for path in done.folder.rglob("*.log"))
    assert logs.count("launching with") == 2  # once for each size
    assert not list(done.folder.glob("jobs/*/*/"))


def test_it_spans_two_nodes_with_no_settings_and_under_a_profiler(user, slurm):
    placing = ("launcher=slurm", "nodes=2", "devices=1", "backend=cpu")
    campaign = user.run("-m", *SMALL, "benchmark.n=1000", *placing, "profiler=none,rusage").campaign
    assert campaign.per_device()["host"].nunique() == campaign.profiles()["host"].nunique() == 2
    assert figures(campaign)["allreduce_busbw"].gt(0).tolist() == [True, True]


def test_one_device_and_opencl_are_skipped_with_the_reason(user):
    done = user.run("-m", *SMALL, "devices=1", "backend=cpu,opencl", expect=1)
    alone, opencl = done.campaign.runs()["reason"]
    assert "two or more devices" in alone
    assert "opencl back end has no library" in opencl


def test_nccl_joins_each_ranks_own_gpu_and_one_wrong_bit_fails_the_run(user, gpus):
    # Loading makes the first call, and so short a window makes only one more.
    settings = ("benchmark=allreduce", "duration=0.001", f"benchmark.n={WORDS}", "devices=[3,1]")
    faults = {"PYTHONPATH": str(RIG / "cupy_standin"), "NCCL_STANDIN_CORRUPT_FROM": "3"}
    campaign = user.run(*settings, "repeats=2", expect=1, **faults).campaign
    runs = campaign.runs()
    assert list(runs["status"]) == ["ok", "failed"]
    assert f"1 of 1,100,000 sums differ on {gpus.uuids()[1]}" in runs["reason"].iloc[1]
    assert campaign.per_device()["device"].nunique() == 2


@pytest.mark.gpu
def test_nccl_on_real_gpus(gpu_user):  # noqa: F811
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    settings = ("benchmark=allreduce", "backend=cuda", "power_limit=default", "duration=2")
    campaign = gpu_user.run(*settings).campaign
    assert 0.5 < figures(campaign)["allreduce_busbw"].item() < 2000
