"""What a table yields, whether its rows are units or summaries."""

from dataclasses import dataclass, field

from tapsplit_analysis.analyses.analyze.layout import Layout
from tapsplit_analysis.experiments.aggregates import Breakdown, ExperimentAggregates
from tapsplit_analysis.experiments.design import Design
from tapsplit_analysis.experiments.left_out import LeftOut
from tapsplit_analysis.results import Check


@dataclass(frozen=True)
class TableAggregates:
    layout: Layout
    design: Design
    aggregates: ExperimentAggregates
    left_out: list[LeftOut] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # By the name of each population.
    days: dict[str, Breakdown] = field(default_factory=dict)
