"""Lays out the platforms' estimates, and all platforms together, as rows of a result."""

from collections.abc import Iterator, Mapping, Sequence
from math import exp, log
from typing import Any

from msgspec.structs import replace

from tapsplit_analysis.analyses.release.calibration import Corrected
from tapsplit_analysis.analyses.release.evaluation import Curves, Series
from tapsplit_analysis.analyses.release.methods import RAW
from tapsplit_analysis.causal.estimate import Estimate, Undefined, effect_row
from tapsplit_analysis.results import Effect
from tapsplit_analysis.stats.inference import Inference

UNVALIDATED = (
    "Unvalidated: no past release shows this method's bias on this day, and the interval leaves it out."
)
# The method of the whole, where the placebos favour different ones on different platforms.
BY_PLATFORM = "by_platform"
# In logarithms. It keeps a hopeless interval finite.
_WIDEST_MARGIN = 20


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
                yield _on_log_scale(answer.estimate(), effect_row(answer.estimate(), reason=reason, **own))


def _on_log_scale(estimate: Estimate, row: Effect) -> Effect:
    """Errors multiply a ratio. With few units, an even interval would not reach high enough."""
    ratio, size = estimate.treated_mean / estimate.control_mean, abs(estimate.control_mean)
    if row.se is None or ratio <= 0:
        return row
    se, freedom = row.se / size / ratio, estimate.degrees_of_freedom
    margin = min(float(Inference().critical(estimate.n, freedom)) * se, _WIDEST_MARGIN)
    low, high = sorted(estimate.control_mean * (ratio * exp(side * margin) - 1) for side in (-1, 1))
    p_value = float(Inference().p_value(log(ratio) / se, estimate.n, freedom))
    return replace(row, ci_low=low, ci_high=high, lift_low=low / size, lift_high=high / size, p_value=p_value)
