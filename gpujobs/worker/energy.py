"""From a window's readings to its joules, with the reasons to doubt them."""

import math
from dataclasses import dataclass
from math import nan

from gpujobs.devices.base import MIN_TRUSTED_WINDOW_S
from gpujobs.store.records import Cautions, Flag

# Under two of a sensor's steps, a figure says more about where a step fell than about the run.
MIN_WINDOW_S = 0.2
MAX_COUNTER_STALL_S = 1.0
MAX_SAMPLE_GAP_S = 1.0  # a straight line across more than this is a guess
MAX_DISAGREEMENT = 0.10
MAX_OVERRUN = 0.02


@dataclass(frozen=True)
class Energy:
    energy_j: float
    source: str
    counter_j: float
    integrated_j: float
    cautions: Cautions


class CounterTrace:
    """Watches an energy counter's readings, which must keep rising."""

    def __init__(self) -> None:
        self._first_s = self._first_j = self._last_s = self._last_j = self._rose_s = nan
        self.fault = ""

    def add(self, time_s: float, counter_j: float) -> None:
        if math.isnan(counter_j):
            return
        if math.isnan(self._first_j):
            self._first_s, self._first_j = time_s, counter_j
        if counter_j < self._last_j:
            self.fault = "went backwards"
        if counter_j != self._last_j:
            self._rose_s = time_s
        elif time_s - self._rose_s > MAX_COUNTER_STALL_S:
            self.fault = self.fault or "stood still"
        self._last_s, self._last_j = time_s, counter_j

    @property
    def span_s(self) -> float:
        return self._last_s - self._first_s

    @property
    def rise_j(self) -> float:
        return self._last_j - self._first_j


class PowerTrace:
    """Integrates power by the trapezoid rule, on whatever grid the readings come."""

    def __init__(self) -> None:
        self._last_s = self._last_w = nan
        self._joules = self._covered_s = 0.0
        self.has_readings = False

    def add(self, time_s: float, power_w: float) -> None:
        if not math.isnan(power_w + self._last_w) and time_s - self._last_s <= MAX_SAMPLE_GAP_S:
            self._joules += (time_s - self._last_s) * (power_w + self._last_w) / 2
            self._covered_s += time_s - self._last_s
        self._last_s, self._last_w = time_s, power_w
        self.has_readings |= not math.isnan(power_w)

    def joules_over(self, window_s: float) -> float:
        if not self._covered_s or self._covered_s < window_s / 2:
            return nan
        return self._joules / self._covered_s * window_s


def short_window_caution(window_s: float) -> Cautions:
    if window_s >= MIN_TRUSTED_WINDOW_S:
        return {}
    return {
        Flag.SHORT_WINDOW: f"a window under {MIN_TRUSTED_WINDOW_S:g} s is too short for the power "
        "sensor, so energy can be off by 5% or more"
    }


def window_energy(
    window_s: float, counter: CounterTrace, counter_covers_window: bool, power: PowerTrace
) -> Energy:
    """Prefer the counter. Integrated power is its cross-check, and the labelled fallback."""
    counter_j = counter.rise_j if counter_covers_window else nan
    integrated_j = power.joules_over(window_s)
    cautions: Cautions = {}
    if math.isnan(counter_j) and math.isnan(integrated_j):
        if power.has_readings and window_s >= MIN_WINDOW_S:
            cautions[Flag.INTEGRATED] = "power was sampled too seldom to give energy"
        return Energy(nan, "", nan, nan, cautions)  # the meter says which sensors are missing

    if window_s < MIN_WINDOW_S:
        cautions[Flag.SHORT_WINDOW] = f"a window under {MIN_WINDOW_S:g} s is too short for energy"
        return Energy(nan, "", nan, nan, cautions)
    trusted = window_s >= MIN_TRUSTED_WINDOW_S
    cautions |= short_window_caution(window_s)

    if fault := counter.fault or ("stood still" if counter_j == 0 else ""):
        unknown = ", so energy is unknown" if math.isnan(integrated_j) else ""
        cautions[Flag.COUNTER_FAULT] = f"the energy counter {fault}{unknown}"
        counter_j = nan
    if math.isnan(counter_j):
        source = "" if math.isnan(integrated_j) else "integrated"
        if source:
            cautions[Flag.INTEGRATED] = "energy is integrated from samples of power"
        return Energy(integrated_j, source, nan, integrated_j, cautions)

    if trusted and abs(counter_j - integrated_j) > MAX_DISAGREEMENT * counter_j:
        cautions[Flag.ENERGY_MISMATCH] = (
            f"the energy counter and integrated power differ by over {MAX_DISAGREEMENT:.0%} "
            "(see counter_energy_j and integrated_energy_j)"
        )
    if trusted and counter.span_s > (1 + MAX_OVERRUN) * window_s:
        cautions[Flag.SLOW_SENSOR] = (
            f"the energy counter answered late, so energy covers over {MAX_OVERRUN:.0%} more "
            "than the window"
        )
    return Energy(counter_j, "counter", counter_j, integrated_j, cautions)
