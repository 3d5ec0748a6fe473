"""The number of events, for each unit."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class Count(ResolvedMetric):
    is_additive = splits_by_platform = True

    def values(self, events: Events) -> list[str]:
        return [self.capped(self.select(events).count())]
