"""Print a table for people, for a spreadsheet, or for a program."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

import pandas as pd

FORMATS = ("table", "csv", "json")
_ROWS_AT_ONCE = 10_000


def print_table(table: pd.DataFrame, form: str) -> None:
    if form == "csv":
        table.apply(_inert).to_csv(sys.stdout, index=False)
    elif form == "json":
        _print_json(table)
    else:
        rows = [[_cell_text(value) for value in row] for row in _plain_rows(table)]
        numeric = [pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]
        print(*aligned([list(table.columns), *rows], numeric), sep="\n")


def aligned(rows: Sequence[Sequence[str]], to_the_right: Sequence[bool]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, to_the_right, strict=True)
        ).rstrip()
        for row in rows
    ]


def figure(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, with no exponent in the usual range."""
    if math.isnan(value):
        return "-"
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return figure(value, digits=6)
    return "-" if value is None else " ".join(str(value).split())


def _inert(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.map(
        lambda v: f"'{v}" if isinstance(v, str) and v.startswith((*"=+-@\t\r",)) else v
    )


def _plain_rows(table: pd.DataFrame) -> list[list[Any]]:
    rows = table.astype(object).to_numpy().tolist()
    return [[None if pd.isna(v) or v in (math.inf, -math.inf) else v for v in row] for row in rows]


def _print_json(table: pd.DataFrame) -> None:
    # Not to_json, which rounds to 15 digits at most.
    separator = ""
    print("[", end="")
    for start in range(0, len(table), _ROWS_AT_ONCE):
        for row in _plain_rows(table.iloc[start : start + _ROWS_AT_ONCE]):
            print(
                separator, json.dumps(dict(zip(table.columns, row, strict=True))), sep="\n", end=""
            )
            separator = ","
    print("\n]")
