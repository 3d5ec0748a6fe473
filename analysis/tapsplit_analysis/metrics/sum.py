"""The total of the events' values, for each unit."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class Sum(ResolvedMetric):
    is_additive = reads_values = splits_by_platform = True

    def values(self, events: Events) -> list[str]:
        return [self.capped(self.select(events).sum(self.event_value(events)))]
