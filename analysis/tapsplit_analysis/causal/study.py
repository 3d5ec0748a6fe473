"""Who was treated, what is known of them, and the propensity model that the estimators share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit

from tapsplit_analysis.causal.arrays import Covariate, Integers, count
from tapsplit_analysis.causal.design import DesignMatrix
from tapsplit_analysis.causal.estimate import Estimate, MeanEstimate, Undefined
from tapsplit_analysis.causal.regression import NO_PENALTY, BinaryFit, LeastSquares, fit_binary
from tapsplit_analysis.stats.arrays import Flags, Floats

Estimand = Literal["ate", "att"]

# Keeps weights finite. Callers set aside the units that come near it.
_LARGEST_LOG_ODDS = 30


@dataclass(frozen=True)
class ObservationalStudy:
    design: DesignMatrix
    treated: Flags
    estimand: Estimand
    # What exact matching may use, the most important first.
    match_on: Mapping[str, Covariate] = field(default_factory=dict)
    # The design with the columns that bear on treatment but not on the outcome, if there are any.
    selection: DesignMatrix | None = None
    # The ridge penalty on standardised coefficients.
    penalty: float = NO_PENALTY

    def take(self, units: Integers | Flags) -> "ObservationalStudy":
        return replace(
            self,
            design=self.design.take(units),
            treated=self.treated[units],
            match_on={name: values[units] for name, values in self.match_on.items()},
            selection=self.selection and self.selection.take(units),
        )

    @property
    def groups(self) -> tuple[Flags, Flags]:
        return self.treated, ~self.treated

    @cached_property
    def in_target(self) -> Flags:
        """The units that the effect is an average over."""
        return self.treated if self.estimand == "att" else np.ones_like(self.treated)

    @cached_property
    def target_weights(self) -> Floats:
        return normalised(self.in_target)

    @cached_property
    def propensity_fit(self) -> BinaryFit:
        return fit_binary(self.design.matrix, self.treated, penalty=self.penalty)

    @cached_property
    def propensity(self) -> Floats:
        chance: Floats = expit(self.propensity_fit.index)
        return chance

    @cached_property
    def propensity_weights(self) -> tuple[Floats, Floats]:
        """Weights that make the treated, and the controls, look like the target."""
        odds = np.exp(np.clip(self.propensity_fit.index, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))
        if self.estimand == "att":
            return self.target_weights, normalised(~self.treated * odds)
        return normalised(self.treated * (1 + 1 / odds)), normalised(~self.treated * (1 + odds))

    def regression(self, weights: Floats | Flags) -> LeastSquares:
        fit = LeastSquares(self.design.matrix, weights, self.penalty)
        if fit.spare_units < 2:
            raise Undefined("A group has too few units for this many covariates.")
        return fit

    @cached_property
    def pooled_fit(self) -> LeastSquares:
        return self.regression(np.ones_like(self.treated))

    @cached_property
    def treated_fit(self) -> LeastSquares:
        return self.regression(self.treated)

    @cached_property
    def control_fit(self) -> LeastSquares:
        return self.regression(~self.treated)

    def compare(self, treated: MeanEstimate, control: MeanEstimate) -> Estimate:
        size = count(self.treated)
        return Estimate.between(treated, control, size, len(self.treated) - size)


def normalised(weights: Floats | Flags) -> Floats:
    shares: Floats = weights / weights.sum()
    return shares


def weighted_mean(outcome: Floats, weights: Floats) -> MeanEstimate:
    """`weights` sum to one, and are taken as known."""
    mean = float(weights @ outcome)
    return MeanEstimate(mean, weights * (outcome - mean))
