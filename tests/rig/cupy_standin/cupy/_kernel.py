"""RawKernel: CUDA source built by g++ and run one thread after another, so without barriers."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import cupy
from cupy import standin

PRELUDE = """
#define __global__
static struct { unsigned x; } blockDim, blockIdx, threadIdx;
static inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
static inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
"""
LAUNCHER = """
extern "C" void launch(unsigned blocks, unsigned threads, {parameters}) {{
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {name}({names});
}}
"""
DTYPES = {"float": np.float32, "double": np.float64, "int": np.int32, "long long": np.int64}
# The widest load of a GPU thread, which faults on any other address.
ALIGNMENT_BYTES = 16


class RawKernel:
    def __init__(self, code, name, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self.code, self.name, self.options = code, name, options
        macros = dict(option.removeprefix("-D").split("=") for option in options)
        self._declared = re.search(rf'extern "C" __global__ void {name}\((.*?)\)', code, re.S)[1]
        self._parameters = []
        for declaration in self._declared.split(","):
            kind, star, name = re.match(r"\s*(?:const )?(.+?)(\*?) (\w+)$", declaration).groups()
            self._parameters.append((name, np.dtype(DTYPES[macros.get(kind, kind)]), bool(star)))

    @functools.cached_property
    def _launch(self):
        names = ", ".join(name for name, _, _ in self._parameters)
        launcher = LAUNCHER.format(parameters=self._declared, name=self.name, names=names)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder) / "kernel.so"
            flags = ["-O2", "-march=native", "-shared", "-fPIC", *self.options]
            subprocess.run(
                ["g++", *flags, "-o", library, "-x", "c++", "-"],
                input=PRELUDE + self.code + launcher,
                text=True,
                check=True,
            )
            return ctypes.CDLL(str(library)).launch

    def __call__(self, grid, block, args):
        if not all(isinstance(each, tuple) for each in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise ValueError(f"invalid launch configuration: {grid}, {block}")
        values = [_pass(arg, *kind) for arg, kind in zip(args, self._parameters, strict=True)]
        function = self._launch

        def launch():
            function(ctypes.c_uint(blocks), ctypes.c_uint(threads), *values)
            standin.threads_run += blocks * threads

        standin.enqueue(launch)


def _pass(value, name, dtype, is_pointer):
    """CuPy copies an argument's bytes unchecked. Here a mismatch is an error."""
    if not isinstance(value, cupy.ndarray if is_pointer else np.generic) or value.dtype != dtype:
        raise TypeError(f"{name} must be {dtype}{' array' * is_pointer}, not {value!r}")
    if not is_pointer:
        return np.ctypeslib.as_ctypes_type(dtype)(value.item())
    if not value.memory.flags.c_contiguous or value.memory.ctypes.data % ALIGNMENT_BYTES:
        raise ValueError(f"{name} is not contiguous and aligned")
    return value.memory.ctypes.data_as(ctypes.c_void_p)
