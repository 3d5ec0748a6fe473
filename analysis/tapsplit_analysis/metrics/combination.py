"""A weighted sum of other metrics, for each unit."""

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.totals import Events


class Combination(ResolvedMetric):
    is_additive = True

    def values(self, events: Events) -> list[str]:
        weights = self.definition.weights or {}
        terms = (f"{sql.number(weights[part.key])} * {part.values(events)[0]}" for part in self.parts)
        return [self.capped(f"({' + '.join(terms)})")]
