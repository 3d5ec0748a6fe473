"""The order of app and OS versions."""

import re
from functools import lru_cache

_VERSION = re.compile(
    r"""
    v?(?P<numbers>[0-9]{1,40}(?:\.[0-9]{1,40}){0,15})
    (?:-(?P<prerelease>[0-9a-z_-]{1,40}(?:\.[0-9a-z_-]{1,40}){0,15}))?
    (?:\+[0-9a-z._-]+)?   # build metadata
    (?:\ *\([^()]*\))?    # a build number as iOS shows it
    """,
    re.VERBOSE,
)
# Both sort below any further number, and a pre-release below its release.
_PRERELEASE, _RELEASE = "!", "#"


def parse_version(text: str) -> tuple[str, str | None] | None:
    """The numbers, and the pre-release label if there is one."""
    found = _VERSION.fullmatch(text.strip().lower())
    return (found[1], found[2]) if found else None


def version_key(text: str) -> str | None:
    """Text that sorts as the version does, or None for text that is no version."""
    if (parts := parse_version(text)) is None:
        return None
    numbers, prerelease = parts
    key = "".join(map(_number_key, numbers.split("."))).rstrip(_ZERO)
    if prerelease is None:
        return key + _RELEASE
    labels = (f"0{_number_key(part)}" if part.isdigit() else f"1{part} " for part in prerelease.split("."))
    return key + _PRERELEASE + "".join(labels)


@lru_cache(maxsize=1024)
def _number_key(digits: str) -> str:
    """The length goes first, so that 10 sorts after 9."""
    digits = digits.lstrip("0")
    return chr(ord("A") + len(digits)) + digits


_ZERO = _number_key("0")
