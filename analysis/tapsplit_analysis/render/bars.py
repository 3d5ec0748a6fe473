"""Places the interval bars of a table on one scale, so that rows and columns can be compared by eye."""

from dataclasses import dataclass
from statistics import median

from tapsplit_analysis.render.comparisons import ComparisonTable
from tapsplit_analysis.result_data import Effect

_MARGIN = 4.0


@dataclass(frozen=True)
class Bar:
    """Positions in percent of the cell's width. An end that lies off the scale is cut short."""

    zero: float
    estimate: float
    low: float
    high: float
    is_cut: bool


class Scale:
    def __init__(self, table: ComparisonTable) -> None:
        effects = [reading.effect for line in table.lines for reading in line.readings.values()]
        lifts = [lift for lift in map(_lift, effects) if lift]
        usual = median(high - low for _, low, high in lifts) if lifts else 0
        # One small segment's vast interval would otherwise shrink the others to dots.
        ends = [0.0, *(end for _, low, high in lifts if high - low <= 4 * usual for end in (low, high))]
        self._least, self._most = min(ends), max(ends)

    def bar(self, effect: Effect) -> Bar | None:
        if (lift := _lift(effect)) is None or self._least == self._most:
            return None
        estimate, low, high = lift
        is_cut = low < self._least or high > self._most
        return Bar(self._place(0), self._place(estimate), self._place(low), self._place(high), is_cut)

    def _place(self, value: float) -> float:
        along = (value - self._least) / (self._most - self._least)
        return round(min(max(_MARGIN + along * (100 - 2 * _MARGIN), 0), 100), 1)


def _lift(e: Effect) -> tuple[float, float, float] | None:
    if e.lift is None or e.lift_low is None or e.lift_high is None:
        return None
    return e.lift, e.lift_low, e.lift_high
