"""Benchmark GPU clusters.

Public are `gpujobs.analysis`, `gpujobs.formats.fah` and `gpujobs.errors.InputError`, as far as
docs/reference.md lists them. Every other module is private, and changes without notice.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
