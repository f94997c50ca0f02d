"""From a sweep to the plan, refusing all that is already known to be wrong."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import gpujobs
from gpujobs import checks, components
from gpujobs.devices.base import is_read_only
from gpujobs.errors import InputError
from gpujobs.launchers.base import Launcher
from gpujobs.plan.axes import MAX_RUNS
from gpujobs.plan.cells import checked_cell, component
from gpujobs.plan.compose import CellConfig, Sweep
from gpujobs.plan.jobs import arrange
from gpujobs.store.plan import Cell, Plan

_MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Planned:
    plan: Plan
    launcher: Launcher
    output: Path | None


def build_plan(sweep: Sweep, arguments: Sequence[str]) -> Planned:
    first = next(sweep.cells())
    cells = _distinct_cells(sweep)
    launcher_component = component("launcher", first)
    launcher: Launcher = components.build(launcher_component)
    seed = first.config["seed"]
    seed = random.randrange(_MAX_SEED) if seed is None else seed
    seed = checks.whole_number("seed", seed, 0, _MAX_SEED)
    plan = Plan(
        gpujobs_version=gpujobs.__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        arguments=tuple(arguments),
        working_dir=str(Path.cwd()),
        read_only=is_read_only(),
        seed=seed,
        launcher=launcher_component,
        cells=cells,
        jobs=arrange(cells, seed, launcher.admit),
    )
    return Planned(plan, launcher, _output(first))


def _distinct_cells(sweep: Sweep) -> tuple[Cell, ...]:
    """A value listed twice, perhaps as 250 and 250W, is one cell."""
    cells: dict[str, Cell] = {}
    runs = 0
    for source in sweep.cells():
        cell = checked_cell(source)
        if cells.setdefault(repr(cell.labels), cell) is cell:
            runs += cell.repeats
        if runs > MAX_RUNS:
            raise InputError(
                f"The sweep has over {MAX_RUNS:,} runs, the most that a campaign holds. "
                "Lower repeats, or split it into several."
            )
    return tuple(cells.values())


def _output(source: CellConfig) -> Path | None:
    if (output := source.config["output"]) is None:
        return None
    if not (path := checks.text("output", output)):
        raise InputError("output is empty. Name a new folder, or leave output out.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on ~nobody)
