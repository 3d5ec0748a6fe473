"""Which units to measure, and over what time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tapsplit_analysis.experiments.evidence import Dimension
from tapsplit_analysis.queries import sql


@dataclass(frozen=True, kw_only=True)
class Spans:
    """Pieces of SQL over the FROM clause `source`, which has the columns `unit` and `unit_key`."""

    source: str
    condition: str = "TRUE"
    anchor: str
    opens: str
    closes: str
    # Stratum × the number of arms + arm.
    entry: str = "0"
    # Each unit's level, by the name of the dimension.
    levels: Mapping[str, str] = field(default_factory=dict)
    # About how many rows there are.
    size: int

    def query(
        self, dimensions: Sequence[Dimension] = (), shape: Sequence[int] = (), within: str = "TRUE"
    ) -> str:
        terms = [
            f"({self.levels[dimension.name]}) * {math.prod(shape[axis + 1 :])}"
            for axis, dimension in enumerate(dimensions)
            if len(dimension.labels) > 1
        ]
        columns = {
            "unit": "unit",
            "cell": f"CAST({' + '.join([*terms, self.entry])} AS INTEGER)",
            "anchor": self.anchor,
            "opens": self.opens,
            "closes": self.closes,
        }
        return f"SELECT {sql.select_list(columns)}\nFROM {self.source} WHERE {self.condition} AND {within}"

    def by_period(self, name: str, periods: Sequence[tuple[int, int]], since_entry: bool = False) -> "Spans":
        """A span for each period in which a unit was measured. Periods since entry must be whole."""
        rows = ", ".join(
            f"({index}, CAST({start} AS BIGINT), CAST({end} AS BIGINT))"
            for index, (start, end) in enumerate(periods)
        )
        start, end = (
            f"{self.anchor} + {edge}" if since_entry else edge for edge in ("period_start", "period_end")
        )
        opens, closes = f"greatest({self.opens}, {start})", f"least({self.closes}, {end})"
        counts = (
            f"{self.opens} <= {start} AND {end} <= {self.closes}" if since_entry else f"{opens} < {closes}"
        )
        return replace(
            self,
            source=f"{self.source} CROSS JOIN (VALUES {rows}) AS periods(place, period_start, period_end)",
            condition=f"{self.condition} AND {counts}",
            opens=opens,
            closes=closes,
            levels={name: "place"},
            size=self.size * len(periods),
        )
