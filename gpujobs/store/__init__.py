"""The one owner of a campaign's paths and file formats, which docs/campaign-format.md describes."""

FORMAT_VERSION = 1
