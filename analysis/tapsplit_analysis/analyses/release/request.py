"""What a user asks of a release analysis, checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np

from tapsplit_analysis.analyses.release.versions import version_parts
from tapsplit_analysis.stats.arrays import Floats
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.versions import version_key

MAX_DAYS = 60

_STEP = re.compile(
    r"(?:(?P<platform>[a-z][^:=]*)[:=])?(?:(?P<date>\d{4}-\d\d-\d\d)[:=]?)?(?:(?P<percent>\d*\.?\d+)%?)?"
)


@dataclass(frozen=True)
class RolloutStage:
    """From `start` on, or else from launch, an app store offered the release to `share` of its users."""

    platform: str | None
    start: date | None
    share: float | None


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions:
    version: str
    metrics: list[str]
    covariates: list[str] = field(default_factory=list)
    placebos: list[str] = field(default_factory=list)
    rollout: list[RolloutStage] = field(default_factory=list)
    launches: list[RolloutStage] = field(default_factory=list)
    days: int | None = None
    method: str | None = None
    lower_is_better: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for version in (self.version, *self.placebos):
            if not isinstance(version, str):
                raise TapsplitError(
                    f'Give versions as text, such as "4.10", since the number {version} may have lost a zero.'
                )
            version_parts(version)
        if version_key(self.version) in map(version_key, self.placebos):
            raise TapsplitError(
                f"{self.version} cannot be its own placebo. Name releases that changed nothing."
            )
        if self.days is not None and not 1 <= self.days <= MAX_DAYS:
            raise TapsplitError(f"--days takes 1 to {MAX_DAYS}, but got {self.days}.")

    def launch_date(self, platform: str | None) -> date | None:
        """As stated, or else the first date of a rollout that is dated throughout."""
        steps = _for_platform(self.launches, platform) or _for_platform(self.rollout, platform)
        return steps[0].start if steps else None

    def offered(self, platform: str | None, launch: date, days: int) -> Floats | None:
        """The share of users to whom the release was offered on each day, if that was stated."""
        if not (steps := _for_platform(self.rollout, platform)):
            return None
        shares = np.full(days, steps[0].share, float)
        for step in steps[1:]:
            shares[max(((step.start or launch) - launch) // timedelta(1), 0) :] = step.share
        return shares


def parse_rollout(given: Sequence[object]) -> list[RolloutStage]:
    usage = "--rollout takes a percentage above 0 and up to 100, such as 20, ios=100 or android:2026-03-02=20"
    steps = [_parse(item, usage) for item in given]
    for item, step in zip(given, steps, strict=True):
        if step.share is None or not 0 < step.share <= 1:
            raise TapsplitError(f"{usage}, but got {item!r}.")
    if len({(step.platform, step.start) for step in steps}) < len(steps):
        raise TapsplitError(
            "--rollout gives two percentages for one day. Date each step, as in 2026-03-02=20."
        )
    return steps


def parse_launches(given: Sequence[object]) -> list[RolloutStage]:
    usage = "--launch takes a date, such as 2026-03-02 or ios=2026-03-02"
    steps = [_parse(item, usage) for item in given]
    for item, step in zip(given, steps, strict=True):
        if step.start is None or step.share is not None:
            raise TapsplitError(f"{usage}, but got {item!r}.")
    return steps


def _parse(item: object, usage: str) -> RolloutStage:
    found = _STEP.fullmatch(str(item).lower().replace(" ", ""))
    try:
        if found:
            start = date.fromisoformat(found["date"]) if found["date"] else None
            return RolloutStage(
                found["platform"], start, float(found["percent"]) / 100 if found["percent"] else None
            )
    except ValueError:
        pass
    raise TapsplitError(f"{usage}, but got {item!r}.")


def _for_platform(steps: list[RolloutStage], platform: str | None) -> list[RolloutStage]:
    own = [step for step in steps if step.platform == platform]
    return sorted(
        own or [step for step in steps if not step.platform], key=lambda step: step.start or date.min
    )
