"""Finds the class of each type of metric."""

from collections.abc import Mapping

from tapsplit_analysis.metrics.active_days import ActiveDays
from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.metrics.combination import Combination
from tapsplit_analysis.metrics.conversion import Conversion
from tapsplit_analysis.metrics.count import Count
from tapsplit_analysis.metrics.funnel import Funnel
from tapsplit_analysis.metrics.mean import Mean
from tapsplit_analysis.metrics.quantile import Quantile
from tapsplit_analysis.metrics.ratio import Ratio
from tapsplit_analysis.metrics.retention import Retention
from tapsplit_analysis.metrics.sum import Sum
from tapsplit_protocol.errors import UnknownName
from tapsplit_protocol.metrics import Metric, MetricType

CLASSES: dict[MetricType, type[ResolvedMetric]] = {
    "count": Count,
    "sum": Sum,
    "mean": Mean,
    "conversion": Conversion,
    "ratio": Ratio,
    "active_days": ActiveDays,
    "retention": Retention,
    "funnel": Funnel,
    "quantile": Quantile,
    "combination": Combination,
}


def resolve(key: str, defined: Mapping[str, Metric]) -> ResolvedMetric:
    if key not in defined:
        raise UnknownName("metric", key, defined)
    definition = defined[key]
    definition.check_parts(defined)
    parts = tuple(resolve(part, defined).as_part_of(definition) for part in definition.parts)
    return CLASSES[definition.type](definition, parts)
