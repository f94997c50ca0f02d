"""The one owner of a campaign's paths and file formats, which docs/campaign-format.md describes."""

from pathlib import Path

from gpujobs.errors import InputError

FORMAT_VERSION = 1


class NewerFormatError(InputError):
    """Not damage: whoever passes over a damaged file must let this through."""


def refuse_newer(path: Path, version: int) -> None:
    """Call it before reading anything else of the file, whose layout may have changed."""
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format {version}, and this gpujobs reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gpujobs."
        )
