"""What every back end must do. It runs on the CPU, on the CuPy stand-in and on a real GPU."""

import time

import numpy as np
import pytest

from gpujobs.benchmarks.kernels import KERNELS, load
from gpujobs.errors import RunFailed, RunSkipped

# None is a multiple of a vector, a block or an unrolled loop.
SMALL_N = {"maxflops": 203, "triad": 100_003, "gemm": 131}
ITEM_BYTES = {"fp32": 4, "fp64": 8}

every_precision = pytest.mark.parametrize("precision", ITEM_BYTES)
every_kernel = pytest.mark.parametrize("name", KERNELS)


class Contract:
    backend: str

    def small(self, name, precision):
        return load(name, self.backend, precision, 1, SMALL_N[name])

    @every_kernel
    @every_precision
    def test_every_run_of_a_workload_verifies(self, name, precision):
        workload = self.small(name, precision)
        one_pass = workload.run(0).work
        for _ in range(2):
            before_s = time.monotonic()
            timing = workload.run(0.03)
            assert before_s <= timing.start_s <= timing.end_s - 0.03
            assert timing.end_s <= time.monotonic()
            assert timing.work >= one_pass
            workload.verify()
        assert workload.output.dtype.itemsize == ITEM_BYTES[precision]

    @every_precision
    def test_maxflops_counts_two_operations_for_each_step_of_each_chain(self, precision):
        workload = self.small("maxflops", precision)
        assert workload.run(0).work == 2 * 203 * workload.output.size

    @every_precision
    def test_triad_counts_two_reads_and_a_write_for_each_element(self, precision):
        assert self.small("triad", precision).run(0).work == 3 * 100_003 * ITEM_BYTES[precision]

    @every_precision
    def test_gemm_counts_two_n_cubed(self, precision):
        assert self.small("gemm", precision).run(0).work == 2 * 131**3

    @every_kernel
    @every_precision
    def test_the_smallest_problem_verifies(self, name, precision):
        workload = load(name, self.backend, precision, 1, 1)
        assert workload.run(0.01).work > 0
        workload.verify()

    @every_kernel
    @every_precision
    @pytest.mark.parametrize(("index", "error"), [(0, 0.01), (-1, -0.01), (77, float("nan"))])
    def test_one_corrupted_value_fails_verification(self, name, precision, index, error):
        workload = self.small(name, precision)
        workload.run(0)
        values = workload.output.reshape(-1)
        values[index] = values[index] + error
        with pytest.raises(RunFailed, match=f"{name} gave a wrong result"):
            workload.verify()

    @every_kernel
    @every_precision
    def test_the_output_of_an_earlier_run_fails_verification(self, name, precision):
        workload = self.small(name, precision)
        earlier = []
        for _ in range(3):
            earlier.append(workload.output.copy())
            workload.run(0)
        workload.verify()
        for stale in earlier:
            workload.output[...] = stale
            with pytest.raises(RunFailed, match=f"{name} gave a wrong result"):
                workload.verify()

    @every_precision
    @pytest.mark.parametrize("steps", [20_000, 20_002])
    def test_maxflops_fails_verification_if_it_is_off_by_one_step(self, precision, steps):
        counted, done = (load("maxflops", self.backend, precision, 1, n) for n in (20_001, steps))
        counted.verify()
        counted.output[...] = done.output
        with pytest.raises(RunFailed, match="20,001 steps"):
            counted.verify()

    @pytest.mark.parametrize(("name", "n"), [("triad", 10**15), ("gemm", 10**8)])
    def test_a_problem_that_does_not_fit_is_skipped(self, name, n):
        with pytest.raises(RunSkipped, match=r"needs [\d,.]+ GiB.* free\. Use a smaller"):
            load(name, self.backend, "fp32", 1, n)

    def test_gemm_agrees_with_a_product_in_fp64(self):
        workload = self.small("gemm", "fp32")
        workload.run(0.01)
        a, b, c = (
            matrix if self.backend == "cpu" else matrix.get()
            for matrix in (workload.a, workload.b, workload.output)
        )
        np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), rtol=0, atol=1e-4)
