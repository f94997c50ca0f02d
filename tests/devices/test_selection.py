"""Which devices a job gets."""

import os
import sys

import pytest

from gpujobs.devices.cpu import split_cores

CORES = os.sched_getaffinity(0)
AFFINITY = "import os; print('mask', sum(1 << core for core in os.sched_getaffinity(0)))"


@pytest.mark.parametrize("form", ["indices", "uuids", "short uuids"])
def test_caps_and_samples_follow_the_visible_gpus(user, gpus, form):
    gpus.switch(HIGH_W=150, LOW_W=150, SKEW_W=20)
    uuids = [gpus.uuids()[index] for index in (3, 1)]
    visible = {"indices": ["3", "1"], "uuids": uuids, "short uuids": [u[:12] for u in uuids]}[form]
    done = user.run(*user.probe(), "power_limit=250", CUDA_VISIBLE_DEVICES=",".join(visible))

    assert list(done.metric("gpu")["value"]) == [3, 1]
    assert list(done.metric("gpu")["device"]) == uuids
    assert {gpu for _, gpu, _ in gpus.calls()} == {1, 3}
    watts = done.campaign.telemetry().groupby("device")["power_w"].agg(set)
    assert dict(watts) == {uuids[0]: {210}, uuids[1]: {170}}


@pytest.mark.parametrize(
    ("devices", "variables", "numbers"),
    [
        ("2", {}, [0, 1]),
        ("[2,0]", {}, [2, 0]),
        ("[1]", {"CUDA_VISIBLE_DEVICES": "3,2"}, [2]),
        ("all", {"CUDA_VISIBLE_DEVICES": "2,9,1"}, [2]),
        ("all", {"NVML_STANDIN_VISIBLE": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, [2, 3]),
        ("[0,2]", {"NVML_STANDIN_LOST": "1"}, [0, 2]),
    ],
)
def test_devices_picks_among_the_visible_gpus(user, gpus, devices, variables, numbers):
    done = user.run(*user.probe(), f"devices={devices}", **variables)
    assert list(done.metric("gpu")["value"]) == numbers


def test_a_gpu_can_be_chosen_by_uuid_and_keeps_its_name(user, gpus):
    gpus.switch(NAME="Tesla Ünïcode 9000")
    done = user.run(*user.probe(), f"devices=[{gpus.uuids()[2]}]")
    assert done.metric("gpu")[["value", "device_name"]].values.tolist() == [
        [2, "Tesla Ünïcode 9000"]
    ]


@pytest.mark.parametrize(
    ("switch", "argument", "words"),
    [
        ({}, "devices=5", "more than the 4 GPU(s) visible"),
        ({}, "devices=[4]", "indices up to 3"),
        ({}, "devices=[GPU-nothing]", "matches 0 of the GPUs"),
        ({"LOST": 1}, "devices=all", "leave it out with devices=[0,2,3]"),
        ({"INIT_ERROR": 9}, "backend=auto", "did not start: Driver Not Loaded"),
        ({"INIT_ERROR": 18}, "backend=auto", "pass backend=cpu"),
        ({"GPUS": 0}, "backend=cuda", "backend=cuda needs a GPU"),
    ],
)
def test_gpus_that_are_not_there_are_bad_input(user, gpus, switch, argument, words):
    gpus.switch(**switch)
    assert words in user.refused(*user.probe(), argument)


def test_the_fall_back_to_the_cpu_is_announced(user, gpus):
    gpus.switch(GPUS=0)
    done = user.run(*user.app(["true"]))
    assert "These are CPU devices, because the NVIDIA driver lists no GPU" in done.stderr
    assert set(done.campaign.per_device()["backend"]) == {"cpu"}


def test_a_mig_slice_is_neither_capped_nor_credited_with_the_boards_energy(user, gpus):
    uuid = "MIG-5c89852c-d268-5a2b-9a40-0d5ac9c1d3f2"
    app = user.shell(f'test "$CUDA_VISIBLE_DEVICES" = {uuid} && sleep 0.5')
    done = user.run("-m", *app, "power_limit=default,250", CUDA_VISIBLE_DEVICES=uuid)

    assert "a MIG slice shares its board's limit" in done.stderr
    (row,) = done.campaign.per_device().itertuples()
    assert (row.device, row.power_limit, row.energy_source) == (uuid, "default", "")
    assert done.campaign.summed()["energy_j"].isna().all()
    assert gpus.calls() == []


def test_a_gpu_without_cupy_stops_a_built_in_benchmark_with_the_install_command(user, gpus):
    # What Python takes to mean "not installed", wherever CuPy really is.
    (user.home / "sitecustomize.py").write_text("import sys; sys.modules['cupy'] = None")
    message = user.refused("-m", "sweep", PYTHONPATH=str(user.home))
    assert f"{sys.executable} -m pip install 'cupy-cuda13x[ctk]'" in message


def test_cpu_devices_are_pinned_and_disjoint(user):
    done = user.run(*user.app([sys.executable, "-c", AFFINITY], ["mask"]))
    rows = done.metric("mask")
    assert len(rows) == min(2, len(CORES))
    assert (rows["value"] > 0).all()
    if max(CORES) < 53:  # the masks are exact as floats
        masks = [int(mask) for mask in rows["value"]]
        assert sum(masks) == masks[0] | masks[-1]
        assert sum(masks) & ~sum(1 << core for core in CORES) == 0


def test_cpu_devices_keep_to_the_cores_we_may_use_and_say_when_they_share(user):
    core = min(CORES)
    os.sched_setaffinity(0, {core})
    try:
        done = user.run(*user.app([sys.executable, "-c", AFFINITY], ["mask"]), "devices=3")
        alone = user.run(*user.app(["true"]))
    finally:
        os.sched_setaffinity(0, CORES)
    assert list(done.metric("mask")["value"]) == [1 << core] * 3
    assert done.metric("mask")["flags"].str.contains("shared_cores").all()
    assert "devices share cores" in done.stdout
    assert ["shared_cores" in flags for flags in alone.campaign.per_device()["flags"]] == [False]


@pytest.mark.parametrize(
    ("count", "groups"),
    [(1, [(0, 1, 2, 3, 4)]), (2, [(0, 1), (2, 3)]), (6, [(0,), (1,), (2,), (3,), (4,), (0,)])],
)
def test_cores_are_split_into_equal_groups(count, groups):
    offset = 100_000  # past any real core, so that this machine's topology plays no part
    expected = [tuple(core + offset for core in group) for group in groups]
    assert split_cores(range(offset, offset + 5), count) == expected
