"""A stand-in for the little of CuPy that gpujobs uses. It is for tests, and its rates mean nothing.

Put this folder's parent on PYTHONPATH. Arrays are NumPy's underneath, and RawKernel builds the
real source with g++. The GPU has one multiprocessor and 1 GiB, so give benchmarks a small `n`.
Like CuPy, it refuses to mix host and device arrays, and launches run only once they are awaited.
"""

import operator
from types import SimpleNamespace

import numpy as np

from cupy import cuda, standin
from cupy._kernel import RawKernel

__all__ = ["RawKernel", "asarray", "concatenate", "cuda", "empty", "ndarray"]
__version__ = "14.0.0+standin"


def _host(value):
    """What NumPy should see of an operand, once the queued launches have run."""
    standin.drain()
    if isinstance(value, ndarray):
        return value.memory
    if isinstance(value, int | float | np.generic):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def _operation(function):
    return lambda *operands: ndarray(np.asarray(function(*map(_host, operands))))


class ndarray:
    __array_ufunc__ = None

    def __init__(self, memory):
        self.memory = memory
        self.shape, self.size, self.nbytes = memory.shape, memory.size, memory.nbytes
        self.dtype = memory.dtype

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, index):
        return ndarray(np.asarray(self.memory[index]))

    def __setitem__(self, index, value):
        self.memory[index] = _host(value)

    def __int__(self):
        return int(_host(self))

    def reshape(self, *shape):
        return ndarray(self.memory.reshape(*shape))

    def fill(self, value):
        _host(self).fill(value)

    def astype(self, dtype):
        return ndarray(_host(self).astype(dtype))

    def get(self):
        return _host(self).copy()

    __abs__ = _operation(abs)
    __add__ = _operation(operator.add)
    __sub__ = _operation(operator.sub)
    __mul__ = __rmul__ = _operation(operator.mul)
    __matmul__ = _operation(operator.matmul)
    __le__ = _operation(operator.le)
    copy = _operation(np.copy)
    sum = _operation(np.sum)


def empty(shape, dtype=float):
    if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize > standin.MEMORY_BYTES:
        raise MemoryError(f"Out of memory allocating {shape} of {dtype}")
    return ndarray(np.full(shape, np.nan, dtype))


def asarray(a):
    return a if isinstance(a, ndarray) else ndarray(np.array(a))


def concatenate(tup):
    return ndarray(np.concatenate([_host(array) for array in tup]))


def get_default_memory_pool():
    # Memory goes straight back to NumPy, so the pool never holds a free block.
    return SimpleNamespace(free_all_blocks=lambda: None)
