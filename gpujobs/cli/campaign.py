"""See a planned campaign through: store it, dispatch it, and report on it."""

import os
from pathlib import Path

from gpujobs.cli.progress import Progress
from gpujobs.launchers.dispatch import Dispatch
from gpujobs.plan.build import Planned
from gpujobs.store.campaign import CampaignFolder
from gpujobs.store.records import Status


def run_campaign(planned: Planned) -> int:
    folder = CampaignFolder.create(planned.output, planned.plan)
    shown = planned.output or Path(os.path.relpath(folder.path))
    with Progress(planned.plan, shown) as progress:
        stopped_by = Dispatch(folder, planned.launcher, progress).run()

    from gpujobs.analysis import load
    from gpujobs.cli.summary import print_summary

    campaign = load(folder.path)
    print_summary(campaign, shown)
    if stopped_by:
        return 128 + stopped_by
    statuses = set(campaign.runs()["status"])
    return 0 if statuses - {Status.SKIPPED} == {Status.OK} else 1
