"""The order of app and OS versions."""

import re
from typing import NamedTuple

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


class Version(NamedTuple):
    numbers: str
    prerelease: str | None


def parse_version(text: str) -> Version | None:
    found = _VERSION.fullmatch(text.strip().lower())
    return Version(found["numbers"], found["prerelease"]) if found else None


def version_key(text: str) -> str | None:
    """Text that sorts as the version does, or None for text that is no version."""
    if (version := parse_version(text)) is None:
        return None
    numbers = "".join(map(_number_key, version.numbers.split("."))).rstrip(_ZERO)
    if version.prerelease is None:
        return numbers + _RELEASE
    labels = (f"0{_number_key(p)}" if p.isdigit() else f"1{p} " for p in version.prerelease.split("."))
    return numbers + _PRERELEASE + "".join(labels)


def _number_key(digits: str) -> str:
    """The length goes first, so that 10 sorts after 9."""
    digits = digits.lstrip("0")
    return chr(ord("A") + len(digits)) + digits


_ZERO = _number_key("0")
