"""Tests a request against every rule at once.

Each rule has a bit. For each attribute, a value maps to the bits that it leaves standing, and a request
is the AND of its attributes' masks. Values that no rule tells apart share a mask, so an attribute with
endless values costs one search, not one test for each rule.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, assert_never

import numpy as np
from numpy.typing import NDArray

from tapsplit_protocol.rules import (
    AllOf,
    AnyOf,
    Compare,
    OneOf,
    Present,
    Rule,
    as_text,
    identity,
    is_version,
    leaves,
    rank,
)

_MAX_CACHED_VALUES = 4096
_MAX_CACHED_LENGTH = 64


class _Attribute:
    def __init__(self, name: str, tests: dict[Rule, int], all_bits: int) -> None:
        self._name, self._tests, self._all_bits = name, tests, all_bits
        lists: list[OneOf] = []
        bounds: set[Any] = set()
        # Values of one class share a mask, so `_class_of` must tell apart all values that a condition does.
        for leaf in {leaf for test in tests for leaf in leaves(test)}:
            match leaf:
                case OneOf():
                    lists.append(leaf)
                case Compare():
                    bounds.add(leaf.bound_rank)
                case Present():
                    pass  # A missing value always has a class of its own.
                case _:
                    assert_never(leaf)
        naming: dict[Any, tuple[int, ...]] = {}
        for number, listed in enumerate(lists):
            shared = {value: (*naming[value], number) for value in naming.keys() & listed.values}
            naming.update(dict.fromkeys(listed.values, (number,)))
            naming.update(shared)
        self._lists_naming = naming
        self._decimals = frozenset().union(*(listed.decimals for listed in lists))
        self._is_version = is_version(name)
        # Each bound and the very next value, so that one search tells below, at and above apart.
        past = [bound + "\0" if self._is_version else math.nextafter(bound, math.inf) for bound in bounds]
        self._edges = sorted([*bounds, *past])
        self._only_ranges = not (lists or self._is_version)
        self._by_class: dict[object, int] = {}
        self.by_value: dict[object, int] = {}

    def mask(self, value: Any) -> int:
        is_ranked = self._only_ranges and type(value) is float
        alike = bisect_right(self._edges, value) if is_ranked else self._class_of(value)
        if (mask := self._by_class.get(alike)) is None:
            mask, request = self._all_bits, {self._name: value}
            for test, bits in self._tests.items():
                if not test.matches(request):
                    mask &= ~bits
            _remember(self._by_class, alike, mask, _MAX_CACHED_VALUES + 2 * len(self._edges))
        # Not numbers, since a dict takes 1, 1.0 and true for one key.
        if value is None or (isinstance(value, str) and len(value) <= _MAX_CACHED_LENGTH):
            _remember(self.by_value, value, mask, _MAX_CACHED_VALUES)
        return mask

    def _class_of(self, value: object) -> object:
        """Equal for values that every test answers alike."""
        if (found := identity(self._name, value)) is None:
            return "unreadable" if as_text(value) else "missing"
        place = None
        if self._edges and (order := found if self._is_version else rank(self._name, value)) is not None:
            place = bisect_right(self._edges, order)
        decimal = value if type(value) in (int, float) and value in self._decimals else None
        return self._lists_naming.get(found), place, decimal


class _Round(NamedTuple):
    """Choices that are settled at once. Each has a bit, and a stretch of `options`."""

    owners: NDArray[np.intp]
    options: NDArray[np.intp]
    starts: NDArray[np.intp]

    @classmethod
    def of(cls, choices: list[tuple[int, list[int]]]) -> Self:
        owners, groups = zip(*choices, strict=True)
        return cls(np.array(owners), np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])]))


class Eligibility:
    def __init__(self, rules: list[Rule]) -> None:
        self._bit_of: dict[Rule, int] = {}
        self._tests: dict[str, dict[Rule, int]] = defaultdict(lambda: defaultdict(int))
        # A bit stands only if one of its options does. They go by how deep their own choices are nested.
        self._choices: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        self._depths: dict[int, int] = defaultdict(int)
        self._positions = np.array([self._add(rule) for rule in rules], dtype=np.intp)
        self._rounds = [_Round.of(self._choices[depth]) for depth in sorted(self._choices)]
        self._all_bits = (1 << len(self._bit_of)) - 1
        attributes = {name: _Attribute(name, tests, self._all_bits) for name, tests in self._tests.items()}
        self._attributes = [(name, found.by_value.get, found.mask) for name, found in attributes.items()]

    def _add(self, rule: Rule) -> int:
        if (position := self._bit_of.get(rule)) is not None:
            return position
        position = self._bit_of[rule] = len(self._bit_of)
        for part in rule.rules if isinstance(rule, AllOf) else [rule]:
            names = {leaf.attribute for leaf in leaves(part)}
            if isinstance(part, AnyOf) and len(names) != 1:
                options = [self._add(option) for option in part.rules]
                depth = 1 + max(self._depths[option] for option in options)
                self._choices[depth].append((position, options))
                self._depths[position] = max(self._depths[position], depth)
            else:
                self._tests[names.pop()][part] |= 1 << position
        return position

    def signature(self, attributes: Mapping[str, object]) -> int:
        """Equal for requests that meet the same rules for the same reasons."""
        signature, get = self._all_bits, attributes.get
        for name, remembered, work_out in self._attributes:
            value = get(name)
            mask = remembered(value)
            signature &= work_out(value) if mask is None else mask
        return signature

    def matched(self, signature: int) -> NDArray[np.uint8]:
        """1 for each rule that is met, and 0 for the others."""
        packed = np.frombuffer(signature.to_bytes(len(self._bit_of) // 8 + 1, "little"), np.uint8)
        bits = np.unpackbits(packed, bitorder="little")
        for owners, options, starts in self._rounds:
            bits[owners[np.bitwise_or.reduceat(bits[options], starts) == 0]] = 0
        return bits.take(self._positions)


def _remember(cache: dict[object, int], key: object, mask: int, most: int) -> None:
    if len(cache) >= most:
        cache.clear()
    cache[key] = mask
