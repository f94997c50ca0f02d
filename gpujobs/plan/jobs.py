"""Order the cells' runs into shuffled blocks, and the blocks into jobs."""

import random
from collections.abc import Callable, Sequence
from itertools import count

from gpujobs.store.plan import Cell, Job, Placement, Run

# Cells that differ only in these are compared with each other, so they share blocks.
_WITHIN_A_BLOCK = ("power_limit", "clock")


def arrange(
    cells: Sequence[Cell], seed: int, devices_per_node: Callable[[Placement, list[Cell]], int]
) -> tuple[Job, ...]:
    """One job for each placement, in which a benchmark's blocks follow each other."""
    families: dict[Placement, dict[str, list[int]]] = {}
    for index, cell in enumerate(cells):
        others = repr([item for item in cell.labels.items() if item[0] not in _WITHIN_A_BLOCK])
        families.setdefault(cell.placement, {}).setdefault(others, []).append(index)

    shuffler, run_ids, blocks = random.Random(seed), count(), count()
    jobs: list[Job] = []
    for placement, placed in families.items():
        runs: list[Run] = []
        for family in placed.values():
            for repeat in range(max(cells[index].repeats for index in family)):
                block = next(blocks)
                # A warm GPU draws more, so no limit may always come first.
                for index in shuffler.sample(family, len(family)):
                    if repeat < cells[index].repeats:
                        runs.append(Run(next(run_ids), index, repeat, block))
        members = [cells[index] for family in placed.values() for index in family]
        jobs.append(Job(len(jobs), placement, devices_per_node(placement, members), tuple(runs)))
    return tuple(jobs)
