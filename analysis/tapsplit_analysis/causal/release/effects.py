"""Lays out the platforms' estimates, and all platforms together, as rows of a result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tapsplit_analysis.causal.estimate import Undefined, effect_row
from tapsplit_analysis.causal.release.calibration import Corrected
from tapsplit_analysis.causal.release.judgement import Curves, Series
from tapsplit_analysis.causal.release.methods import RAW
from tapsplit_analysis.results import Effect

UNVALIDATED = (
    "Unvalidated: no past release shows this method's bias on this day, and the interval leaves it out."
)
# The method of the whole, where the placebos favour different ones on different platforms.
BY_PLATFORM = "by_platform"


def combine(platforms: Sequence[Curves]) -> Curves:
    """Day 1 is each platform's own launch day."""

    def together(series: list[Series]) -> Series:
        days = max(map(len, series), default=0)
        return [Corrected.together([one[day] for one in series if day < len(one)]) for day in range(days)]

    if not (platforms := [curves for curves in platforms if curves.by_method]):
        return Curves({}, BY_PLATFORM)
    by_method = {
        method: together([curves.by_method[method] for curves in platforms])
        for method in platforms[0].by_method
    }
    if len({curves.recommended for curves in platforms}) == 1:
        return Curves(by_method, platforms[0].recommended)
    return Curves(by_method | {BY_PLATFORM: together([curves.best for curves in platforms])}, BY_PLATFORM)


def effect_rows(platforms: Mapping[str | None, Curves], first_day: int, **labels: Any) -> Iterator[Effect]:
    yield from _rows(combine(list(platforms.values())), first_day, labels)
    if len(platforms) > 1:
        for platform, curves in platforms.items():
            yield from _rows(curves, first_day, labels | {"segment": {"platform": platform}})


def _rows(curves: Curves, first_day: int, labels: dict[str, Any]) -> Iterator[Effect]:
    for method, series in curves.by_method.items():
        for day, answer in enumerate(series, first_day):
            own = labels | {"method": method, "day": day, "recommended": method == curves.recommended}
            if isinstance(answer, Undefined):
                yield effect_row(answer, **own)
            else:
                reason = None if answer.placebos or method == RAW else UNVALIDATED
                yield effect_row(answer.estimate(), reason=reason, **own)
