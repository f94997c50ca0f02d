"""The CUDA host code on the CuPy stand-in. test_cuda.py runs this file in its own process."""

import cupy
import numpy as np
import pytest
from cupy import standin

from gpujobs.benchmarks.kernels import cuda, load
from gpujobs.errors import RunFailed
from tests.benchmarks.kernels.contract import Contract, every_kernel


@pytest.fixture(autouse=True)
def _fresh_stream():
    standin.drain()
    standin.lose_launch = None


class TestStandIn(Contract):
    backend = "cuda"

    @every_kernel
    def test_a_run_keeps_a_bounded_queue_and_leaves_the_device_idle(self, name):
        workload = self.small(name, "fp32")
        standin.deepest_queue = 0
        workload.run(0.3)
        assert 2 <= standin.deepest_queue <= cuda.MAX_QUEUED_LAUNCHES
        assert not standin.pending

    def test_gemm_reports_the_operations_that_the_device_ran(self):
        workload = self.small("gemm", "fp32")
        standin.gemm_flop = 0
        assert workload.run(0.1).work == standin.gemm_flop

    def test_maxflops_reports_the_steps_that_the_device_ran(self):
        workload = self.small("maxflops", "fp32")
        standin.threads_run = 0
        work = workload.run(0.1).work
        assert work == standin.threads_run * cuda.CHAINS_PER_THREAD * workload.n * 2

    @every_kernel
    def test_a_run_whose_launch_never_happens_fails_verification(self, name):
        workload = self.small(name, "fp32")
        standin.lose_launch = standin.launched + 1
        workload.run(0)
        with pytest.raises(RunFailed):
            workload.verify()

    def test_maxflops_fails_verification_if_one_launch_of_many_is_lost(self):
        workload = self.small("maxflops", "fp32")
        standin.lose_launch = standin.launched + 2
        workload.run(0.3)
        with pytest.raises(RunFailed):
            workload.verify()


def test_the_stand_in_refuses_an_integer_of_the_wrong_width():
    kernel = cupy.RawKernel(cuda.source("triad"), "triad", cuda.compiler_options("float32"))
    array = cupy.empty(4, "float32")
    with pytest.raises(TypeError, match="n must be int64"):
        kernel((1,), (1,), (array, array, array, np.float32(1), np.int32(4)))


def test_gemm_in_tf32_fails_verification():
    from cupy import cublas

    cublas.TF32 = True
    try:
        with pytest.raises(RunFailed, match="lower precision"):
            load("gemm", "cuda", "fp32", 1, 1024).verify()
    finally:
        cublas.TF32 = False
