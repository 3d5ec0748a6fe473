"""Who was offered something and who took it, and the estimates that randomising the offer allows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tapsplit_analysis.causal.arrays import Integers, count
from tapsplit_analysis.causal.design import DesignMatrix
from tapsplit_analysis.causal.estimate import Estimate, MeanEstimate, Undefined
from tapsplit_analysis.causal.estimators.outcome_models import plain_difference
from tapsplit_analysis.causal.regression import LeastSquares
from tapsplit_analysis.stats.arrays import Flags, Floats

# Below this many standard errors, the difference in uptake could be zero and the ratio anything.
_MIN_EVIDENCE_OF_UPTAKE = 2


@dataclass(frozen=True)
class Offer:
    offered: Flags
    took: Flags
    design: DesignMatrix
    # Indicators of the periods or platforms that were split between the arms in different shares.
    allocation: DesignMatrix

    def take(self, units: Integers | Flags) -> "Offer":
        return Offer(
            self.offered[units], self.took[units], self.design.take(units), self.allocation.take(units)
        )

    @property
    def takers(self) -> Flags:
        return self.offered & self.took

    @cached_property
    def uptake(self) -> Estimate:
        return self.itt(self.took.astype(float))

    def itt(self, outcome: Floats) -> Estimate:
        if self.allocation.features:
            return self._instrumented(outcome, self.offered, self.allocation)
        return plain_difference(outcome, self.offered, ~self.offered)

    def takers_vs_controls(self, outcome: Floats) -> Estimate:
        return plain_difference(outcome, self.takers, ~self.offered)

    def cace(self, outcome: Floats, *, adjusted: bool) -> Estimate:
        if self.uptake.effect <= _MIN_EVIDENCE_OF_UPTAKE * np.sqrt(self.uptake.effect_variance):
            raise Undefined("The offer did not clearly raise uptake, so there are no compliers to measure.")
        return self._instrumented(outcome, self.took, self.design if adjusted else self.allocation)

    def _instrumented(self, outcome: Floats, received: Flags, design: DesignMatrix) -> Estimate:
        """Two-stage least squares with HC0 errors. With no covariates it is the ratio of two differences."""
        fit = LeastSquares(design.matrix, np.ones_like(self.offered))
        if fit.spare_units < 3:
            raise Undefined("There are too few units for this many covariates.")
        centre = float(outcome.mean())
        outcome = outcome - centre
        # The coefficients of the last two are the compliers' means with the feature and without it.
        columns = np.array([self.offered, received, outcome * received, outcome * -1 * ~received])
        offered, uptake, with_it, without_it = columns - fit.predict(columns)
        if (strength := offered @ uptake) < 1e-6:
            raise Undefined("The covariates leave nothing of the offer's effect on uptake.")

        def mean(values: Floats) -> MeanEstimate:
            value = float(offered @ values / strength)
            return MeanEstimate(centre + value, offered * (values - value * uptake) / strength)

        size = count(self.offered)
        return Estimate.between(mean(with_it), mean(without_it), size, len(self.offered) - size)
