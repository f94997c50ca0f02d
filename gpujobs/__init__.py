"""Benchmark GPU clusters. The Python interface for users is `gpujobs.analysis`."""

__version__ = "0.1.0"
