"""Every estimator, by the name that users ask for it."""

from collections.abc import Callable

from tapsplit_analysis.causal.estimate import Estimate
from tapsplit_analysis.causal.estimators.heckman import heckman
from tapsplit_analysis.causal.estimators.matching import matched_regression, matching, subclassification
from tapsplit_analysis.causal.estimators.outcome_models import box_cox, ols, raw, switching
from tapsplit_analysis.causal.estimators.weighting import aipw, ipw
from tapsplit_analysis.causal.study import ObservationalStudy
from tapsplit_analysis.stats.arrays import Floats

Estimator = Callable[[ObservationalStudy, Floats], Estimate]

ESTIMATORS: dict[str, Estimator] = {
    "raw": raw,
    "ols": ols,
    "box_cox": box_cox,
    "switching": switching,
    "heckman": heckman,
    "matching": matching,
    "subclassification": subclassification,
    "ipw": ipw,
    "aipw": aipw,
    "matched_regression": matched_regression,
}
