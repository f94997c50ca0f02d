"""Submit a campaign's jobs and follow them to their end. All state is in the campaign's folder."""

import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from gpujobs.errors import InputError
from gpujobs.launchers.base import Launcher
from gpujobs.store.attempt import Attempt, Event, EventReader, Kind, Launch
from gpujobs.store.campaign import CampaignFolder

_TICK_S = 0.1
# A shared scheduler is asked less and less often, up to this interval.
_MAX_QUERY_INTERVAL_S = 30.0
_MIN_QUERY_INTERVAL_S = 0.5


class Observer(Protocol):
    def say(self, text: str) -> None: ...

    def note(self, job: int, event: Event) -> None: ...


@dataclass
class _LiveJob:
    attempt: Attempt
    events: EventReader
    state: str = ""


class Dispatch:
    def __init__(self, campaign: CampaignFolder, launcher: Launcher, observer: Observer) -> None:
        self._campaign = campaign
        self._launcher = launcher
        self._observer = observer
        self._waiting = deque(campaign.plan.jobs)
        self._live: dict[str, _LiveJob] = {}
        self._signal: signal.Signals | None = None
        self._is_stopping = False
        self._queried_s = self._last_change_s = time.monotonic()

    def run(self) -> signal.Signals | None:
        """Returns once no job is left, with the signal that cut the campaign short, if one did."""
        with self._noting_signals():
            while self._waiting or self._live:
                if self._signal and not self._is_stopping:
                    self._observer.say("Stopping, and putting the devices back as they were.")
                    self._stop()
                elif self._waiting and (self._launcher.is_queued or not self._live):
                    self._submit_next()
                else:
                    time.sleep(_TICK_S)
                    self._follow()
        return self._signal

    def _submit_next(self) -> None:
        job = self._waiting.popleft()
        attempt = self._campaign.new_attempt(job)
        try:
            job_id = self._launcher.submit(job, attempt)
        except InputError:
            if job.index == 0:
                self._campaign.discard()
            self._stop()
            raise
        attempt.record_launch(Launch(job_id))
        self._live[job_id] = _LiveJob(attempt, EventReader(attempt))
        if self._launcher.is_queued:
            self._observer.say(f"Submitted job {job_id}.")

    def _stop(self) -> None:
        self._is_stopping = True
        self._waiting.clear()
        self._last_change_s = time.monotonic()
        for live in self._live.values():
            live.attempt.stop_request.touch()
        if self._live:
            self._launcher.cancel(list(self._live))

    def _follow(self) -> None:
        # States first: once a job is known to be over, the events read next are its last.
        states = self._launcher.states(list(self._live)) if self._query_is_due() else {}
        for job_id, live in list(self._live.items()):
            for event in live.events.new_events():
                self._observer.note(live.attempt.job, event)
                if event.kind == Kind.ENDED:
                    self._last_change_s = time.monotonic()
            if not (state := states.get(job_id)):
                continue
            if state.is_over:
                live.attempt.record_launch(Launch(job_id, state.text))
                del self._live[job_id]
            elif state.text != live.state and state.text.startswith("PENDING ("):
                self._observer.say(f"Job {job_id} is {state.text}.")
            live.state = state.text

    def _query_is_due(self) -> bool:
        now_s = time.monotonic()
        interval_s = (now_s - self._last_change_s) / 4
        interval_s = min(max(interval_s, _MIN_QUERY_INTERVAL_S), _MAX_QUERY_INTERVAL_S)
        if self._launcher.is_queued and now_s - self._queried_s < interval_s:
            return False
        self._queried_s = now_s
        return True

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            self._signal = self._signal or signal.Signals(number)

        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGQUIT]
        # A dropped SSH session is no reason to give up a place in the queue; and nohup is obeyed.
        if not self._launcher.is_queued and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
