"""Divides units by ranges of their keys, so that memory does not grow with the experiment."""

import math
from itertools import pairwise
from typing import NamedTuple

from tapsplit_analysis.warehouse.scope import QueryScope

_KEYS = 2**63
# What is held in memory at once. A unit may have a row for each period, or each name that it has events of.
_MAX_UNITS, _MAX_ROWS = 1_300_000, 5_000_000
# This many stay in the processor's cache, but every slice reads some rows of its neighbours again.
_FEW_UNITS = 130_000


class Slice(NamedTuple):
    """Conditions on `unit_key`, and on events."""

    units: str
    events: str


EVERYONE = Slice("TRUE", "TRUE")


class Slices(NamedTuple):
    each: list[Slice]
    at_once: int = 1


def slice_units(scope: QueryScope, units: int, max_rows_each: int = 1) -> Slices:
    engine = scope.engine
    if engine.is_distributed:
        return Slices(key_ranges(scope, 1))
    needed = max(math.ceil(units / _MAX_UNITS), 1)
    if (rows := units * max_rows_each) > needed * _MAX_ROWS:
        events = engine.fetch("SELECT count(*) AS events FROM events")["events"][0].as_py()
        needed = max(needed, math.ceil(min(rows, events) / _MAX_ROWS))
    wanted = min(2 * units // _FEW_UNITS, engine.cheap_slices) if scope.is_keyed else 1
    # A power of two shares out evenly among most numbers of cores.
    count = max(needed, 1 << wanted.bit_length() >> 1)
    return Slices(key_ranges(scope, count), count // needed)


def key_ranges(scope: QueryScope, count: int) -> list[Slice]:
    if count <= 1:
        return [EVERYONE]
    edges = [-_KEYS + 1, *(_KEYS * index // count for index in range(1, count)), _KEYS]
    ranges = [f"BETWEEN {low} AND {high - 1}" for low, high in pairwise(edges)]
    return [Slice(f"unit_key {within}", f"owner {within}" if scope.is_keyed else "TRUE") for within in ranges]
