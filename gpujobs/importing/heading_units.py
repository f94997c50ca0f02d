"""The unit that a column's heading ends in, such as time_ms or Energy (kWh)."""

import re

from gpujobs.formats.units import seconds_in

# Each spelling's multiple of our unit.
_SPELLINGS = {
    "W": {"[uµμ]w|microwatts?": 1e-6, "mw|milliwatts?": 1e-3, "kw|kilowatts?": 1e3},
    "J": {
        "[uµμ]j|microjoules?": 1e-6,
        "mj|millijoules?": 1e-3,
        "kj|kilojoules?": 1e3,
        "wh|watthours?": 3600,
        "kwh|kilowatthours?": 3.6e6,
    },
    "MHz": {"hz": 1e-6, "khz": 1e-3, "ghz": 1e3},
}
_MEGA = {("W", "MW"), ("J", "MJ")}
# In a heading, these more likely mean a file system, per second, and a date.
_NO_TIMES = {"fs", "ps", "day"}
# A lone "min" is more likely the least of several times.
_STATISTICS = {"mean", "avg", "average", "median", "total", "sum", "min", "max", "best"}


def heading_unit(heading: str, ours: str) -> tuple[str, float] | None:
    """As it is spelled, and its multiple of `ours`. None if the heading gives no other."""
    heading = re.sub(r"[(\[]min[)\]]", " mins", heading, flags=re.IGNORECASE)
    heading = re.sub(r"(?<=watt)[ _-](?=hour)", "", heading, flags=re.IGNORECASE)
    # timeMs is two words, but mW and kWh are one.
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", heading))
    lowered = [word.lower() for word in words]
    words = words[: lowered.index("per")] if "per" in lowered else words
    last = next((word for word in reversed(words) if word.lower() not in _STATISTICS), "")
    if ours == "s":
        is_other = seconds_in(last) not in (0, 1) and last.lower() not in _NO_TIMES
        return (last, seconds_in(last)) if is_other else None
    if (ours, last) in _MEGA:
        return last, 1e6
    for spellings, multiple in _SPELLINGS.get(ours, {}).items():
        if re.fullmatch(spellings, last.lower()):
            return last, multiple
    return None
