"""The one place that says which units an exclusion removes, from a cohort or from an audience."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_protocol.errors import UnknownName
from tapsplit_protocol.metrics import Exclusion
from tapsplit_protocol.rules import parse_rule

# These codes say why a unit is left out. Each exclusion has one from FIRST_EXCLUSION on.
COUNTED, TESTER, UNKNOWN_VARIANT, TWO_VARIANTS, LOST_REVISION, FIRST_EXCLUSION = range(6)
# An SQL condition, and the code of the units that meet it.
Reason = tuple[str, int | str]


def look_up(keys: Iterable[str], defined: Mapping[str, Exclusion]) -> list[Exclusion]:
    try:
        return [defined[key] for key in dict.fromkeys(keys)]
    except KeyError as error:
        raise UnknownName("exclusion", error.args[0], defined) from None


def at_entry(scope: QueryScope, exclusions: Sequence[Exclusion], rows: str, unit_id: str) -> Iterator[Reason]:
    """Conditions on the FROM clause `rows`. Only the row with which a unit enters decides."""
    for code, each in enumerate(exclusions, FIRST_EXCLUSION):
        yield scope.filters.listed(unit_id, each.ids), code
        if each.where:
            yield scope.filters.condition(parse_rule(each.where), sql.attribute, rows), code


def by_activity(scope: QueryScope, exclusions: Sequence[Exclusion]) -> Iterator[Reason]:
    """Conditions on `unit`."""
    days = f"SELECT owner FROM {scope.events()} WHERE owner IS NOT NULL GROUP BY owner, {scope.day('t')}"
    for code, each in enumerate(exclusions, FIRST_EXCLUSION):
        if each.max_daily_events:
            yield f"unit IN ({days} HAVING count(*) > {each.max_daily_events})", code
