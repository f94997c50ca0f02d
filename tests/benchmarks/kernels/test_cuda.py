"""The CUDA back end: compiled by NVRTC, run on the stand-in, and run on a GPU if there is one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpujobs.benchmarks.kernels import cuda, load
from tests.benchmarks.kernels.contract import Contract, every_kernel, every_precision

ROOT = Path(__file__).parents[3]
KERNEL_FILES = sorted(path.stem for path in Path(cuda.__file__).parent.glob("*.cu"))


@pytest.mark.parametrize("kernel", KERNEL_FILES)
@pytest.mark.parametrize(("dtype", "fma"), [("float32", b"fma.rn.f32"), ("float64", b"fma.rn.f64")])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_to_multiply_adds_of_its_precision(kernel, dtype, fma, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs cuda-bindings and NVRTC")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        pytest.skip(f"needs NVRTC: {error}")
    options = [text.encode() for text in (*cuda.compiler_options(dtype), f"-arch={architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(cuda.source(kernel).encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.rstrip(b"\0")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    assert f".entry {kernel}(".encode() in ptx
    assert ptx.count(fma) == ptx.count(b"fma.") > 0
    assert b".local" not in ptx
    if kernel == "maxflops":
        # The unrolled loop, and the loop for the steps that are left over.
        assert ptx.count(fma) == cuda.CHAINS_PER_THREAD * (64 + 1)


def run_on_stand_in(*arguments, **variables):
    if not shutil.which("g++"):
        pytest.skip("the CuPy stand-in needs g++")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/rig/cupy_standin")} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_host_code_keeps_the_contract_on_the_stand_in():
    checks = Path(__file__).with_name("standin_checks.py")
    result = run_on_stand_in("-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", checks)
    assert result.returncode == 0, result.stdout + result.stderr


def test_gemm_stays_in_fp32_when_the_environment_asks_for_tf32():
    script = (
        "from gpujobs.benchmarks.kernels import load; load('gemm', 'cuda', 'fp32', 1, 256).verify()"
    )
    result = run_on_stand_in("-c", script, CUPY_TF32="1", NVIDIA_TF32_OVERRIDE="1")
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@pytest.mark.usefixtures("real_gpu")
class TestRealGpu(Contract):
    backend = "cuda"

    @every_kernel
    @every_precision
    def test_the_default_size_verifies(self, name, precision):
        workload = load(name, "cuda", precision, 1, None)
        assert workload.run(0.5).work > 0
        workload.verify()
