"""The summary of more devices than anybody reads."""

import subprocess
import sys
from pathlib import Path

from gpujobs.analysis import load
from gpujobs.cli import summary
from gpujobs.cli.layout import figure
from tests.rig.campaigns import new_campaign, write_attempt

GENERATOR = Path(__file__).parents[2] / "benchmarks" / "scale_campaign.py"


def printed(path, capsys):
    assert summary.run([str(path)]) == 0
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_a_table_lists_the_slowest_the_median_and_the_fastest_but_counts_all(tmp_path, capsys):
    folder = new_campaign(tmp_path / "c", "devices=65", "repeats=1")
    write_attempt(folder, [[1064 - rank] for rank in range(65)], {9: {"note": "it was hot"}})
    lines = printed(folder.path, capsys)
    assert [line.partition(" - ")[0] for line in lines[2:12]] == [
        *(f"GPU-{64 - place} node 1,00{place}" for place in range(5)),
        "median (GPU-32) node 1,032",
        "fastest (GPU-0) node 1,064",
        "sum 67,080",
        "mean 1,032",
        "slowest (GPU-64) node 1,000",
    ]
    assert {"Devices: 65 x Board.", "Note: GPU-9: it was hot."} < set(lines)
    assert any("--format csv lists all" in line for line in lines)


def test_many_nodes_share_a_table_in_which_sums_stay_each_nodes_own(tmp_path, capsys):
    subprocess.run([sys.executable, GENERATOR, tmp_path, "--nodes=17", "--repeats=1"], check=True)
    lines = printed(tmp_path, capsys)
    headings = [line for line in lines if line.endswith("1 run(s) on each of 17 nodes")]
    assert (len(headings), "node=" in lines[0]) == (10, False)
    assert lines[2].startswith("GPU-simulated-node0000-0 node0000")

    sums = load(tmp_path).summed().query("benchmark == 'gemm' & power_limit == 'default' & primary")
    sums = sums.sort_values("sum")[["node", "sum"]].to_numpy()
    for rank, (node, value) in {"slowest": sums[0], "median": sums[8], "fastest": sums[16]}.items():
        assert any(line.startswith(f"{rank} sum ({node}) {figure(value)} ") for line in lines[:14])
    glance = next(line for line in lines if line.startswith("gemm default sgemm_n"))
    assert glance.split()[-2] == figure(sums[8][1])
    assert lines[-1].endswith("170 ok.")


def test_the_glance_has_no_column_of_dashes(tmp_path, capsys):
    folder = new_campaign(tmp_path / "c", "devices=2", "repeats=1", "+node=a,b,c,d,e,f")
    write_attempt(folder, [[1] * 6, [2] * 6], {1: {"start_s": 20}})  # so there is no sum
    lines = printed(folder.path, capsys)
    head = lines.index("node metric unit slowest mean")
    assert lines[head + 1] == "a rate GFLOP/s 1.000 1.500"
