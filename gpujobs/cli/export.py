"""Print one of a campaign's tables."""

from pathlib import Path

from gpujobs.analysis import Campaign
from gpujobs.cli.layout import FORMATS, print_frame
from gpujobs.cli.parser import Parser
from gpujobs.cli.standing import ask_launcher
from gpujobs.store.campaign import CampaignFolder

_TABLES = {
    "runs": Campaign.runs,
    "devices": Campaign.per_device,
    "totals": Campaign.summed,
    "telemetry": Campaign.telemetry,
    "profiles": Campaign.profiles,
}


def run(arguments: list[str]) -> int:
    parser = Parser("gpujobs export", __doc__)
    parser.add_argument("campaign", type=Path, metavar="DIR")
    parser.add_argument("--table", choices=_TABLES, default="devices", help="default: devices")
    parser.add_argument("--format", choices=FORMATS, default="csv", help="default: csv")
    options = parser.parse_args(arguments)
    folder = CampaignFolder.open(options.campaign)
    print_frame(_TABLES[options.table](Campaign(folder, ask_launcher(folder))), options.format)
    return 0
