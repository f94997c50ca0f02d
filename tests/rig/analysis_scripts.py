"""Run the scripts in docs/, and hold what they print against gpujobs' own tables."""

import io
from pathlib import Path

import pandas as pd
import pytest

from gpujobs.analysis import load

DOCS = Path(__file__).parents[2] / "docs"
# With this before it, a script that imports gpujobs fails.
_WITHOUT_GPUJOBS = "import sys; sys.modules['gpujobs'] = None\n"


def check_with_pandas(python, folder):
    """`python` runs the interpreter with these arguments, and returns what it printed."""
    theirs = _table(python("-c", (DOCS / "with_pandas.py").read_text(), folder))
    ours = _primary_and_unprofiled(folder).query("row in ('sum', 'job')")
    _assert_alike(theirs, ours, ["cell"], ["runs", "value", "stdev", "power_w", "value_per_watt"])
    return theirs


def check_with_h5py(python, folder):
    theirs = _table(python("-c", _WITHOUT_GPUJOBS + (DOCS / "with_h5py.py").read_text(), folder))
    campaign = load(folder)
    runs = campaign.summed().query("primary and profiler == 'none'")
    rows = campaign.per_device().merge(runs[["run_id", "metric"]], how="left", indicator=True)
    if set(runs["scope"]) == {"job"}:
        rows = rows.drop(columns="value").merge(runs[["run_id", "value"]])
    else:
        rows = rows.query("_merge == 'both'")
    ours = rows.groupby(["cell", "device"], as_index=False).agg(
        runs=("value", "size"), value=("value", "mean"), power_w=("mean_power_w", "mean")
    )
    _assert_alike(theirs, ours, ["cell", "device"], ["runs", "value", "power_w"])
    return theirs


def _table(printed):
    return pd.read_csv(io.StringIO(printed))


def _primary_and_unprofiled(folder):
    campaign = load(folder)
    primary = campaign.summed().query("primary and profiler == 'none'")[["cell", "metric"]]
    return campaign.summary().merge(primary.drop_duplicates())


def _assert_alike(theirs, ours, keys, figures):
    theirs, ours = theirs.sort_values(keys), ours.sort_values(keys)
    assert len(ours) > 0
    assert theirs[keys].values.tolist() == ours[keys].values.tolist()
    for name in figures:
        assert list(theirs[name]) == pytest.approx(list(ours[name]), nan_ok=True), name
