"""Metrics that are read from a program's output by regular expression."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpujobs import checks
from gpujobs.errors import InputError, RunFailed
from gpujobs.store.records import Metric

_TIME = r"([nuµμm]|nano|micro|milli)?(s|secs?|seconds?)|min|minutes?|h|hrs?|hours?|days?"
_RATE_UNIT = re.compile(
    rf".*(/|\bper) *({_TIME})(\^?-1)?|[kmgtpe]?(flops|ops|iops|tops|teps|lups|ups|bps|fps)",
    re.IGNORECASE,
)
_TIME_UNIT = re.compile(rf"({_TIME})( *(/|per ).*)?", re.IGNORECASE)
# Digits that run on to the left, as when `([\d.]+)` meets 1,234.5 or 1.2e+03.
_NUMBER_BEFORE = re.compile(r"\d([.,]|[eEdD][+-]?)?\Z")
# And to the right. A comma counts only as a thousands separator, since CSV has them too.
_NUMBER_AFTER = re.compile(r"\.?\d|[eEdD][+-]?\d|,\d{3}(?!\d)")


@dataclass(frozen=True)
class MetricPattern:
    name: str
    pattern: re.Pattern[str]
    unit: str
    summable: bool
    higher_is_better: bool

    @classmethod
    def from_config(cls, name: str, config: Any) -> Self:
        key = f"benchmark.metrics.{name}"
        given = checks.mapping(key, config, ("pattern", "unit", "sum", "better"))
        if "pattern" not in given:
            raise InputError(rf"{key} has no pattern. Add one, such as '([\d.]+) steps/s'.")
        source = checks.text(f"{key}.pattern", given["pattern"])
        try:
            pattern = re.compile(source)
        except re.error as error:
            advice = f"It is not a regular expression: {error}."
            raise checks.invalid(f"{key}.pattern", source, advice) from None
        if pattern.groups < 1:
            advice = r"Put brackets around the number, as in '([\d.]+) steps/s'."
            raise checks.invalid(f"{key}.pattern", source, advice)

        unit = checks.text(f"{key}.unit", given.get("unit") or "").strip()
        is_rate = bool(_RATE_UNIT.fullmatch(unit))  # ns/day is a rate, though it starts as a time
        is_time = not is_rate and bool(_TIME_UNIT.fullmatch(unit))
        summable = checks.switch(f"{key}.sum", given.get("sum", is_rate))
        if summable and (is_time or unit == "%"):
            raise checks.invalid(f"{key}.sum", True, "Times and ratios are never summed.")
        better = given.get("better", "lower" if is_time else "higher")
        better = checks.one_of(f"{key}.better", better, ("higher", "lower"))
        return cls(name, pattern, unit, summable, better == "higher")

    def value(self, match: re.Match[str] | None) -> float:
        where = f"the pattern of metric {self.name}, '{self.pattern.pattern}',"
        if not match:
            raise RunFailed(f"{where} matches no line of the output")
        found = match[1] or ""
        try:
            value = float(found)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise RunFailed(f"{where} found {found[:80]!r}, which is not a finite number")
        if _is_part_of_a_longer_number(match):
            raise RunFailed(
                f"{where} found {found!r}, which is only part of a number in "
                f"{match.string.strip()[:200]!r}. Make the brackets take all of it"
            )
        return value


def _is_part_of_a_longer_number(match: re.Match[str]) -> bool:
    """Only text that the pattern did not match counts: what it spells out, the user meant."""
    start, end = match.span(1)
    before, after = match.string[max(0, start - 3) : start], match.string[end:]
    if before.endswith(",") and not re.match(r"\d{3}(?!\d)", match[1]):
        before = ""
    return bool(
        (start == match.start() and _NUMBER_BEFORE.search(before))
        or (end == match.end() and _NUMBER_AFTER.match(after))
    )


def read_metrics(patterns: Sequence[MetricPattern], lines: Iterable[str]) -> list[Metric]:
    """The last match of each pattern, since programs print their final figure last."""
    last: dict[str, re.Match[str]] = {}
    for line in lines:
        for metric in patterns:
            for match in metric.pattern.finditer(line):
                last[metric.name] = match
    return [
        Metric(
            metric.name,
            metric.unit,
            metric.value(last.get(metric.name)),
            metric.summable,
            metric.higher_is_better,
            primary=metric is patterns[0],
        )
        for metric in patterns
    ]
