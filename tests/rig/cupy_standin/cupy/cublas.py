"""gemm, which drops to TF32's 10-bit inputs if the environment asked for it at load time."""

import os

import numpy as np

from cupy import ndarray, standin

TF32 = any(os.environ.get(name, "0") != "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))


def _as_multiplied(matrix):
    if TF32 and matrix.dtype == np.float32:
        return ((matrix.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return matrix


def gemm(transa, transb, a, b, out):
    if (transa, transb) != ("N", "N"):
        raise NotImplementedError("The stand-in does not transpose.")
    if not all(isinstance(m, ndarray) and m.dtype == a.dtype for m in (a, b, out)):
        raise TypeError("gemm takes device arrays of one type.")
    if not all(m.memory.flags.c_contiguous for m in (a, b, out)):
        raise ValueError("CuPy would copy a matrix that is not contiguous.")

    def launch():
        np.matmul(_as_multiplied(a.memory), _as_multiplied(b.memory), out=out.memory)
        standin.gemm_flop += 2 * out.size * a.shape[1]

    standin.enqueue(launch)
    return out
