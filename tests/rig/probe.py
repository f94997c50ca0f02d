"""A mock application. It prints what it finds on its own GPU, as an application would see it."""

import argparse
import ctypes
import os
import signal
import time
from pathlib import Path

import pynvml

parser = argparse.ArgumentParser()
parser.add_argument("--sleep", type=float, default=0)
parser.add_argument("--fail-on-rank")
parser.add_argument("--ready", type=Path, help="a folder in which to leave the rank's process id")
parser.add_argument("--ignore-term", action="store_true")
parser.add_argument("--busy", action="store_true", help="put load on a GPU that starts idle")
options = parser.parse_args()

pynvml.nvmlInit()
uuid = os.environ["CUDA_VISIBLE_DEVICES"]
gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
print("gpu", pynvml.nvmlDeviceGetMinorNumber(gpu))
print("limit", pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1e3)
print("clock", pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM))
print("rate 3099.12", flush=True)
if options.ignore_term:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if options.ready:
    options.ready.mkdir(exist_ok=True)
    (options.ready / f"{os.environ['GPUJOBS_RANK']} {os.getppid()} {os.getpid()}").touch()
if options.busy:
    ctypes.CDLL("libnvidia-ml.so.1").standinSetBusy(gpu, 1)
time.sleep(options.sleep)
if options.busy:
    ctypes.CDLL("libnvidia-ml.so.1").standinSetBusy(gpu, 0)
print("ended", time.monotonic(), flush=True)
os._exit(3 if os.environ["GPUJOBS_RANK"] == options.fail_on_rank else 0)
