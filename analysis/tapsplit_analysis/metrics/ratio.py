"""One metric's total over another's. A cap applies to the numerator."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class Ratio(ResolvedMetric):
    form = "ratio"

    def values(self, events: Events) -> list[str]:
        (numerator,), (denominator,) = (part.values(events) for part in self.parts)
        return [self.capped(numerator), denominator]
