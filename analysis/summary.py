"""Reduce the repeats of each cell: each device, then their sum, their mean and the slowest."""

import pandas as pd

from gpujobs.store.records import NOTE_SEPARATOR

# Repeats can land on other models of device, and a mean over those would describe neither.
_SERIES = ["cell", "hardware", "metric", "unit"]
_FIGURES = ["value", "power_w", "energy_j", "value_per_watt"]
_COLUMNS = [
    *_SERIES,
    *("row", "host", "device", "device_name", "runs", "value", "stdev", "power_w", "energy_j"),
    *("value_per_watt", "enforced_limit_w", "note"),
]


def summary_table(devices: pd.DataFrame, totals: pd.DataFrame) -> pd.DataFrame:
    """Sums are made run by run, in `totals`, before repeats are averaged here."""
    models = devices[["run_id", "device_name"]].drop_duplicates().sort_values("device_name")
    hardware = models.groupby("run_id")["device_name"].agg(" + ".join).rename("hardware")
    devices = devices.join(hardware, on="run_id").rename(columns={"mean_power_w": "power_w"})
    each = _over_repeats(devices, ["host", "device", "device_name"], ["enforced_limit_w"])
    summed = totals.join(hardware, on="run_id").rename(columns={"total_power_w": "power_w"})
    # A run that lost a rank has a mean over other devices, which is no repeat of the rest.
    is_fullest = summed["devices"] == summed.groupby(_SERIES)["devices"].transform("max")
    averaged = summed.assign(
        value=summed["mean"].where(is_fullest),
        power_w=summed["power_w"] / summed["devices"],
        energy_j=summed["energy_j"] / summed["devices"],
        note="",
    )

    direction = devices.groupby(_SERIES)["higher_is_better"].first().astype(bool)
    ranked = each.join(direction, on=_SERIES)
    speed = ranked["value"].where(ranked["higher_is_better"], -ranked["value"])
    slowest = each.loc[speed.sort_values(kind="stable").index].drop_duplicates(_SERIES)

    rows = pd.concat(
        [
            each.assign(row="device"),
            _over_repeats(summed).assign(row="sum"),
            _over_repeats(averaged).assign(row="mean"),
            slowest.assign(row="slowest", note=""),
        ],
        ignore_index=True,
    )
    # A stable sort keeps each series together, with its metrics and rows in the order above.
    rows["series"] = rows.groupby(_SERIES, sort=False).ngroup()
    return rows.sort_values(["cell", "series"], kind="stable", ignore_index=True)[_COLUMNS]


def _over_repeats(
    rows: pd.DataFrame, per: list[str] | None = None, also: list[str] | None = None
) -> pd.DataFrame:
    grouped = rows.groupby([*_SERIES, *(per or [])], sort=False)
    means = grouped[[*_FIGURES, *(also or [])]].mean()
    return means.assign(
        runs=grouped["value"].count(),
        stdev=grouped["value"].std(),
        note=grouped["note"].agg(_distinct_notes),
    ).reset_index()


def _distinct_notes(notes: "pd.Series[str]") -> str:
    parts = (part for note in notes for part in note.split(NOTE_SEPARATOR) if part)
    return NOTE_SEPARATOR.join(dict.fromkeys(parts))
