"""The folder of one attempt of a job: its shards, its logs, and the record of how it went."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Kind(StrEnum):
    STARTED = "started"  # every rank has its device
    BEGAN = "began"  # a run or a warm-up
    FINISHED = "finished"
    WARNING = "warning"
    ENDED = "ended"  # `status` and `text` apply to the runs that the job did not finish


@dataclass(frozen=True)
class Event:
    kind: str
    text: str = ""
    run_id: int | None = None
    is_warmup: bool = False
    status: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Attempt:
    campaign_dir: Path
    job: int
    number: int

    @property
    def folder(self) -> Path:
        return self.campaign_dir / "jobs" / f"job{self.job}-attempt{self.number}"

    def rank_log(self, rank: int) -> Path:
        return self.folder / f"rank{rank}.log"

    def profiler_output(self, rank: int, profiler: str) -> Path:
        return self.folder / f"rank{rank}.{profiler.replace('/', '-')}.profile"

    def shard(self, rank: int) -> Path:
        return self.folder / f"rank{rank}.h5"

    def shards(self) -> list[Path]:
        """In order of rank."""
        return sorted(self.folder.glob("rank*.h5"), key=lambda path: (len(path.name), path.name))

    def short(self, path: Path) -> str:
        """How messages name a file, so that they stay true when the campaign is moved."""
        return str(path.relative_to(self.campaign_dir))

    @property
    def event_log(self) -> Path:
        return self.folder / "events.jsonl"

    def add_event(self, event: Event) -> None:
        # Closing the file each time is what shows the line to other NFS clients.
        with self.event_log.open("a", encoding="ascii") as log:
            log.write(json.dumps(vars(event)) + "\n")


class EventReader:
    """Follows an attempt's events while the job writes them."""

    def __init__(self, attempt: Attempt) -> None:
        self._path = attempt.event_log
        self._offset = 0

    def new_events(self) -> Iterator[Event]:
        try:
            with self._path.open("rb") as log:
                log.seek(self._offset)
                whole_lines = [line for line in log if line.endswith(b"\n")]
        except FileNotFoundError:
            return
        for line in whole_lines:
            self._offset += len(line)
            try:
                yield Event(**json.loads(line))
            except (ValueError, TypeError):
                continue  # torn by a kill; the shards are the record, and events only narrate
