"""The number of days with an event, for each unit."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class ActiveDays(ResolvedMetric):
    splits_by_platform = True

    def values(self, events: Events) -> list[str]:
        return [self.capped(self.select(events).count_days())]
