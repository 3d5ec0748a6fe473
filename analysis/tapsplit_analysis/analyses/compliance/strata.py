"""Compares takers with others who were as likely to take the offer, in strata of that likelihood."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from tapsplit_analysis.analyses.compliance.offer import Offer
from tapsplit_analysis.causal.arrays import Integers, count, totals
from tapsplit_analysis.causal.diagnostics import PROPENSITY_BINS, propensity_bin
from tapsplit_analysis.causal.estimate import Estimate, MeanEstimate, Undefined
from tapsplit_analysis.causal.regression import fit_binary
from tapsplit_analysis.causal.study import weighted_mean
from tapsplit_analysis.stats.arrays import Flags, Floats, divide

WITHIN_ARM, VS_CONTROL = "strata_within_arm", "strata_vs_control"
# Units less likely than this to take the offer are set aside.
ALMOST_NEVER = 0.02
_MIN_ON_A_SIDE = 5


@dataclass(frozen=True)
class Strata:
    offer: Offer
    # Each unit's chance of taking the offer if it were made, in either arm.
    propensity: Floats
    stratum: Integers

    @classmethod
    def of(cls, offer: Offer) -> "Strata":
        fit = fit_binary(offer.design.take(offer.offered).matrix, offer.took[offer.offered], penalty=0.01)
        propensity = np.clip(expit(fit.coefficients @ offer.design.matrix), 1e-6, 1 - 1e-6)
        return cls(offer, propensity, propensity_bin(propensity))

    @property
    def kept(self) -> Flags:
        return self.propensity >= ALMOST_NEVER

    def take(self, units: Integers) -> "Strata":
        return Strata(self.offer.take(units), self.propensity[units], self.stratum[units])

    def estimate(self, outcome: Floats, kind: str, *, for_takers: bool) -> Estimate:
        """For the takers, or else for every unit kept."""
        offer, chance, kept = self.offer, self.propensity, self.kept
        takers = offer.takers & kept
        # A control that got the feature anyway says nothing of life without it.
        others = kept & ~offer.took & (offer.offered if kind == WITHIN_ARM else ~offer.offered)
        enough = np.minimum(self._totals(takers), self._totals(others)) >= _MIN_ON_A_SIDE
        if not enough.any():
            raise Undefined(
                f"No stratum has {_MIN_ON_A_SIDE} takers and {_MIN_ON_A_SIDE} units to compare with."
            )
        # A stratum with too few on a side joins the nearest that has enough.
        sound = np.flatnonzero(enough)
        joined = sound[np.abs(np.arange(PROPENSITY_BINS)[:, None] - sound).argmin(axis=1)]
        strata, target = replace(self, stratum=joined[self.stratum]), takers if for_takers else kept

        # Non-takers selected themselves, and are weighted back to everyone. No control was selected.
        taker_weights, other_weights = (
            1 / chance,
            1 / (1 - chance) if kind == WITHIN_ARM else np.ones_like(chance),
        )
        if for_takers:
            taker_weights, other_weights = taker_weights * chance, other_weights * chance
        treated, control = (
            strata._mean(outcome, weights, target)
            for weights in (takers * taker_weights, others * other_weights)
        )
        return Estimate.between(treated, control, count(takers), count(others))

    def _mean(self, outcome: Floats, weights: Floats, target: Flags) -> MeanEstimate:
        shares = self._totals(target) / count(target)
        sums, sizes = self._totals(weights), self._totals(weights > 0)
        expected = divide(self._totals(weights * outcome), sums, 0.0)[self.stratum]
        scale = divide(shares, sums, 0.0) * np.sqrt(divide(sizes, np.maximum(sizes - 1, 0), 0.0))
        between = weighted_mean(expected, target / count(target))
        return MeanEstimate(
            between.value, between.influence + scale[self.stratum] * weights * (outcome - expected)
        )

    def _totals(self, values: Floats | Flags) -> Floats:
        return totals(self.stratum, values, PROPENSITY_BINS)
