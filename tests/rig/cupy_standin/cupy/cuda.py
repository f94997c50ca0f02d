"""Devices and events."""

from cupy import standin


class Device:
    def __init__(self):
        self.attributes = {"MultiProcessorCount": 1, "L2CacheSize": 2**16}
        self.mem_info = (standin.MEMORY_BYTES, standin.MEMORY_BYTES)

    def synchronize(self):
        standin.drain()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._after = 0

    def record(self):
        self._after = standin.launched

    def synchronize(self):
        standin.drain(self._after)
