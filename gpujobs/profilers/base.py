"""What every profiler provides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from gpujobs.store.records import ProfileEntry


class Profiler(Protocol):
    """Built from the keys of its YAML file, raising InputError for a bad one."""

    profiles: bool  # if so, each run gets a child of its own

    def wrap(self, command: Sequence[str], output: Path) -> Sequence[str]:
        """The command that runs `command` under the tool, which writes to `output`."""

    def collect(self, output: Path) -> list[ProfileEntry]:
        """Read `output` once the command has ended, raising RunFailed if there is nothing."""


class NoProfiler:
    profiles = False

    def wrap(self, command: Sequence[str], output: Path) -> Sequence[str]:
        return command

    def collect(self, output: Path) -> list[ProfileEntry]:
        return []
