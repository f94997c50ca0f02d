"""Each cell's figure, watts and their ratio for all its devices together, as CSV.

Usage: python with_pandas.py DIR. results.md has the columns of every table.
"""

import sys

from gpujobs.analysis import load

runs = load(sys.argv[1]).summed()  # each ok run and metric, from the attempt that counts
runs = runs[runs["primary"] & (runs["profiler"] == "none")]  # a profiler slows its program

labels = [name for name in ("benchmark", "power_limit", "clock", "node") if name in runs]
cells = runs.groupby(["cell", *labels, "unit"], dropna=False).agg(
    runs=("value", "count"),
    value=("value", "mean"),  # NaN where the devices' figures may not be added
    stdev=("value", "std"),
    power_w=("total_power_w", "mean"),
    value_per_watt=("value_per_watt", "mean"),
)
cells.to_csv(sys.stdout)
