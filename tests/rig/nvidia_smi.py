"""nvidia-smi's -pl, -lgc and -rgc, with the rights of root, on the stand-in only."""

import ctypes
import os
import sys

import pynvml

ctypes.CDLL("libnvidia-ml.so.1").standinEpoch  # noqa: B018  (a real driver stops us here)
os.environ.pop("NVML_STANDIN_NO_PERMISSION", None)
pynvml.nvmlInit()
_, name, action, *value = sys.argv[1:]
if name.isdecimal():
    gpu = pynvml.nvmlDeviceGetHandleByIndex(int(name))
else:
    gpu = pynvml.nvmlDeviceGetHandleByUUID(name)
if action == "-pl":
    pynvml.nvmlDeviceSetPowerManagementLimit(gpu, round(float(value[0]) * 1000))
elif action == "-lgc":
    pynvml.nvmlDeviceSetGpuLockedClocks(gpu, *map(int, value[0].split(",")))
else:
    assert action == "-rgc"
    pynvml.nvmlDeviceResetGpuLockedClocks(gpu)
