"""Reads targeting rules, with the audiences that they name."""

from itertools import islice

from tapsplit_assignment.reading import read_rule
from tapsplit_protocol import limits
from tapsplit_protocol.definitions import Definitions
from tapsplit_protocol.rules import Rule, leaves, parse_rule
from tapsplit_protocol.validation_errors import FieldError


class Targeting:
    """Parses each rule of some definitions once, and not at all if `earlier` has and it is unchanged."""

    def __init__(self, definitions: Definitions, earlier: "Targeting | None" = None) -> None:
        self._sources = {audience.key: audience.targeting for audience in definitions.audiences}
        self.audiences: dict[str, Rule] = {
            key: earlier.audiences[key]
            if earlier and earlier._sources.get(key) == source
            else parse_rule(source)
            for key, source in self._sources.items()
        }
        # By the id of each source, which is kept here so that no other object gets that id.
        self._parsed: dict[int, tuple[object, Rule]] = (
            earlier._parsed if earlier and earlier._sources == self._sources else {}
        )

    def rule(self, source: object) -> Rule:
        """Raises `FieldError`."""
        if id(source) not in self._parsed:
            rule, most = parse_rule(source, self.audiences), limits.MAX_RULE_CONDITIONS
            if next(islice(leaves(rule), most, None), None):
                raise FieldError(
                    (), f"This has over {most} conditions. Put an attribute's values in one list."
                )
            self._parsed[id(source)] = source, rule
        return self._parsed[id(source)][1]


def rule_of(source: object, definitions: Definitions) -> Rule:
    """The rule for targeting that may not have been stored yet. Raises `FieldError`."""
    return Targeting(definitions).rule(read_rule(source))
