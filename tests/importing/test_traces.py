"""nvidia-smi's CSV and dmon."""

import math
import re

import pytest

from gpujobs.formats.text import MAX_LINE_CHARS
from tests.importing.texts import DMON, TRACE, trace_of

HEADER, _, BODY = TRACE.partition("\n")
BARE = re.sub(r" (W|MiB|MHz)\b", "", TRACE)
GERMAN = re.sub(r"(\d)\.(\d)", r"\1,\2", BARE.replace(", ", ";"))
QUOTED = '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1]


def joules(run):
    return [device.result.energy_j for device in run.devices]


def test_a_trace_is_one_run_with_its_energy_and_telemetry(importer):
    campaign = importer(path := importer.write("lj.csv", TRACE))
    (run,) = campaign.runs().itertuples()
    assert (run.benchmark, run.status, run.source) == ("lj", "ok", str(path))
    devices = campaign.per_device()
    figures = ["energy_j", "seconds", "mean_power_w", "enforced_limit_w", "mean_clock_mhz", "work"]
    assert devices[figures].to_numpy().tolist() == [
        [651, 4, 162.75, 250, 1400, 1],
        [160, 4, 40, 250, 135, 1],
    ]
    assert set(devices["flags"]) == {"integrated,unidentified"}
    assert campaign.summed()["energy_j"].item() == 811
    samples = campaign.telemetry().set_index("device").loc[devices["device"][1]]
    assert list(samples["time_s"]) == [0.25, 2.25, 4.25]
    assert set(samples["memory_used_bytes"]) == {3 * 2**20}
    assert samples["temperature_c"].isna().all()


SAVED = {
    "no units": BARE,
    "no units in the header either": re.sub(r" \[\w+\]", "", BARE),
    "columns reversed": re.sub(r".+", lambda m: ", ".join(m[0].split(", ")[::-1]), TRACE),
    "PowerShell": TRACE.replace("\n", "\r\n").encode("utf-16"),
    "byte-order mark": TRACE.encode("utf-8-sig"),
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": QUOTED,
    "points for thousands": GERMAN.replace("1410", "1.410"),
    "tabs": TRACE.replace(", ", "\t"),
    "a title": f"$ nvidia-smi --query-gpu=index,power.draw --format=csv\nMy test\n\n{TRACE}",
    "blank lines": TRACE.replace("\n", "\n\n") + ",,,,,,\n  \n",
    "a header for each row": "".join(f"{HEADER}\n{row}\n" for row in BODY.splitlines()),
    "capitals": TRACE.upper().replace("BOARD", "Board"),
    "no last line end": TRACE.rstrip(),
    "ISO dates": TRACE.replace("2026/03/04 ", "2026-03-04T"),
    "either day or month first": TRACE.replace("2026/03/04", "04/03/2026"),
    "German dates": GERMAN.replace("2026/03/04", "04.03.26").replace(",000", ""),
    "a named month": TRACE.replace("2026/03/04", "4 Mar 2026"),
    "a 12-hour clock": re.sub(
        r"2026/03/04 (\d\d)(\S+),", lambda m: f"3/4/2026 {int(m[1]) - 12}{m[2]} PM,", TRACE
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_trace_as_people_save_it_reads_like_the_clean_one(importer, form):
    (clean,), (saved,) = importer.runs(TRACE), importer.runs(SAVED[form])
    assert joules(saved) == [651, 160]
    assert [d.result.note for d in saved.devices] == [d.result.note for d in clean.devices]
    for column, values in clean.telemetry.items():
        assert list(saved.telemetry[column]) == list(values)


@pytest.mark.parametrize("word", ["[N/A]", "[Not Supported]", "[Unknown Error]", "N/A", ""])
def test_a_missing_reading_is_never_zero_and_spares_its_row(importer, word):
    (run,) = importer.runs(TRACE.replace("Board, 150.25 W", f"{word}, {word}"))
    assert joules(run) == [701, 160]
    assert math.isnan(run.telemetry["power_w"][2])
    assert run.telemetry["clock_mhz"][2] == 1410


def test_a_last_line_that_is_cut_anywhere_gives_no_wrong_reading(importer):
    whole = trace_of(["100.25", "100.25", "100.25"])
    for length in range(whole.rindex("2026") + 1, len(whole) - 1):
        (run,) = importer.runs(whole[:length])
        assert list(run.telemetry["power_w"]) == [100.25, 100.25]
        assert "unfinished last line" in run.devices[0].result.note


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (trace_of([50, 70], step_s=0), "same timestamp"),
        (trace_of([50, 70, 60]).replace("00:01", "00:09"), "backwards"),
        (trace_of([60]), "fewer than two"),
        (trace_of(["[N/A]", 60]), "not read twice"),
        ("power.draw [W]\n50\n70\n", "no timestamps"),
    ],
)
def test_energy_that_cannot_be_known_is_missing_with_the_reason(importer, text, cause):
    (device,) = importer.runs(text)[0].devices
    assert (math.isnan(device.result.energy_j), device.mean_power_w) == (True, 60)
    assert cause in device.result.note


@pytest.mark.parametrize(
    ("before", "after", "clocks_changed"),
    [
        ("2026/03/29 01:59", "2026/03/29 03:00", True),
        ("2026/10/25 02:59", "2026/10/25 02:00", True),
        ("26/03/13 23:59", "26/03/14 00:00", False),
        ("13/03/26 23:59", "14/03/26 00:00", False),
        ("01/02/2026 23:59", "02/02/2026 00:00", False),
    ],
)
def test_summer_time_and_midnight_add_no_energy(importer, before, after, clocks_changed):
    rows = f"{before}:58, 100\n{before}:59, 100\n{after}:00, 100\n{after}:01, 100\n"
    (run,) = importer.runs(f"timestamp, power.draw [W]\n{rows}")
    assert (joules(run), list(run.telemetry["time_s"])) == ([300], [0, 1, 2, 3])
    assert ("summer time" in run.devices[0].result.note) == clocks_changed


@pytest.mark.parametrize("hours", [1, 4])
def test_hourly_samples_are_no_change_of_summer_time(importer, hours):
    stamps = [(f"0{h}:00:00.{h}{gpu}", gpu) for h in range(hours + 1) for gpu in (0, 9)]
    rows = "".join(f"2026/01/31 {stamp}, {gpu}, 10\n" for stamp, gpu in stamps)
    (run,) = importer.runs(f"timestamp, index, power.draw\n{rows}")
    assert joules(run) == pytest.approx([36_001 * hours] * 2)


def test_a_gpu_that_loses_its_uuid_stays_one_gpu(importer):
    uuids = ["GPU-a", "[Unknown Error]", "GPU-a"]
    rows = "".join(f"2026/01/31 10:00:0{t}, 0, {uuid}, 100\n" for t, uuid in enumerate(uuids))
    (run,) = importer.runs(f"timestamp, index, uuid, power.draw\n{rows}")
    assert joules(run) == [200]


@pytest.mark.parametrize("sorted_by_gpu", [False, True])
def test_active_heeds_neither_the_order_of_rows_nor_a_stir_of_an_idle_gpu(importer, sorted_by_gpu):
    watts = [50] * 10 + [300] * 10 + [50] * 10, [20] * 2 + [26] * 4 + [20] * 24
    places = [(t, gpu) for t in range(30) for gpu in (0, 1)]
    places.sort(key=lambda place: place[sorted_by_gpu])
    rows = "".join(f"2026/01/31 10:00:{t:02}.25{g}, {g}, {watts[g][t]}\n" for t, g in places)
    (run,) = importer.runs(f"timestamp, index, power.draw\n{rows}", active=True)
    assert joules(run) == pytest.approx([2700, 180])


def test_a_number_after_a_point_stays_in_the_benchmark_s_name(importer):
    assert importer.runs(TRACE, name="dgemm_0.5")[0].labels["benchmark"] == "dgemm_0.5"


def test_a_gap_is_pointed_out(importer):
    (run,) = importer.runs(trace_of([10] * 5).replace("00:04", "10:03"))
    assert (joules(run), "gap of 600 s" in run.devices[0].result.note) == ([6030], True)


def in_bursts(*offsets_s):
    """100 W at these moments of each minute, for five minutes."""
    stamps = (f"2026/01/31 10:0{minute}:{s:06.3f}" for minute in range(5) for s in offsets_s)
    return "timestamp, power.draw [W]\n" + "".join(f"{stamp}, 100\n" for stamp in stamps)


@pytest.mark.parametrize("offsets_s", [(0, 1.004), (0, 1, 2, 3), (0, 5.01, 10.03)])
def test_a_logger_that_pauses_between_runs_is_not_taken_for_several_gpus(importer, offsets_s):
    (run,) = importer.runs(in_bursts(*offsets_s))
    assert joules(run) == pytest.approx([100 * (240 + offsets_s[-1])])


BURSTS = "timestamp, power.draw [W]\n" + "".join(
    f"2026/01/31 10:00:0{second}.00{gpu}, 50\n" for second in range(5) for gpu in range(4)
)
MIDNIGHT = (
    trace_of([1, 1]).replace("2026/01/31", "01/02/2026", 1).replace("2026/01/31", "02/02/2026")
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TRACE.replace("150.25 W", "15O.25 W"), "line 4: under power.draw [W], '15O.25 W' is not"),
        (TRACE.replace("150.25 W", "150 mW"), "line 4: under power.draw [W], '150 mW'"),
        (TRACE.replace("150.25", "-150"), "line 4: under power.draw [W], '-150 W' cannot be"),
        (TRACE.replace("150.25", "150,25"), "has 8 cell(s), and the header has 7"),
        (TRACE.replace(", 150.25 W", ""), "line 4: '2026/03/04 16:00:00.000, 0"),
        (TRACE.replace("150.25", "15\0\0").replace("Board", "B" * 200), "line 4: it has NUL"),
        (TRACE.replace("16:00:02.000", "16:61:02"), "line 6: '2026/03/04 16:61:02' is not a date"),
        (re.sub(r"2026\S+ \d\d:", "", TRACE), "line 2: '59:58.000' is not a date"),
        (TRACE.replace("[W]", "[mW]"), "line 1: power.draw [mW] is not in W"),
        (BODY + TRACE, "line 1: a row stands above"),
        (HEADER, "no whole row"),
        (BURSTS, "bursts of 4"),
        (in_bursts(0, 1), "bursts of 2"),  # which may be rounded
        (in_bursts(0, 0.7, 1.4), "bursts of 3"),
        (in_bursts(0, 0.01, 1, 1.01, 2, 2.01), "come in bursts of 2"),
        (MIDNIGHT, "line 2: '01/02/2026 10:00:00.000' could have its day or its month first"),
        ("timestamp;clocks.sm\n2026/01/31 10:00:00;1.410\n", "could be 1.41 or 1410"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_line(importer, text, message):
    assert message in importer.refusal(text)


def test_a_line_past_the_limit_is_refused(importer):
    assert "line 8: it has over" in importer.refusal(TRACE + "9" * 4 * MAX_LINE_CHARS)


def test_a_trace_of_several_blocks_keeps_its_rows_gpus_and_line_numbers(importer):
    padding = "x" * 4000
    rows = [
        f"2026/01/31 10:{t // 60:02d}:{t % 60:02d}, {padding}, {int(t >= 2500)}, 100\n"
        for t in range(3000)
    ]
    text = "timestamp, vbios_version, index, power.draw\n\n" + "".join(rows)
    assert joules(importer.runs(text)[0]) == [249_900, 49_900]
    assert importer.refusal(f"{text[:-4]}?\n").startswith("line 3002: ")


@pytest.mark.parametrize(("idle_w", "busy_w"), [(10, 30), (130, 420)])
def test_active_finds_the_busy_window_above_any_idle_level(importer, idle_w, busy_w):
    watts = [idle_w] * 10 + [busy_w] * 21 + [idle_w] * 10
    watts[3], watts[36] = 2 * busy_w, 1  # a spike and a dropout
    (run,) = importer.runs(trace_of(watts), active=True)
    result = run.devices[0].result
    assert (result.start_s, result.seconds, result.energy_j) == (10, 20, 20 * busy_w)
    assert run.samples == 41


def test_active_keeps_a_level_trace_whole_and_says_so(importer):
    (device,) = importer.runs(trace_of([21, 22, 23] * 4), active=True)[0].devices
    assert (device.result.seconds, "no busy window" in device.result.note) == (11, True)


def test_active_gives_an_idle_gpu_the_window_of_its_busy_neighbour(importer):
    rows = (
        f"2026/01/31 10:00:{t:02d}, {gpu}, {300 if gpu and 10 <= t <= 20 else 50}\n"
        for t in range(30)
        for gpu in range(2)
    )
    (run,) = importer.runs("timestamp, index, power.draw\n" + "".join(rows), active=True)
    assert joules(run) == [500, 3000]


@pytest.mark.parametrize("text", [DMON, re.sub(r"(?<=\S) +", ", ", DMON)], ids=["aligned", "csv"])
def test_dmon_crosses_midnight_and_its_dashes_are_missing(importer, text):
    (run,) = importer.runs(text)
    assert joules(run) == [500, 180]
    assert [device.result.max_temperature_c for device in run.devices] == [50, 35]
    assert math.isnan(run.telemetry["power_w"][3])


def test_gpus_of_two_files_are_the_same_only_by_uuid_or_by_host(importer):
    def devices(text, **options):
        return {device.identity.device for device in importer.runs(text, **options)[0].devices}

    assert len(devices(TRACE) | devices(BARE)) == 4
    on_host = {"name": "n1.csv", "pattern": "{host}"}
    assert devices(TRACE, **on_host) == devices(BARE, **on_host) == {"GPU 0 of n1", "GPU 1 of n1"}
    assert devices(TRACE.replace("index", "uuid").replace(", 1, ", ", GPU-b, ")) == {"0", "GPU-b"}
    assert devices(trace_of([1, 2])) == {"unknown"}


@pytest.mark.parametrize(
    ("name", "pattern", "labels", "repeat", "board"),
    [
        ("dgemm-dp-run-200-v100-P0-2", None, ("dgemm", "200", "default"), 2, "v100"),
        ("my-app-sp-run-250-p100-1005-0.csv", None, ("my-app", "250", "1005"), 0, "p100"),
        ("dgemm-dp-load-250-v100-P0-5000", None, ("dgemm", "250", "default"), None, "v100"),
        ("GV100-dvfs-lstm-757-1", None, ("lstm", "default", "757"), 1, "GV100"),
        ("a_b_clk900_r3.csv", "{benchmark}_clk{clock}_r{repeat}", ("a_b", "default", "900"), 3, ""),
        ("lj/x_187.5W.log", "{benchmark}/*_{power_limit}W", ("lj", "187.5", "default"), None, ""),
        ("cap70%.csv", r"cap(?P<power_limit>\d+%)", ("cap70%", "70%", "default"), None, ""),
    ],
)
def test_names_give_labels(importer, name, pattern, labels, repeat, board):
    (run,) = importer.runs(trace_of([1, 2]), name=name, pattern=pattern)
    assert tuple(run.labels[key] for key in ("benchmark", "power_limit", "clock")) == labels
    assert (run.repeat, run.devices[0].identity.device_name) == (repeat, board or "unknown")


def test_a_name_that_does_not_fit_the_pattern_is_refused(importer):
    assert "does not fit" in importer.refusal(TRACE, pattern="{benchmark}_clk{clock}")
