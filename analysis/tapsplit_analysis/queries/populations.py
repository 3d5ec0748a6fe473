"""The assigned and the exposed units of a cohort, with the dimensions that divide them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tapsplit_analysis.experiments.evidence import MOST_LEVELS, TRIGGER, Dimension, Label, crossed, fold_tail
from tapsplit_analysis.queries import sql
from tapsplit_analysis.queries.cohort import COUNTED, Cohort, segment_hash, segment_text
from tapsplit_analysis.queries.spans import Spans
from tapsplit_protocol.errors import UnknownName
from tapsplit_protocol.tables import CONTEXT_ATTRIBUTES

_ACTIVITY_DAYS = 14
# Events this close before the first fetch belong to the visit that made it.
_SAME_SESSION = sql.HOUR // 2
# The most active days that each level holds.
_ACTIVITY_LEVELS = {"none": 0, "light": 2, "medium": 6, "heavy": _ACTIVITY_DAYS + 1}
PRIOR_ACTIVITY = Dimension("prior_activity", [{"prior_activity": level} for level in _ACTIVITY_LEVELS])


@dataclass(frozen=True)
class Group:
    """A population, before it is measured."""

    spans: Spans
    segments: Sequence[Dimension]

    def joined(self, dimension: Dimension, table: str) -> "Group":
        """With one more segment, whose `level` for each `unit` is in `table`. Others have the first level."""
        spans = replace(
            self.spans,
            source=f"{self.spans.source} LEFT JOIN (SELECT unit AS {table}_unit, level AS {table}_level "
            f"FROM {table}) AS {table} ON unit = {table}_unit",
            levels={**self.spans.levels, dimension.name: f"coalesce({table}_level, 0)"},
        )
        return Group(spans, [*self.segments, dimension])


def groups(cohort: Cohort, names: Sequence[str], sizes: tuple[int, int], since: int | None) -> list[Group]:
    """The assigned, and then the exposed if there are any. `names` are those of the cohort's segments."""
    moments = [("entry", "entered", sizes[0]), ("exposure", "exposed", sizes[1])][: 2 if sizes[1] else 1]
    ranked = {moment: list(_commonest(cohort, moment, anchor)) for moment, anchor, _ in moments}
    labels = _labels(
        cohort, [{code for tops in ranked.values() for code, _ in tops[i]} for i in range(len(names))]
    )
    found = []
    for moment, anchor, size in moments:
        levels = {TRIGGER.name: "CASE WHEN exposed IS NULL THEN 0 ELSE 1 END"}
        dimensions = []
        for index, (name, tops) in enumerate(zip(names, ranked[moment], strict=True)):
            # Sorted again by label, since the engines hash differently.
            tops.sort(key=lambda top: (-top[1], str(labels[index][top[0]])))
            dimension = fold_tail(name, [(labels[index][code], units) for code, units in tops], size)
            last = len(dimension.labels) - 1
            codes = {code: level for level, (code, _) in enumerate(tops[:last])}
            levels[name] = sql.lookup(f"at_{moment}_{index}", codes, last)
            if any(value for label in dimension.labels for value in label.values()):
                dimensions.append(dimension)
        opens = anchor if since is None else f"greatest({anchor}, {since})"
        spans = Spans(
            source=cohort.name,
            condition=f"fate = {COUNTED} AND {anchor} IS NOT NULL",
            anchor=anchor,
            opens=opens,
            closes="ends",
            entry="entry",
            levels=levels,
            size=size,
        )
        found.append(Group(spans, dimensions))
    _refuse_unknown(
        cohort, [name for name in names if all(name != each.name for g in found for each in g.segments)]
    )
    return found


def _commonest(cohort: Cohort, moment: str, anchor: str) -> Iterator[list[tuple[int, int]]]:
    for index in range(len(cohort.segments)):
        rows = cohort.scope.engine.fetch(
            f"SELECT at_{moment}_{index} AS code, count(*) AS units FROM {cohort.name} "
            f"WHERE fate = {COUNTED} AND {anchor} IS NOT NULL "
            f"GROUP BY at_{moment}_{index} ORDER BY units DESC, code LIMIT {MOST_LEVELS + 1}"
        )
        yield [(row["code"], row["units"]) for row in rows.to_pylist()]


def _labels(cohort: Cohort, codes: Sequence[set[int]]) -> list[dict[int, Label]]:
    """The text behind each segment's commonest hashes."""
    selects = []
    for index, (names, wanted) in enumerate(zip(cohort.segments, codes, strict=True)):
        texts = ", ".join(map(segment_text, names))
        selects.append(
            f"SELECT {index} AS segment, {segment_hash(names)} AS code, [{texts}] AS texts "
            f"FROM {cohort.sightings} WHERE {sql.one_of(segment_hash(names), sorted(wanted))} "
            f"GROUP BY {texts}"
        )
    labels: list[dict[int, Label]] = [{} for _ in codes]
    for row in cohort.scope.engine.fetch("\nUNION ALL ".join(selects)).to_pylist():
        names = cohort.segments[row["segment"]]
        labels[row["segment"]][row["code"]] = {
            n: text or None for n, text in zip(names, row["texts"], strict=True)
        }
    return labels


def _refuse_unknown(cohort: Cohort, empty: Sequence[str]) -> None:
    """A segment that nobody has a value for is a mistake, unless it is a standard or a declared one."""
    declared = cohort.run.experiment.analysis.segments
    suspects = [part for name in empty if name not in declared for part in crossed(name)]
    if suspects := [name for name in suspects if name not in CONTEXT_ATTRIBUTES]:
        rows = cohort.scope.engine.fetch(
            f"SELECT DISTINCT unnest(json_keys(attributes)) AS sent FROM {cohort.sightings} "
            "ORDER BY sent LIMIT 1000"
        )
        known = dict.fromkeys([*CONTEXT_ATTRIBUTES, PRIOR_ACTIVITY.name, *rows["sent"].to_pylist()])
        raise UnknownName("attribute", suspects[0], known, "what this experiment's units first sent")


def keep_prior_activity(cohort: Cohort) -> str:
    """Levels by active days in the two weeks before entry. Gives the name of the table."""
    scope = cohort.scope
    level = sql.first_true(
        (f"count(DISTINCT event_day) <= {most}", index)
        for index, most in enumerate(_ACTIVITY_LEVELS.values())
    )
    scope.engine.keep(
        "activity",
        f"""SELECT unit, {level} AS level FROM {cohort.name} JOIN (
            SELECT {sql.event_key(scope.unit)} AS owner, {sql.TIME} AS t, {scope.day(sql.TIME)} AS event_day
            FROM {scope.events(_ACTIVITY_DAYS)}
        ) AS happenings ON unit = owner
        WHERE t < entered - {_SAME_SESSION} AND t >= entered - {_ACTIVITY_DAYS * sql.DAY} GROUP BY unit""",
    )
    return "activity"
