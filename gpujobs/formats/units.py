"""What a unit means, however it is spelled: a time, a rate, or neither."""

import functools
import re

_SECOND = "s(ec(ond)?s?)?"
_SECONDS_IN = {
    f"(f|femto){_SECOND}": 1e-15,
    f"(p|pico){_SECOND}": 1e-12,
    f"(n|nano){_SECOND}": 1e-9,
    f"([uµμ]|micro){_SECOND}": 1e-6,
    f"(m|milli){_SECOND}": 1e-3,
    _SECOND: 1,
    "min(ute)?s?": 60,
    "h|hrs?|hours?": 3600,
    "days?": 86_400,
}
_NAMED_RATE = re.compile(r"[kmgtpe]?(flops|ops|iops|tops|teps|lups|ups|bps|fps)", re.IGNORECASE)


@functools.lru_cache  # a reader asks on every row
def seconds_in(unit: str) -> float:
    """0 unless it is a unit of time."""
    unit = unit.strip().lower()
    return next((seconds for name, seconds in _SECONDS_IN.items() if re.fullmatch(name, unit)), 0)


def is_rate_and_is_time(unit: str) -> tuple[bool, bool]:
    """Of a time over a time, ns/day is simulated time gained, and hours/ns is time spent."""
    parts = re.split(r"/|\bper\b", unit)
    above_s, below_s = seconds_in(parts[0]), seconds_in(parts[-1]) if parts[1:] else 0
    is_rate = below_s > above_s or bool(_NAMED_RATE.fullmatch(unit))
    return is_rate, above_s > below_s
