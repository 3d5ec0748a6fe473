"""HTTP errors as RFC 9457 problem details."""

from http import HTTPStatus

import msgspec

PROBLEM_TYPE = "application/problem+json"
# The `scope` of a 429 that holds for one unit alone. A proxy's 429 has none, and holds for all.
UNIT_SCOPE = "unit"


def problem_body(status: int, detail: str, **extra: object) -> bytes:
    title = HTTPStatus(status).phrase
    return msgspec.json.encode(
        {"type": "about:blank", "title": title, "status": status, "detail": detail, **extra}
    )


def body_too_large(limit: int, when: str = "") -> str:
    return f"The body is over the limit of {limit:,} bytes{when}. Send less in each request."
