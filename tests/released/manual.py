"""The tables of a page of the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def sections(page):
    """The rows under each heading, as lists of cells, without the tables' own headings."""
    parts = re.split(r"^#+ (.+)\n", (DOCS / page).read_text(), flags=re.MULTILINE)
    return {
        heading: [
            [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in text.splitlines()
            if re.match(r"\| [^|]*`", line)
        ]
        for heading, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def names(cell):
    return re.findall(r"`([^`]+)`", cell)
