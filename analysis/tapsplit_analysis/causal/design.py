"""Turns covariates as users have them into a design matrix that every regression can solve."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tapsplit_analysis.causal.arrays import Categories, Covariate, Integers
from tapsplit_analysis.causal.regression import gram
from tapsplit_analysis.results import Check
from tapsplit_analysis.stats.arrays import Flags, Floats

_MAX_LEVELS = 100
_MIN_UNITS_IN_LEVEL = 5
_COLLINEAR_BELOW = 1e-9


@dataclass(frozen=True)
class Feature:
    name: str
    column: str
    mean: float
    spread: float


@dataclass(frozen=True)
class DesignMatrix:
    # A row of ones, and then a standardised row for each feature.
    matrix: Floats
    features: list[Feature]
    # What had to be done about a column, to be told to the user.
    notes: list[str]

    def take(self, units: Integers | Flags) -> "DesignMatrix":
        positions = np.flatnonzero(units) if units.dtype == bool else units
        return replace(self, matrix=self.matrix.take(positions, axis=1))

    def check(self) -> Check:
        message = " ".join(self.notes) or "Every covariate was used as given."
        return Check(name="covariates", passed=not self.notes, message=message)


def build_design(
    covariates: Mapping[str, Covariate], units: int, max_levels: int = _MAX_LEVELS
) -> DesignMatrix:
    notes: list[str] = []
    expanded = [
        (name, column, values)
        for column, given in covariates.items()
        for name, values in (
            _indicators(column, given, max_levels, notes)
            if isinstance(given, Categories)
            else _filled(column, given, notes)
        )
    ]
    matrix = np.empty((1 + len(expanded), units))
    matrix[0] = 1
    features = []
    for row, (name, column, values) in zip(matrix[1:], expanded, strict=True):
        mean = float(values.mean())
        np.subtract(values, mean, out=row)
        spread = float(np.sqrt(row @ row / units))
        row *= 1 / spread if spread > 1e-13 * abs(mean) else 0
        features.append(Feature(name, column, mean, spread))

    kept = _independent_rows(gram(matrix) / units)
    notes += [
        f"{feature.name!r} was left out: it is constant, or follows from the covariates before it."
        for row, feature in enumerate(features, 1)
        if row not in kept
    ]
    if len(kept) < len(matrix):
        matrix, features = matrix[kept], [features[row - 1] for row in kept[1:]]
    return DesignMatrix(matrix, features, notes)


def _filled(column: str, values: Floats, notes: list[str]) -> Iterator[tuple[str, Floats | Flags]]:
    if np.isfinite(values.sum()):
        yield column, values
        return
    missing = ~np.isfinite(values)
    if missing.all():
        notes.append(f"{column!r} was left out: it has no values.")
        return
    notes.append(f"{column!r} is missing for {missing.sum():,} units, which were kept and marked as such.")
    yield column, np.where(missing, values[~missing].mean(), values)
    yield f"{column} is missing", missing


def _indicators(
    column: str, values: Categories, max_levels: int, notes: list[str]
) -> Iterator[tuple[str, Floats | Flags]]:
    """One for each level but the commonest, and one for all the rare levels together."""
    counts = np.bincount(values.codes, minlength=len(values.levels))
    common = np.argsort(-counts, kind="stable")[:max_levels]
    common = common[counts[common] >= _MIN_UNITS_IN_LEVEL]
    if np.count_nonzero(counts) == 1 or not len(common):
        notes.append(f"{column!r} was left out: it has one value, or too many rare ones.")
        return
    for code in sorted(common[1:]):
        level = values.levels[code]
        yield f"{column} is missing" if level is None else f"{column} = {level}", values.codes == code
    if rare := np.count_nonzero(counts) - len(common):
        notes.append(f"The {rare:,} rarest values of {column!r} were treated as one.")
        yield f"{column} is rare", ~np.isin(values.codes, common)


def _independent_rows(products: Floats) -> list[int]:
    """Elimination in order, so that of two collinear columns the one named first stays."""
    kept = []
    for row in range(len(products)):
        if products[row, row] > _COLLINEAR_BELOW:
            kept.append(row)
            products = products - np.outer(products[row], products[row]) / products[row, row]
    return kept
