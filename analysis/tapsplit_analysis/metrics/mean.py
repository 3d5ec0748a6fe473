"""The mean value of an event, over all of an arm's events."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class Mean(ResolvedMetric):
    form = "ratio"
    reads_values = caps_events = True

    def values(self, events: Events) -> list[str]:
        counted, value = self.select(events), self.event_value(events)
        return [counted.sum(value), counted.where(f"{value} IS NOT NULL").count()]
