"""Finds an experiment's units: when each entered and was exposed, in which arm, and whether it counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tapsplit_analysis.stats.arrays import Floats
from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.exclusions import (
    COUNTED,
    LOST_REVISION,
    TESTER,
    TWO_VARIANTS,
    UNKNOWN_VARIANT,
    Reason,
    at_entry,
    by_activity,
)
from tapsplit_analysis.warehouse.exposures import ExposureFilter
from tapsplit_analysis.warehouse.scope import EARLIEST, QueryScope
from tapsplit_protocol.metrics import Exclusion
from tapsplit_protocol.runs import Run
from tapsplit_protocol.tables import CONTEXT


@dataclass(frozen=True)
class Cohort:
    """The table `name` has a row for each unit.

    Its columns are `unit`, `unit_key`, `entry` (phase × arms + arm), `exclusion_reason`, `entered` and
    `exposed`, and the `context` that the unit was `entered_in` and `exposed_in`. A context is a hash of
    the attributes, which is several times quicker to carry for each unit than their `texts`.
    """

    scope: QueryScope
    run: Run
    name: str = "cohort"
    exclusions: Sequence[Exclusion] = ()
    attributes: Sequence[str] = ("platform",)
    keeps_ids: bool = False
    # Without one, every exposure is believed.
    exposures: ExposureFilter | None = None

    @cached_property
    def variants(self) -> tuple[str, ...]:
        return tuple(variant.key for variant in self.run.experiment.variants)

    @cached_property
    def weights(self) -> Floats:
        return np.array([[phase.weights.get(key, 0.0) for key in self.variants] for phase in self.run.phases])

    @property
    def assignment_rows(self) -> str:
        """A FROM clause of every fetch and exposure. An exposure implies an assignment."""
        experiment = self.run.experiment
        start = sql.to_micros(experiment.start) if experiment.start else EARLIEST
        columns = f"unit_key, unit_id, variant, revision, {', '.join(CONTEXT)}"
        fetches, exposures = (
            f"SELECT {columns}, {is_exposure} AS is_exposure, {sql.TIME} AS t\n  FROM {table} "
            f"WHERE experiment = {sql.literal(experiment.key)} AND run = {self.run.number} "
            f"AND {sql.during(start, self.scope.until)}"
            for is_exposure, table in enumerate(("assignment_log", "exposures"))
        )
        if self.exposures:
            valid = self.exposures.rows(f"{columns}, 1 AS is_exposure")
            exposures = f"SELECT * FROM ({valid}) AS valid WHERE t >= {start} AND t < {self.scope.until}"
        return f"({fetches} UNION ALL {exposures}) AS assignment_rows"

    @property
    def lost_revisions(self) -> list[int]:
        return self.exposures.lost_revisions if self.exposures else []

    @property
    def texts(self) -> list[str]:
        return [f"text_{index}" for index in range(len(self.attributes))]

    @property
    def ends(self) -> str:
        """When a unit stops being measured."""
        return self._end_of(f"CAST(floor(entry / {len(self.variants)}) AS INTEGER)")

    def build(self) -> None:
        engine, found = self.scope.engine, f"{self.name}_and_contexts"
        engine.keep(found, self._judged(self._firsts(self._marked())))
        key = "unit" if self.scope.is_keyed else "unit_key"
        if self.exposures and self.exposures.find_invalid(f"SELECT {key} FROM {found} WHERE is_doubted"):
            engine.keep(found, self._judged(self._firsts(self._marked())))
        columns = {name: name for name in (*self._kept, "exclusion_reason", "exposed")}
        columns.setdefault("unit_key", "unit")
        engine.define(
            self.name,
            f"SELECT {sql.select_list(columns)} FROM {found} WHERE texts IS NULL AND entered IS NOT NULL",
        )

    def keep_contexts(self) -> None:
        """The table `contexts` has each `context` with its `texts`."""
        texts = {
            text: f"coalesce(list_extract(texts, {place}), '')" for place, text in enumerate(self.texts, 1)
        }
        self.scope.engine.keep(
            "contexts",
            f"SELECT {sql.select_list({'context': 'entered_in', **texts})}\n"
            f"FROM {self.name}_and_contexts WHERE texts IS NOT NULL",
        )

    @property
    def _kept(self) -> list[str]:
        """As few columns as will do, since each is held for every unit."""
        ids = [
            "unit",
            *([] if self.scope.is_keyed else ["unit_key"]),
            *(["unit_id"] if self.keeps_ids else []),
        ]
        return [*ids, "entry", "entered", "entered_in", "exposed_in"]

    def _marked(self) -> str:
        phases = [("revision IS NULL", 0)]
        for index, phase in enumerate(self.run.phases):
            end = "" if phase.end_revision is None else f" AND revision < {phase.end_revision}"
            phases.append((f"revision >= {phase.first_revision}{end}", index))
        if unknown := self.exposures and self.exposures.unknown_revisions:
            # One that started the run, which then had to be started again, belongs with that later start.
            for index, phase in enumerate(self.run.phases):
                phases.append(
                    (f"{sql.one_of('revision', unknown)} AND revision < {phase.first_revision}", index)
                )
        texts = dict(zip(self.texts, map(sql.attribute, self.attributes), strict=True))
        columns = {
            "unit": "unit_key" if self.scope.is_keyed else "unit_id",
            "unit_key": "unit_key",
            "unit_id": "unit_id",
            "t": "t",
            "is_exposure": "is_exposure",
            "revision": "revision",
            "phase": sql.first_true(phases),
            "arm": sql.lookup("variant", {key: arm for arm, key in enumerate(self.variants)}),
            "context": f"hash({', '.join(texts.values())})",
            **texts,
        }
        marks: list[Reason] = [(self.scope.filters.listed("unit_id", self.run.testers), TESTER)]
        marks += at_entry(self.scope, self.exclusions, self.assignment_rows, "unit_id")
        if self.lost_revisions:
            marks.append((sql.one_of("revision", self.lost_revisions), LOST_REVISION))
        columns["mark"] = sql.first_true(marks, COUNTED)
        return f"SELECT {sql.select_list(columns)}\nFROM {self.assignment_rows}"

    def _firsts(self, marked: str) -> str:
        """Fetches are costly to read, so one pass gives a row for each unit and one for each context."""
        arms = len(self.variants)
        is_open = f"t < {self._end_of('phase')}" if self._phase_ends else "TRUE"
        # At one instant, a fetch comes before an exposure.
        order = f"CASE WHEN {is_open} THEN 2 * t + is_exposure END"
        # What a lost revision gave cannot be set against its weights, so it puts no unit in an arm.
        is_known = f"NOT coalesce({sql.one_of('revision', self.lost_revisions)}, FALSE)"
        counts = f"{is_open} AND {is_known}" if self.lost_revisions else is_open
        is_marked = self.run.testers or self.exclusions or self.lost_revisions
        revision_and_arm = f"CAST(coalesce(revision, 0) AS BIGINT) * {arms} + arm"
        columns = {
            "unit": "unit",
            **({} if self.scope.is_keyed else {"unit_key": "min(unit_key)"}),
            **({"unit_id": "min(unit_id)"} if self.keeps_ids else {}),
            "entered": f"min(CASE WHEN {is_open} THEN t END)",
            # The lowest and the highest arm of the unit's first phase.
            "entry": self._least(f"phase * {arms} + arm", counts),
            "mirrored_entry": self._least(f"phase * {arms} + {arms - 1} - arm", counts),
            "mark": f"arg_min(mark, {order})" if is_marked else str(COUNTED),
            "first_fetch": f"min(CASE WHEN is_exposure = 0 THEN {revision_and_arm} END)",
            "entered_in": f"coalesce(context, arg_min(context, {order}))",
            "texts": f"CASE WHEN context IS NOT NULL THEN [{', '.join(self.texts)}] END",
        }
        rows = f"(SELECT * FROM ({marked}) AS marked WHERE phase IS NOT NULL) AS in_phases"
        return f"""(SELECT {sql.select_list(columns)}\nFROM {rows}
            GROUP BY GROUPING SETS ((unit), (context, {", ".join(self.texts)}))
        ) AS firsts LEFT JOIN (
            SELECT unit AS exposed_unit, min(t) AS exposed, arg_min(context, t) AS exposed_in,
                min(arm) AS lowest_arm, max(arm) AS highest_arm, min(revision) AS first_revision
            FROM {rows} WHERE is_exposure = 1 AND arm IS NOT NULL GROUP BY unit
        ) AS first_uses ON unit = exposed_unit"""

    def _least(self, entry: str, is_open: str) -> str:
        """A row with no revision is in the first phase, but cannot take back a unit that entered later."""

        def least(value: str, rows: str = is_open) -> str:
            return f"min(CASE WHEN {rows} THEN {value} END)"

        if len(self.run.phases) == 1:
            return least(entry)
        revised = f"{is_open} AND revision IS NOT NULL"
        entered_later = f"{least('phase', revised)} > 0 AND {least('t', revised)} = {least('t')}"
        return sql.first_true([(entered_later, least(entry, revised))], least(entry))

    def _judged(self, firsts: str) -> str:
        arms = len(self.variants)
        not_offered = sql.one_of("entry", np.flatnonzero(self.weights == 0).tolist())
        exclusion_reasons: list[Reason] = [
            (f"mark <> {COUNTED}", "mark"),
            (f"entry IS NULL OR {not_offered}", UNKNOWN_VARIANT),
            (f"entry % {arms} + mirrored_entry % {arms} <> {arms - 1}", TWO_VARIANTS),
            *by_activity(self.scope, self.exclusions),
        ]
        is_vouched_for = (
            f"lowest_arm = highest_arm AND lowest_arm = first_fetch % {arms} "
            f"AND coalesce(CAST(first_revision AS BIGINT) * {arms} + lowest_arm >= first_fetch, TRUE)"
        )
        columns = {
            **{name: name for name in (*self._kept, "texts")},
            "is_doubted": f"lowest_arm IS NOT NULL AND NOT coalesce({is_vouched_for}, FALSE)",
            "exclusion_reason": sql.first_true(exclusion_reasons, COUNTED),
            "exposed": f"CASE WHEN exposed < {self.ends} THEN greatest(exposed, entered) END",
        }
        return f"SELECT {sql.select_list(columns)}\nFROM {firsts}"

    @cached_property
    def _phase_ends(self) -> dict[int, int]:
        return {
            index: min(sql.to_micros(each.measured_until), self.scope.until)
            for index, each in enumerate(self.run.phases)
            if each.measured_until
        }

    def _end_of(self, phase: str) -> str:
        until = self.scope.until
        return sql.lookup(phase, self._phase_ends, until) if self._phase_ends else str(until)
