"""Each device's mean figure and watts in each cell, as CSV, with no need of gpujobs.

Usage: python with_h5py.py DIR. campaign-format.md has the layout, and the rules followed here.
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np

folder = Path(sys.argv[1])
plan = json.loads((folder / "plan.json").read_text())
if plan["format_version"] != 1 or plan["launcher"]["name"] == "import":
    sys.exit("This reads only measured campaigns of format 1.")
labels = [
    group["labels"] | ({"node": node} if node else {})
    for group in plan["cell_groups"]
    for node in (plan["nodes"] if group["each_node"] else [None])
]

stored = defaultdict(lambda: defaultdict(list))  # by run_id and attempt, a row for each rank
for path in sorted(folder.glob("jobs/*/rank*.h5")):
    try:
        with h5py.File(path, locking=False) as shard:
            about, results, metrics = dict(shard.attrs), shard["results"][:], shard["metrics"][:]
    except (OSError, KeyError, RuntimeError):
        print(f"Leaving out {path}, which is damaged.", file=sys.stderr)
        continue
    primary = {metric["run_id"]: metric for metric in metrics if metric["primary"]}
    for result in results:
        row = about["device"], result, primary.get(result["run_id"])
        stored[result["run_id"]][about["attempt"]].append(row)

figures = defaultdict(list)
for job in plan["jobs"]:
    ranks = job["placement"]["nodes"] * job["devices_per_node"]
    for run_id, cell in zip(job["runs"]["run_id"], job["runs"]["cell"], strict=True):
        # A resumed job may hold a run twice: take the latest attempt in which every rank ran it.
        ran = [
            rows
            for _, rows in sorted(stored[run_id].items())
            if len(rows) == ranks and rows[0][1]["status"] != b"skipped"
        ]
        if not ran or labels[cell]["profiler"] != "none":  # a profiler slows its program
            continue
        for device, result, metric in ran[-1]:
            if result["status"] == b"ok":
                # Where the scope is `job`, every device repeats the whole job's figure.
                key = cell, device, metric["scope"].decode(), metric["unit"].decode()
                figures[key].append((metric["value"], result["energy_j"] / result["seconds"]))

table = csv.writer(sys.stdout)
table.writerow(["cell", "labels", "device", "scope", "unit", "runs", "value", "power_w"])
for (cell, *names), runs in sorted(figures.items()):
    text = " ".join(f"{key}={value}" for key, value in labels[cell].items())
    table.writerow([cell, text, *names, len(runs), *np.mean(runs, axis=0)])
