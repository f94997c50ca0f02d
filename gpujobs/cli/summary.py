"""Show each device's throughput, then their sum, their mean and the slowest."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gpujobs.analysis import Campaign, load
from gpujobs.cli.parser import Parser
from gpujobs.cli.tables import FORMATS, aligned, figure, print_table
from gpujobs.store.plan import DEFAULT, cell_name
from gpujobs.store.records import NOTE_SEPARATOR, Status

_MAX_REASONS = 10
_MAX_NAMED = 6


def run(arguments: list[str]) -> int:
    parser = Parser("gpujobs summary", __doc__)
    parser.add_argument("campaign", type=Path, metavar="DIR")
    parser.add_argument("--format", choices=FORMATS, default="table", help="default: table")
    options = parser.parse_args(arguments)
    print_summary(load(options.campaign), options.campaign, options.format)
    return 0


def print_summary(campaign: Campaign, folder: Path, form: str = "table") -> None:
    runs = campaign.runs()
    if form == "table":
        print(*_for_people(campaign.summary(), runs, folder), sep="\n", flush=True)
    else:
        print_table(campaign.summary(), form)
    for line in _runs_without_figures(runs):
        print(line, file=sys.stderr)


def _for_people(summary: pd.DataFrame, runs: pd.DataFrame, folder: Path) -> Iterator[str]:
    labels = summary.columns[: summary.columns.get_loc("cell")]
    # A note that holds for every table is said once, at the end.
    notes = {key: _notes(rows) for key, rows in summary.groupby(["cell", "metric"], sort=False)}
    first = next(iter(notes.values()), [])
    general = [note for note in first if all(note in others for others in notes.values())]
    for key, rows in summary.groupby(["cell", "metric"], sort=False):
        head = rows.iloc[0]
        name = cell_name({k.removesuffix("_setting"): head[k] for k in labels if pd.notna(head[k])})
        yield f"{name}: {head['metric']}, {rows['runs'].max()} run(s)"
        yield from (f"  {line}" for line in _figures(rows))
        yield from (f"  Note: {note}." for note in notes[key] if note not in general)
        yield ""

    devices = summary[summary["row"] == "device"].drop_duplicates(["device", "device_name"])
    for model, count in devices["device_name"].value_counts(sort=False).items():
        yield f"Devices: {count} x {model}."
    if not summary.empty:
        yield "Figures are means over repeats, and spread is their standard deviation."
    yield from (f"Note: {note}." for note in general)
    counts = runs["status"].value_counts()
    tally = ", ".join(f"{counts[status]} {status}" for status in Status if status in counts)
    yield f"Campaign {folder}: {tally}."


def _figures(rows: pd.DataFrame) -> list[str]:
    unit = rows["unit"].iloc[0] or "value"
    has_power = rows["power_w"].notna().any()
    columns = {
        "device": [_row_name(row) for row in rows.itertuples()],
        "host": list(rows["host"].fillna("")),
        unit: list(map(figure, rows["value"])),
        "spread": list(map(_percent, rows["stdev"] / rows["value"].abs())),
        "watts": list(map(figure, rows["power_w"])),
        "joules": list(map(figure, rows["energy_j"])),
    }
    if rows["value_per_watt"].notna().any() or (not has_power and rows["row"].eq("sum").any()):
        columns[f"{unit} per W"] = list(map(figure, rows["value_per_watt"]))
    if rows["enforced_limit_w"].notna().any():
        columns["limit W"] = ["" if math.isnan(w) else f"{w:g}" for w in rows["enforced_limit_w"]]
    table = [list(columns), *zip(*columns.values(), strict=True)]
    return aligned(table, [index >= 2 for index in range(len(columns))])


def _row_name(row: Any) -> str:
    if row.row in ("sum", "mean"):
        return str(row.row)
    device = _short(row.device)
    return f"slowest ({device})" if row.row == "slowest" else device


def _short(device: str) -> str:
    """The start of a UUID is enough to tell GPUs apart, and devices= accepts it."""
    return device[:12] if device.startswith(("GPU-", "MIG-")) and device[12:13] == "-" else device


def _percent(share: float) -> str:
    return f"{share:.1%}" if math.isfinite(share) else "-"


def _notes(rows: pd.DataFrame) -> list[str]:
    """Each note once, naming its devices unless it is about all of them."""
    about: dict[str, list[str]] = {}
    for row in rows.itertuples():
        for note in filter(None, str(row.note).split(NOTE_SEPARATOR)):
            about.setdefault(note, []).append(_row_name(row))
    devices = (rows["row"] == "device").sum()
    summed, repeated = rows.loc[rows["row"] == "sum", "runs"].iloc[0], rows["runs"].max()
    notes = [
        note if names == ["sum"] or len(names) == devices else f"{_some(names)}: {note}"
        for note, names in about.items()
    ]
    return [*notes, f"the sum is of {summed} of the runs"] if 0 < summed < repeated else notes


def _runs_without_figures(runs: pd.DataFrame) -> Iterator[str]:
    """One line for each reason."""
    for status in (Status.SKIPPED, Status.INTERRUPTED, Status.FAILED):
        groups = list(runs[runs["status"] == status].groupby("reason", sort=False))
        for reason, rows in groups[:_MAX_REASONS]:
            yield f"{len(rows)} run(s) {status} ({_which(rows, runs)}): {reason}."
        if len(groups) > _MAX_REASONS:
            yield f"More runs {status} for other reasons: see `gpujobs export --table runs`."


def _which(rows: pd.DataFrame, runs: pd.DataFrame) -> str:
    """The axes that set `rows` apart from the rest, or else their ids."""
    apart = [
        f"{key}={_some(sorted(map(str, rows[key].unique())), ',')}"
        for key in ("benchmark", "profiler", "power_limit", "clock")
        if rows[key].nunique() < runs[key].nunique()
        and (key == "benchmark" or set(rows[key]) != {DEFAULT})
    ]
    return " ".join(apart) or f"run_id {_some(list(map(str, rows['run_id'])))}"


def _some(names: list[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return separator.join(names[:_MAX_NAMED]) + more
