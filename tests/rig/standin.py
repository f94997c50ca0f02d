"""The tests' own view of the NVML stand-in, which does not go through gpujobs."""

import json
import subprocess
import sys

# On a real driver this fails at standinEpoch, before anything else is done.
_PRELUDE = """
import ctypes, json, time
import pynvml as nv
lib = ctypes.CDLL("libnvidia-ml.so.1")
lib.standinEpoch.restype = lib.standinTrueJoules.restype = ctypes.c_double
nv.nvmlInit()
gpus = [nv.nvmlDeviceGetHandleByIndex(index) for index in range(nv.nvmlDeviceGetCount())]
"""


class StandIn:
    def __init__(self, user, library_dir):
        self._user = user
        self._log = user.home / "nvml.log"
        user.environment.pop("CUDA_VISIBLE_DEVICES")
        user.environment |= {
            "LD_LIBRARY_PATH": str(library_dir),
            "NVML_STANDIN_LOG": str(self._log),
        }
        assert self.ask("lib.standinEpoch()") > 0
        user.environment.pop("GPUJOBS_READ_ONLY")
        # Only now, so that a test can still choose the board before the state file is made.
        self.switch(STATE=user.home / "nvml")

    def switch(self, **switches):
        self._user.environment |= {f"NVML_STANDIN_{k}": str(v) for k, v in switches.items()}

    def switch_by_rank(self, switches):
        """A GPU for each of these sets of a process's switches, so that one job has many cases."""
        self.switch(GPUS=len(switches))
        (self._user.home / "sitecustomize.py").write_text(
            "import os\n"
            "if rank := os.environ.get('PMI_RANK'):\n"
            f"    for name, value in {switches!r}[int(rank)].items():\n"
            "        os.environ['NVML_STANDIN_' + name] = str(value)\n"
        )
        self._user.environment["PYTHONPATH"] = str(self._user.home)

    def ask(self, expression, node=None):
        code = f"{_PRELUDE}print(json.dumps({expression}))"
        environment = self._user.environment | ({"SLURMD_NODENAME": node} if node else {})
        return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))

    def uuids(self, node=None):
        return self.ask("[nv.nvmlDeviceGetUUID(gpu) for gpu in gpus]", node)

    def limits_w(self, node=None):
        return self.ask("[nv.nvmlDeviceGetPowerManagementLimit(gpu) / 1e3 for gpu in gpus]", node)

    def are_locked(self, node=None):
        reasons = self.ask("[nv.nvmlDeviceGetCurrentClocksEventReasons(gpu) for gpu in gpus]", node)
        return [bool(mask & 0x2) for mask in reasons]

    def set_limit(self, index, limit_w):
        self.ask(f"nv.nvmlDeviceSetPowerManagementLimit(gpus[{index}], {limit_w * 1000})")

    def true_joules(self, index, start_s, end_s):
        since_epoch = f"lib.standinTrueJoules(gpus[{index}], ctypes.c_double(%r))"
        return self.ask(f"{since_epoch % float(end_s)} - {since_epoch % float(start_s)}")

    def calls(self):
        """Every attempt to change a GPU, as (call, gpu, first argument)."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [(call["call"], call["gpu"], call["args"][0]) for call in map(json.loads, lines)]
