"""A table with a row for each unit, taken apart into the arrays that estimators need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tapsplit_analysis.arrow import to_flags
from tapsplit_analysis.causal.arrays import Covariate, covariate, numbers
from tapsplit_analysis.causal.diagnostics import outlier_check
from tapsplit_analysis.results import Check
from tapsplit_analysis.stats.arrays import Flags, Floats
from tapsplit_protocol.errors import TapsplitError

_MIN_IN_GROUP = 2


@dataclass(frozen=True)
class UnitArrays:
    table: pa.Table
    # What was left out for missing values.
    notes: list[str]

    @classmethod
    def having(cls, table: pa.Table, needed: Sequence[str]) -> "UnitArrays":
        notes = []
        for name in needed:
            if missing := table[name].null_count:
                notes.append(f"Rows left out for having no {name!r}: {missing:,}.")
                table = table.filter(pc.is_valid(table[name]))
        return cls(table, notes)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def flags(self, name: str) -> Flags:
        return to_flags(self.table[name].cast(pa.bool_()))

    def two_groups(self, name: str) -> Flags:
        values = self.flags(name)
        if min(yes := int(values.sum()), len(values) - yes) < _MIN_IN_GROUP:
            gone = f" {' '.join(self.notes)} If an empty cell means no, write 0." if self.notes else ""
            raise TapsplitError(
                f"{name!r} is true for {yes:,} of {len(values):,} units. "
                f"A comparison needs at least {_MIN_IN_GROUP} units on each side.{gone}"
            )
        return values

    def covariates(self, names: Sequence[str]) -> dict[str, Covariate]:
        return {name: covariate(self.table[name]) for name in names}

    def outcome(self, name: str) -> tuple[Floats, Flags]:
        """The values, and which units have one. Those that lack it are noted."""
        values = numbers(self.table[name])
        known = np.isfinite(values)
        if missing := len(values) - np.count_nonzero(known):
            self.notes.append(f"Rows with no {name!r}, left out of its estimates: {missing:,}.")
        return values, known

    def checks(self, metrics: Sequence[str]) -> list[Check]:
        message = " ".join(self.notes) or "No row was left out."
        missing = Check(name="missing_values", passed=not self.notes, message=message)
        return [missing, outlier_check({name: numbers(self.table[name]) for name in metrics})]
