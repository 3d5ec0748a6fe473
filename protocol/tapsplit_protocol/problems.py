"""HTTP errors as RFC 9457 problem details."""

from http import HTTPStatus

import msgspec

PROBLEM_TYPE = "application/problem+json"


def problem_body(status: int, detail: str, **extra: object) -> bytes:
    title = HTTPStatus(status).phrase
    return msgspec.json.encode(
        {"type": "about:blank", "title": title, "status": status, "detail": detail, **extra}
    )
