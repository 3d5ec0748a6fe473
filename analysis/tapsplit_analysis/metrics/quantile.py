"""A quantile of an arm's event values. The engine takes it over `event_value`, as no unit has its own."""

from tapsplit_analysis.metrics.base import ResolvedMetric


class Quantile(ResolvedMetric):
    form = "quantile"
    reads_values = caps_events = True
    splits_by_day = False
