"""Read a campaign as pandas tables. docs/results.md describes their columns.

campaign = gpujobs.analysis.load("campaigns/2026-12-25_10-00-00")
campaign.summed().groupby(["benchmark", "power_limit"])["sum"].mean()
"""

from gpujobs.analysis.campaign import Campaign, load
from gpujobs.errors import InputError

__all__ = ["Campaign", "InputError", "load"]
