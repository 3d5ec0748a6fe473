"""Takes a method's bias on the placebos out of its estimate, and says how far that can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from tapsplit_analysis.causal.estimate import Answer, Estimate, Undefined

# Two or three placebos say little about their own spread. So it is blended with what this many more
# would be expected to show: a bias that changes between releases by a share of itself, and a little besides.
_PRIOR_PLACEBOS = 4
_PRIOR_SHARE_OF_BIAS = 0.12
_PRIOR_FLOOR = 0.002


@dataclass(frozen=True)
class PlaceboLift:
    """A method's lift on one day of one placebo."""

    lift: float
    variance: float
    # By what factor, as a logarithm, the placebo was adopted less widely than the release.
    shortfall: float = 0

    @classmethod
    def of(cls, answer: Answer, shortfall: float) -> "PlaceboLift | None":
        if isinstance(answer, Undefined) or answer.lift is None or answer.lift_variance is None:
            return None
        return cls(answer.lift, answer.lift_variance, shortfall) if answer.lift > -0.9 else None


@dataclass(frozen=True)
class Bias:
    """What the placebos say of a method on one day. Variances are of the lift."""

    placebos: int = 0
    mean: float = 0
    # Of the mean, from each placebo's own noise.
    sampling_variance: float = 0
    # Of a new release's bias around the mean, from the ways in which releases differ.
    transfer_variance: float = 0

    @classmethod
    def of(cls, readings: Sequence[PlaceboLift]) -> "Bias":
        if not (count := len(readings)):
            return cls()
        lifts = np.array([reading.lift for reading in readings])
        mean, noise = float(lifts.mean()), sum(reading.variance for reading in readings) / count
        beyond_noise = max(float(np.sum((lifts - mean) ** 2)) - (count - 1) * noise, 0)
        expected = (_PRIOR_SHARE_OF_BIAS * mean) ** 2 + _PRIOR_FLOOR**2
        spread = (_PRIOR_PLACEBOS * expected + beyond_noise) / (_PRIOR_PLACEBOS + count - 1)
        # Bias grows with adoption, so staged placebos understate that of a full rollout.
        shortfall = min(sum(reading.shortfall for reading in readings) / count, 1)
        return cls(count, mean, noise / count, spread * (1 + 1 / count) + (shortfall * mean) ** 2)

    @property
    def expected_error(self) -> float:
        """Of a corrected placebo that had not been seen: its leave-one-out error, steadied by the prior."""
        variance = self.sampling_variance * (self.placebos + 1) + self.transfer_variance
        return sqrt(variance) / (1 + self.mean)


@dataclass(frozen=True)
class Corrected:
    """An estimate with the placebos' mean lift divided out. With no placebos it is the estimate as it was."""

    treated_mean: float
    control_mean: float
    n: int
    n_control: int
    # All the adopters that it speaks for, where `n` may be a sample or a matched part of them.
    adopters: int
    placebos: int
    sampling_variance: float
    transfer_variance: float

    @classmethod
    def of(cls, answer: Answer, bias: Bias, adopters: int) -> "Corrected | Undefined":
        if isinstance(answer, Undefined):
            return answer
        if answer.lift_variance is None or answer.treated_mean * answer.control_mean < 0:
            return Undefined("The metric is zero or changes sign without the release, so there is no lift.")
        control = answer.control_mean + bias.mean * abs(answer.control_mean)
        shrink = (answer.control_mean / control) ** 2
        carried = shrink * (answer.treated_mean / control) ** 2
        return cls(
            treated_mean=answer.treated_mean,
            control_mean=control,
            n=answer.n,
            n_control=answer.n_control,
            adopters=adopters,
            placebos=bias.placebos,
            sampling_variance=shrink * answer.lift_variance + carried * bias.sampling_variance,
            transfer_variance=carried * bias.transfer_variance,
        )

    @classmethod
    def together(cls, answers: Sequence["Corrected | Undefined"]) -> "Corrected | Undefined":
        """Platforms as one. Those without placebos count only if none has any."""
        parts = [answer for answer in answers if isinstance(answer, Corrected)]
        if not (parts := [part for part in parts if part.placebos] or parts):
            return answers[0]
        adopters = np.array([part.adopters for part in parts])
        weights = adopters * np.abs([part.control_mean for part in parts])
        weights /= weights.sum()
        return cls(
            treated_mean=float(np.average([part.treated_mean for part in parts], weights=adopters)),
            control_mean=float(np.average([part.control_mean for part in parts], weights=adopters)),
            n=sum(part.n for part in parts),
            n_control=sum(part.n_control for part in parts),
            adopters=int(adopters.sum()),
            placebos=min(part.placebos for part in parts),
            sampling_variance=float(weights**2 @ [part.sampling_variance for part in parts]),
            # Whatever sets a release apart may do so on every platform at once.
            transfer_variance=float(weights @ np.sqrt([part.transfer_variance for part in parts])) ** 2,
        )

    def estimate(self) -> Estimate:
        """Its interval is a t prediction interval, with Satterthwaite's degrees of freedom."""
        variance, freedom = self.sampling_variance + self.transfer_variance, inf
        if self.transfer_variance:
            freedom = (_PRIOR_PLACEBOS + self.placebos - 1) * (variance / self.transfer_variance) ** 2
        effect_variance = variance * self.control_mean**2
        return Estimate(
            self.treated_mean, self.control_mean, effect_variance, variance, self.n, self.n_control, freedom
        )
