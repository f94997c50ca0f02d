"""The fixtures, each named after the reader that takes it."""

import importlib
import re
from pathlib import Path

from gpujobs.formats import fah

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = sorted(path.name for path in FIXTURES.iterdir())


def kind_of(name):
    return re.split("[_.]", name)[0]


MODULES = {kind: importlib.import_module(f"gpujobs.formats.{kind}") for kind in map(kind_of, NAMES)}


def fixture(name, *replacements):
    """Its lines, after each (old, new) replacement."""
    text = (FIXTURES / name).read_text(encoding="utf-8")
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return text.splitlines()


def read(kind, lines):
    return fah.parse("\n".join(lines)) if kind == "fah" else MODULES[kind].read(lines)


def figure(entries, metric):
    return {entry.name: entry.value for entry in entries if entry.metric == metric}


def values(metrics):
    return {metric.metric: metric.value for metric in metrics}
