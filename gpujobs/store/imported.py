"""What `gpujobs import` found in a file, on its way into a campaign."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import TYPE_CHECKING, Any

from gpujobs.store.plan import Label
from gpujobs.store.records import Metric, ProfileEntry, Result

if TYPE_CHECKING:
    from numpy.typing import NDArray

UNKNOWN = "unknown"  # the device, or its name, where a file does not say


@dataclass(frozen=True)
class Identity:
    """What a shard's header says in a measured campaign."""

    host: str = ""
    device: str = ""
    device_name: str = ""
    backend: str = ""


@dataclass(frozen=True)
class DeviceRecord:
    identity: Identity
    result: Result
    metrics: tuple[Metric, ...] = ()
    profile: tuple[ProfileEntry, ...] = ()
    mean_power_w: float = nan  # a file may give watts and no seconds
    index: str = ""  # the number that the file knows the device by; it is not stored


@dataclass(frozen=True)
class FoundRun:
    labels: Mapping[str, Label]
    devices: tuple[DeviceRecord, ...]  # in order of rank, all with the same status and reason
    repeat: int | None = None
    telemetry: Mapping[str, "NDArray[Any]"] = field(default_factory=dict)  # by column, with `rank`

    @property
    def samples(self) -> int:
        return len(self.telemetry.get("rank", ()))


@dataclass(frozen=True)
class Origin:
    """The file that some runs came from."""

    path: str
    sha256: str
    kind: str
    context: Mapping[str, Any]
    size_bytes: int
    named_as: str  # what its path says about its runs, which tells equal contents apart
    options: str  # those of the command that bore on it
    grew_from: str  # the SHA-256 of its beginning, if that was imported from this path


@dataclass(frozen=True)
class FoundFile(Origin):
    runs: tuple[FoundRun, ...]
