"""One fetch's question about its sticky variants, and the answer."""

from collections.abc import Iterable
from dataclasses import dataclass

import mmh3

from tapsplit_assignment.evaluation.bucketing import text_hash
from tapsplit_assignment.evaluation.evaluator import Offers

# Proxies limit the size of a reply's headers.
_MAX_CODES_IN_ETAG = 200


def unit_key(unit_id: str) -> int:
    """63 bits, which SQLite holds as a positive integer."""
    return text_hash(unit_id) >> 1


# A scope, a unit's hash and id, and the variant that it gets unless it has one. Each fetch makes some, and a
# plain tuple is several times quicker to make than a named one.
Question = tuple[str, int, str, str | None]


class Lookup:
    """One fetch's offers, and by scope the variants that its units are so far known to have."""

    def __init__(self, offers: Offers) -> None:
        self.offers = offers
        self.variants: dict[str, str] = {}
        # The ETag of the reply that the caller holds, and whether the local file failed to answer.
        self.cached_etag, self.is_unread = "", False
        self.unsettled: list[Question] = []
        for unit_id, own in offers.items():
            unit = unit_key(unit_id)
            self.unsettled += [(scope, unit, unit_id, offer) for scope, offer in own.items()]

    def etag(self, of_body: str) -> str:
        """It also has a code for each sticky variant, so a later fetch shows which the caller was given."""
        return f'{of_body[:-1]}{"".join(self._codes()[:_MAX_CODES_IN_ETAG])}"'

    def has_other_cached_variants(self) -> bool:
        """Whether the caller's ETag shows any variant beyond those that are known so far."""
        held = self.cached_etag.count(".")
        return held > 0 and held > sum(code in self.cached_etag for code in self._codes())

    def cached_variant(self, scope: str, unit_id: str, possible: Iterable[str]) -> str | None:
        return next((key for key in possible if _code(scope, unit_id, key) in self.cached_etag), None)

    def _codes(self) -> list[str]:
        return [
            _code(scope, unit_id, variant)
            for unit_id, scopes in self.offers.items()
            for scope in scopes
            if (variant := self.variants.get(scope))
        ]


class Unsettled(Exception):
    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup


@dataclass(frozen=True)
class Settled:
    """A memory that never waits. It holds a look-up that is done, and raises for any other offers."""

    lookup: Lookup | None = None

    def settle(self, offers: Offers) -> dict[str, str]:
        if self.lookup is None or self.lookup.offers != offers:
            raise Unsettled(Lookup(offers))
        return self.lookup.variants


def _code(scope: str, unit_id: str, variant: str) -> str:
    return "." + mmh3.mmh3_32_digest(f"{scope} {unit_id} {variant}".encode()).hex()
