"""What is the same on every back end: the catalogue, bad requests and the launch loop."""

import subprocess
import sys
import time

import pytest

from gpujobs.benchmarks.kernels import KERNELS, load
from gpujobs.benchmarks.kernels.backend import Task, repeat
from gpujobs.errors import InputError


def test_importing_the_package_loads_no_array_library():
    script = (
        "import sys, gpujobs.benchmarks.kernels;"
        "print(sorted({'numpy', 'numba', 'cupy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_metrics_keep_the_names_and_units_that_scripts_rely_on():
    assert {
        name: (k.metrics["fp32"], k.metrics["fp64"], k.unit) for name, k in KERNELS.items()
    } == {
        "maxflops": ("maxspflops", "maxdpflops", "GFLOP/s"),
        "triad": ("triad_bandwidth", "triad_bandwidth", "GB/s"),
        "gemm": ("sgemm_n", "dgemm_n", "GFLOP/s"),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gem", "cpu", "fp32", 1, None), "Did you mean gemm"),
        (("gemm", "rocm", "fp32", 1, None), "no back end rocm"),
        (("gemm", "cpu", "fp16", 1, None), "Choose from: fp32, fp64"),
        (("gemm", "cpu", "fp32", 5, None), "size=5"),
        (("gemm", "cpu", "fp32", 1, 0), "benchmark.n=0"),
    ],
)
def test_a_bad_request_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        load(*arguments)


@pytest.mark.parametrize("max_queued", [1, 64])
def test_launches_go_round_the_items_in_order_and_all_are_counted(max_queued):
    launches = []

    def launch(first, stop):
        launches.append((first, stop))
        time.sleep((stop - first) * 1e-6)

    done = repeat(Task(5003, launch), time.monotonic(), 0.1, max_queued=max_queued)
    assert launches[0] == (0, 5003)
    assert done == sum(stop - first for first, stop in launches)
    assert [first for first, _ in launches[1:]] == [stop % 5003 for _, stop in launches[:-1]]
    assert all(first % 16 == 0 and first < stop for first, stop in launches)
