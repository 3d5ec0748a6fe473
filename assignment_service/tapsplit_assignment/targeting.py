"""Reads targeting rules, with the audiences that they name."""

from itertools import islice

from tapsplit_assignment.reading import read_rule
from tapsplit_protocol import limits
from tapsplit_protocol.definitions import Definitions
from tapsplit_protocol.mistakes import FieldError
from tapsplit_protocol.rules import Rule, leaves, parse_rule


def audience_rules(definitions: Definitions) -> dict[str, Rule]:
    return {audience.key: parse_rule(audience.targeting) for audience in definitions.audiences}


def targeting_rule(source: object, audiences: dict[str, Rule]) -> Rule:
    rule = parse_rule(source, audiences)
    if next(islice(leaves(rule), limits.MAX_RULE_CONDITIONS, None), None):
        raise FieldError(
            (),
            f"This has over {limits.MAX_RULE_CONDITIONS} conditions. Put an attribute's values in one list.",
        )
    return rule


def rule_of(source: object, definitions: Definitions) -> Rule:
    """The rule for targeting that may not have been stored yet. Raises `FieldError`."""
    return targeting_rule(read_rule(source), audience_rules(definitions))
