"""Estimators that weight by the propensity. Their standard errors allow for its being estimated."""

from tapsplit_analysis.causal.estimate import Estimate, MeanEstimate
from tapsplit_analysis.causal.estimators.outcome_models import augmented_mean
from tapsplit_analysis.causal.study import ObservationalStudy, weighted_mean
from tapsplit_analysis.stats.arrays import Floats


def ipw(study: ObservationalStudy, outcome: Floats) -> Estimate:
    """Inverse propensity weights, normalised in each group."""
    return _weighted(study, outcome, augment=False)


def aipw(study: ObservationalStudy, outcome: Floats) -> Estimate:
    """Right if either the propensity model or the two outcome regressions are."""
    return _weighted(study, outcome, augment=True)


def _weighted(study: ObservationalStudy, outcome: Floats, *, augment: bool) -> Estimate:
    def group_mean(is_treated: bool, weights: Floats, log_weight_slope: Floats | float) -> MeanEstimate:
        if augment:
            fit = study.treated_fit if is_treated else study.control_fit
            mean, weighted_part = augmented_mean(study, outcome, study.target_weights, weights, fit)
        else:
            mean = weighted_part = weighted_mean(outcome, weights)
        sensitivity = weighted_part.influence * log_weight_slope
        return MeanEstimate(
            mean.value, mean.influence + study.propensity_fit.influence(study.design.matrix, sensitivity)
        )

    treated_weights, control_weights = study.propensity_weights
    if study.estimand == "att":
        treated = weighted_mean(outcome, treated_weights)
        return study.compare(treated, group_mean(False, control_weights, 1))
    treated = group_mean(True, treated_weights, study.propensity - 1)
    return study.compare(treated, group_mean(False, control_weights, study.propensity))
