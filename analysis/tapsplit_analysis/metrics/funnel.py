"""The share of units that do some steps in order."""

from itertools import pairwise

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse.totals import Events


class Funnel(ResolvedMetric):
    is_share = True
    splits_by_day = False

    def values(self, events: Events) -> list[str]:
        """Taking each step at the first chance finds an ordered path whenever there is one."""
        steps = self.definition.funnel
        reached = self.select(events, steps[0]).first_time()
        for previous, step in pairwise(steps):
            # One event cannot be two steps.
            sign = ">" if step.event == previous.event else ">="
            reached = self.select(events, step).next_time(sign, reached)
        return [f"CASE WHEN {reached} IS NULL THEN 0 ELSE 1 END"]

    @property
    def events_read(self) -> list[str | None]:
        return [step.event for step in self.definition.funnel]
