"""The campaign folder: making one, and opening one."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from gpujobs.errors import InputError
from gpujobs.store import FORMAT_VERSION
from gpujobs.store.attempt import Attempt
from gpujobs.store.files import write_json
from gpujobs.store.plan import Job, Plan

_PLAN = "plan.json"


@dataclass(frozen=True)
class CampaignFolder:
    path: Path
    plan: Plan

    @classmethod
    def create(cls, output: Path | None, plan: Plan) -> Self:
        """Store `plan` in `output`, or in a new folder under campaigns/."""
        try:
            path = _claim(output) if output else _claim_fresh(Path("campaigns"))
            write_json(path / _PLAN, {"format_version": FORMAT_VERSION, **vars(plan)})
        except OSError as error:
            raise InputError(
                f"Cannot write a campaign to {output or 'campaigns'}: {error.strerror}. "
                "Set output= to a folder that you can write to."
            ) from error
        return cls(path.absolute(), plan)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            stored = json.loads((path / _PLAN).read_bytes())
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has campaign format {version}, and this gpujobs reads formats up "
                    f"to {FORMAT_VERSION}. Upgrade gpujobs."
                )
            return cls(path.absolute(), Plan.from_json(stored))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(_not_a_campaign(path)) from error
        except OSError as error:
            raise InputError(f"Cannot read {path / _PLAN}: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path / _PLAN} is damaged, or is not a gpujobs plan ({error}). "
                "Restore it from a copy of the campaign."
            ) from error

    def attempts(self) -> list[Attempt]:
        """Every attempt of every job, the earlier ones of each job first."""
        names = (folder.name for folder in self.path.glob("jobs/job*"))
        matches = filter(None, (re.fullmatch(r"job(\d+)-attempt(\d+)", name) for name in names))
        numbers = sorted((int(match[1]), int(match[2])) for match in matches)
        return [Attempt(self.path, job, number) for job, number in numbers]

    def new_attempt(self, job: Job) -> Attempt:
        for number in count(1):
            attempt = Attempt(self.path, job.index, number)
            try:
                attempt.folder.mkdir()
            except FileExistsError:
                continue
            break
        return attempt

    def discard(self) -> None:
        """Free the folder of a campaign in which nothing was submitted."""
        (self.path / _PLAN).unlink()
        shutil.rmtree(self.path / "jobs")
        if not self.path.is_symlink() and self.path != Path.cwd() and not any(self.path.iterdir()):
            self.path.rmdir()


def _claim(path: Path) -> Path:
    occupied = InputError(
        f"output={path} already exists and is not an empty folder. "
        "Nothing is ever overwritten: choose a new folder."
    )
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise occupied
    try:
        (path / "jobs").mkdir(parents=True)  # atomic, so of two campaigns only one gets the folder
    except FileExistsError:
        raise occupied from None
    return path


def _claim_fresh(parent: Path) -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    parent.mkdir(exist_ok=True)
    for number in count(1):
        try:
            return _claim(parent / (stamp if number == 1 else f"{stamp}_{number}"))
        except InputError:
            continue
    raise AssertionError("unreachable")


def _not_a_campaign(path: Path) -> str:
    nearby = sorted(plan.parent for plan in path.glob(f"*/{_PLAN}"))
    nearby = nearby or [parent for parent in path.parents if (parent / _PLAN).is_file()]
    problem = f"has no {_PLAN}, so it is not a campaign" if path.exists() else "does not exist"
    advice = f"Did you mean {nearby[-1]}?" if nearby else "Give the folder that a sweep wrote."
    return f"{path} {problem}. {advice}"
