"""Progress on standard error: a live bar on a terminal, and plain lines otherwise."""

import sys
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Self

import rich.console
import rich.progress

from gpujobs.store.attempt import Event, Kind
from gpujobs.store.plan import Plan
from gpujobs.store.records import Status


class Forecast:
    """Time left, from how long each cell's steps have taken so far."""

    def __init__(self, plan: Plan) -> None:
        self._untried = Counter(step.run.cell for job in plan.jobs for step in plan.steps(job))
        self._untried_steps = self._untried.total()
        self._steps_left: dict[int, int] = {}
        self._last_s: dict[int, float] = {}
        self._tried_s = self._total_s = 0.0
        self._steps_done = 0

    def add(self, cell: int, seconds: float) -> None:
        if cell in self._untried:
            self._steps_left[cell], self._last_s[cell] = self._untried.pop(cell), 0.0
            self._untried_steps -= self._steps_left[cell]
        # The latest step is the best guide, since a cell's first one also compiles and allocates.
        self._tried_s -= self._steps_left[cell] * self._last_s[cell]
        self._steps_left[cell] -= 1
        self._last_s[cell] = seconds
        self._tried_s += self._steps_left[cell] * seconds
        self._total_s += seconds
        self._steps_done += 1

    @property
    def seconds_left(self) -> float:
        return max(0, self._tried_s + self._untried_steps * self._total_s / self._steps_done)


class Progress:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan = plan
        self._folder = folder
        self._cells = {run.run_id: run.cell for job in plan.jobs for run in job.runs}
        self._forecast = Forecast(plan)
        self._done = 0
        self._said_hello = False
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("runs, {task.fields[left]} left"),
            rich.progress.TextColumn("{task.description}", style="dim", markup=False),
            console=rich.console.Console(stderr=True, highlight=False),
            transient=True,
            refresh_per_second=4,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("waiting to start", total=len(self._cells), left="-:--:--")

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            with suppress(OSError):
                self._bar.stop()

    def say(self, text: str) -> None:
        # Not before there is something to say: a job that is refused leaves no campaign behind.
        if not self._said_hello:
            self._said_hello = True
            cells, runs = len(self._plan.cells), len(self._cells)
            self.say(f"Campaign {self._folder}: {cells} cell(s), {runs} run(s).")
        with suppress(OSError):  # with the terminal gone, jobs must still be seen to their end
            print(text, file=sys.stderr, flush=True)

    def note(self, job: int, event: Event) -> None:
        if event.kind == Kind.STARTED:
            self.say(f"Running on {event.text}.")
        elif event.kind == Kind.WARNING:
            self.say(f"Warning: {event.text}.")
        elif event.run_id is not None:
            self._note_step(self._cells[event.run_id], event)

    def _note_step(self, cell: int, event: Event) -> None:
        name = f"{'warming up ' if event.is_warmup else ''}{self._plan.cells[cell]}"
        if event.kind == Kind.BEGAN:
            self._bar.update(self._task, description=name)
            return
        self._forecast.add(cell, event.seconds)
        left = timedelta(seconds=round(self._forecast.seconds_left))
        self._done += not event.is_warmup
        self._bar.update(self._task, completed=self._done, left=str(left))
        # Skipped runs are announced together at the end.
        is_news = event.status == Status.FAILED or (self._bar.disable and event.status == Status.OK)
        if is_news and not event.is_warmup:
            self.say(f"[{self._done}/{len(self._cells)}, {left} left] {name}: {event.status}")
