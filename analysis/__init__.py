"""Read a campaign as pandas tables, and put questions to it.

campaign = gpujobs.analysis.load("campaigns/2026-12-25_10-00-00")
campaign.summed().groupby(["benchmark", "power_limit"])["sum"].mean()
gpujobs.analysis.recommend(campaign, max_slowdown_pct=5)

`__all__` is public, as docs/reference.md describes. The modules in this package are private.
"""

from gpujobs.analysis.answers.comparison import compare
from gpujobs.analysis.answers.ranking import species
from gpujobs.analysis.answers.recommendation import recommend
from gpujobs.analysis.answers.slow_devices import outliers
from gpujobs.analysis.campaign import Campaign, load
from gpujobs.errors import InputError

__all__ = ["Campaign", "InputError", "compare", "load", "outliers", "recommend", "species"]
