"""Follow a submission's jobs to their end. All state is in the campaign's folder."""

import time
from typing import Protocol

from gpujobs.launchers.scheduler import SchedulerError
from gpujobs.launchers.states import job_states
from gpujobs.store.attempt import Event, EventReader, Kind
from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.submission import Submission

_TICK_S = 0.2
# A shared scheduler is asked less and less often, up to this interval.
_MAX_QUERY_INTERVAL_S = 30.0
_MIN_QUERY_INTERVAL_S = 0.5
_LOCAL_QUERY_INTERVAL_S = 3.0  # a local query reads the environment of every process


class Observer(Protocol):
    def say_once(self, text: str) -> None: ...

    def note(self, event: Event) -> None: ...


class Follower:
    def __init__(self, folder: CampaignFolder, submission: Submission, observer: Observer) -> None:
        self._folder = folder
        self._is_queued = submission.request.is_queued
        self._observer = observer
        self._live = {launch.job: launch for launch in submission.launches()}
        self._readers: dict[tuple[int, int], EventReader] = {}
        self._queried_s = self._last_change_s = time.monotonic()

    def step(self) -> bool:
        """Wait a moment, and pass on what is new. Returns whether any job is left."""
        time.sleep(_TICK_S)
        # States first: once a job is known to be over, the events read next are its last.
        ended = self._ended_jobs() if self._query_is_due() else []
        for attempt in self._folder.attempts():
            launch = self._live.get(attempt.job)
            if launch and attempt.number >= launch.first_attempt:
                key = attempt.job, attempt.number
                for event in self._readers.setdefault(key, EventReader(attempt)).new_events():
                    self._observer.note(event)
                    if event.kind == Kind.ENDED:
                        self._last_change_s = time.monotonic()
        for job in ended:
            del self._live[job]
        return bool(self._live)

    def _ended_jobs(self) -> list[int]:
        try:
            states = job_states(self._live.values())
        except SchedulerError as error:
            self._observer.say_once(f"Slurm does not answer ({error}). Still waiting.")
            return []
        for job, state in states.items():
            if state.is_waiting and "(" in state.text:
                node = self._folder.plan.jobs[job].placement.node
                self._observer.say_once(
                    f"{f'The job for {node}' if node else 'A job'} is {state.text}."
                )
        return [job for job, state in states.items() if state.end]

    def _query_is_due(self) -> bool:
        now_s = time.monotonic()
        if self._is_queued:
            interval_s = (now_s - self._last_change_s) / 4
            interval_s = min(max(interval_s, _MIN_QUERY_INTERVAL_S), _MAX_QUERY_INTERVAL_S)
        else:
            has_ended = any(launch.end() for launch in self._live.values())
            interval_s = 0 if has_ended else _LOCAL_QUERY_INTERVAL_S
        if now_s - self._queried_s < interval_s:
            return False
        self._queried_s = now_s
        return True
