"""The share of units that have an event."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class Conversion(ResolvedMetric):
    is_share = splits_by_platform = True

    def values(self, events: Events) -> list[str]:
        return [f"least({self.select(events).count()}, 1)"]
