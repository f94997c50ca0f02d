"""What became of each planned run."""

from dataclasses import dataclass

import pandas as pd

from gpujobs.store.attempt import Attempt, Event, EventReader, Kind
from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.records import Status

_COLUMNS = ["run_id", "status", "reason", "job_id", "block", "attempt", "repeat", "job", "cell"]


@dataclass(frozen=True)
class _Story:
    """How an attempt went, as far as the campaign's files tell."""

    attempt: Attempt
    job_id: str
    finished: set[int]
    current: int | None
    ending: Event | None

    def fate(self, run_id: int) -> tuple[str, str]:
        """The status and reason of a run that has no stored result."""
        if self.ending and (run_id in self.finished or self.ending.status == Status.OK):
            return Status.INTERRUPTED, "its results are in shards that are missing or damaged"
        if self.ending:
            return self.ending.status, self.ending.text
        has_begun = run_id == self.current or run_id in self.finished
        return Status.RUNNING if has_begun else Status.PENDING, ""


def _story(attempt: Attempt) -> _Story:
    events = list(EventReader(attempt).new_events())
    of_runs = [event for event in events if event.run_id is not None and not event.is_warmup]
    ending = next((event for event in events if event.kind == Kind.ENDED), None)
    launch = attempt.launch()
    if not ending and launch and launch.end_state:
        advice = (
            f"See {attempt.short(attempt.job_log)}"
            if attempt.job_log.exists()
            else "It left no log: it never started, or its nodes cannot write to this folder"
        )
        reason = f"job {launch.job_id} ended early ({launch.end_state}). {advice}"
        ending = Event(Kind.ENDED, reason, status=Status.INTERRUPTED)
    return _Story(
        attempt,
        launch.job_id if launch else "",
        {e.run_id for e in of_runs if e.kind == Kind.FINISHED and e.run_id is not None},
        of_runs[-1].run_id if of_runs else None,
        ending,
    )


def run_table(folder: CampaignFolder, results: pd.DataFrame) -> pd.DataFrame:
    """`results` holds each run's latest finished attempt. Ranks agree, so any one will do."""
    stories = {(attempt.job, attempt.number): _story(attempt) for attempt in folder.attempts()}
    latest = {job: story for (job, _), story in stories.items()}
    verdicts = results.drop_duplicates("run_id")[["run_id", "status", "reason", "attempt"]]
    stored = {row[0]: row[1:] for row in verdicts.itertuples(index=False)}
    rows = []
    for job in folder.plan.jobs:
        for run in job.runs:
            if run.run_id in stored:
                status, reason, number = stored[run.run_id]
                story = stories.get((job.index, number))
            elif story := latest.get(job.index):
                (status, reason), number = story.fate(run.run_id), story.attempt.number
            else:
                status, reason, number = Status.PENDING, "", 0
            job_id = story.job_id if story else ""
            place = (run.block, number, run.repeat, job.index, run.cell)
            rows.append((run.run_id, str(status), reason, job_id, *place))
    return pd.DataFrame(rows, columns=_COLUMNS)
