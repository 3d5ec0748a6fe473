"""Recognises client keys, server keys and admin tokens."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tapsplit_assignment.keys import ADMIN_ROLES, Grant, digest
from tapsplit_protocol.tables import Source

_SCHEME = "Bearer "


class Caller(NamedTuple):
    name: str
    can_write: bool
    # Names the token in a signed cookie. It is no credential.
    fingerprint: str


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Access:
    """Secrets are looked up by digest, so timing tells nothing of them."""

    def __init__(self, grants: Iterable[Grant], clock: Callable[[], float]) -> None:
        self._grants = {grant.digest: grant for grant in grants}
        self._clock = clock
        # Holds one spelling of each valid client key at most.
        self._client_expiry: dict[str, float] = {}

    def source_of(self, authorization: str) -> Source | None:
        """The kind of key, if it is one that opens the client routes."""
        source: Source = "client"
        if (expiry := self._client_expiry.get(authorization)) is None:
            secret = bearer_token(authorization)
            grant = self._grants.get(digest(secret))
            if grant is None or grant.role in ADMIN_ROLES:
                return None
            expiry = _expiry(grant)
            if grant.role == "server":
                source = "server"
            elif authorization == _SCHEME + secret:
                self._client_expiry[authorization] = expiry
        return source if expiry is math.inf or self._clock() < expiry else None

    def admin_for(self, token: str) -> Caller | None:
        return self.admin_by_fingerprint(_fingerprint(digest(token)))

    def admin_by_fingerprint(self, fingerprint: str) -> Caller | None:
        for grant in self._grants.values():
            if grant.role in ADMIN_ROLES and _fingerprint(grant.digest) == fingerprint:
                is_valid = self._clock() < _expiry(grant)
                return Caller(grant.name, grant.role == "write", fingerprint) if is_valid else None
        return None


def _expiry(grant: Grant) -> float:
    return math.inf if grant.expires_at is None else grant.expires_at


def _fingerprint(token_digest: str) -> str:
    return digest(f"fingerprint:{token_digest}")
