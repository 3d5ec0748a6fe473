"""An experiment made ready to measure: its units, metrics, dates and design."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tapsplit_analysis.analyses.report.coverage import Coverage
from tapsplit_analysis.analyses.report.enrolment_counts import EnrolmentCounts
from tapsplit_analysis.analyses.report.request import ReportOptions
from tapsplit_analysis.experiments.aggregates import crossed
from tapsplit_analysis.experiments.design import Design, Measure
from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.stats.inference import Inference
from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.aggregates import with_caps
from tapsplit_analysis.warehouse.calendar import Calendar, day_number
from tapsplit_analysis.warehouse.cohort import Cohort
from tapsplit_analysis.warehouse.cohort_table import build_cohort
from tapsplit_analysis.warehouse.engines import Engine
from tapsplit_analysis.warehouse.exclusions import look_up
from tapsplit_analysis.warehouse.measurement_windows import MeasurementWindows
from tapsplit_analysis.warehouse.populations import (
    PRIOR_ACTIVITY,
    PopulationQuery,
    groups,
    keep_prior_activity,
)
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_analysis.warehouse.stored_units import StoredUnits
from tapsplit_protocol.errors import TapsplitError


@dataclass(frozen=True, kw_only=True)
class ExperimentStudy:
    request: ReportOptions
    scope: QueryScope
    enrolment_counts: EnrolmentCounts
    design: Design
    metrics: Mapping[str, ResolvedMetric]
    # Both are None until there are units, and `exposed` is None while there is no exposure.
    assigned: PopulationQuery | None
    exposed: PopulationQuery | None
    first_day: int
    is_past_horizon: bool
    coverage: Coverage

    @classmethod
    def prepare(cls, engine: Engine, request: ReportOptions) -> "ExperimentStudy":
        experiment, plan = request.run.experiment, request.run.experiment.analysis
        calendar = Calendar(request.time_zone)
        stop = sql.to_micros(end) if (end := request.run.measured_until) else None
        asked = calendar.start(day_number(request.until) + 1) if request.until else None
        enrolment_counts = _enrolment_counts(engine, request, min(filter(None, (stop, asked)), default=None))
        scope = enrolment_counts.cohort.scope
        if experiment.start:
            first_day = calendar.day(sql.to_micros(experiment.start))
        else:
            first_day = enrolment_counts.first_day if enrolment_counts.sizes[0] else calendar.day(scope.until)

        # Reading a fixed horizon late would be one more look, so the data stop there.
        horizon = calendar.start(first_day + plan.horizon_days) if plan.horizon_days else None
        if horizon is not None and horizon < scope.until and not request.until:
            enrolment_counts = _enrolment_counts(engine, request, horizon)
            scope = enrolment_counts.cohort.scope
        # One that was never running here, and has only imported data, has no time at which it stopped.
        is_stopped = experiment.status in ("paused", "finished") and not request.until
        has_ended = is_stopped or (stop is not None and scope.until >= stop)
        days_left = 0 if horizon is None else max(math.ceil((horizon - scope.until) / sql.DAY), 0)
        is_past_horizon = horizon is not None and not days_left
        is_final = has_ended or request.fixed or is_past_horizon

        if request.since and calendar.start(day_number(request.since)) >= scope.until:
            raise TapsplitError(
                f"--since {request.since} is after the report's last day, "
                f"{calendar.date(calendar.day(scope.until - 1))}. Give an earlier day."
            )
        coverage = Coverage.of(
            request, scope, enrolment_counts.first_entry if enrolment_counts.sizes[0] else None
        )
        if coverage.lost_history:
            scope = replace(scope, lookback_days=0)
        if enrolment_counts.sizes[0]:
            scope = replace(scope, first=calendar.start(int(enrolment_counts.days.min())))
        enrolment_counts = replace(enrolment_counts, cohort=replace(enrolment_counts.cohort, scope=scope))
        chosen = request.chosen_metrics(scope)
        metrics = {metric.key: metric for metric, _ in chosen}
        assigned, exposed = _groups(request, enrolment_counts)
        if assigned:
            metrics = {key: with_caps(scope, metric, assigned.windows) for key, metric in metrics.items()}
        design = Design(
            variants=enrolment_counts.cohort.variants,
            weights=enrolment_counts.cohort.weights,
            measures=tuple(
                metrics[metric.key].measure(role, scope.lookback_days > 0) for metric, role in chosen
            ),
            inference=Inference(plan.alpha, None if request.fixed or horizon else plan.planned_units),
            is_open=not is_final,
            days_run=max(((scope.last_event or scope.until) - calendar.start(first_day)) / sql.DAY, 1),
            days_to_horizon=None if is_final else days_left,
            checks_planned_units=None if request.fixed else plan.planned_units,
        )
        return cls(
            request=request,
            scope=scope,
            enrolment_counts=enrolment_counts,
            design=design,
            metrics=metrics,
            assigned=assigned,
            exposed=exposed,
            first_day=first_day,
            is_past_horizon=is_past_horizon,
            coverage=coverage,
        )

    def units(self, windows: MeasurementWindows) -> StoredUnits:
        return StoredUnits(self.scope, self.design, self.metrics, windows)

    def measuring(
        self, measures: Sequence[Measure], metrics: Mapping[str, ResolvedMetric] | None = None
    ) -> "ExperimentStudy":
        return replace(
            self, design=replace(self.design, measures=tuple(measures)), metrics=metrics or self.metrics
        )

    def group(self, population: str) -> PopulationQuery:
        group = self.exposed if population == "triggered" else self.assigned
        assert group is not None
        return group


def _enrolment_counts(engine: Engine, request: ReportOptions, until: int | None) -> EnrolmentCounts:
    experiment = request.run.experiment
    scope = QueryScope.open(
        engine, unit=experiment.unit, time_zone=request.time_zone, now=request.now, until=until
    )
    scope = replace(scope, lookback_days=experiment.analysis.lookback_days if request.adjust else 0)
    if experiment.start:
        scope = replace(scope, first=sql.to_micros(experiment.start))
    cohort = Cohort(
        scope,
        request.run,
        exclusions=look_up([*experiment.analysis.exclusions, *request.exclusions], request.run.exclusions),
        attributes=list(
            dict.fromkeys(part for name in request.attribute_segments() for part in crossed(name))
        ),
        keeps_ids=request.units_file is not None,
        exposures=request.exposure_filter(scope, request.run, "exposures"),
    )
    build_cohort(cohort)
    return EnrolmentCounts.take(cohort)


def _groups(
    request: ReportOptions, enrolment_counts: EnrolmentCounts
) -> tuple[PopulationQuery | None, PopulationQuery | None]:
    if not enrolment_counts.sizes[0]:
        return None, None
    cohort = enrolment_counts.cohort
    since = cohort.scope.calendar.start(day_number(request.since)) if request.since else None
    found = groups(cohort, request.attribute_segments(), enrolment_counts.sizes, since)
    if PRIOR_ACTIVITY.name in request.segment_names():
        table = keep_prior_activity(cohort)
        found = [group.joined(PRIOR_ACTIVITY, table) for group in found]
    return found[0], found[1] if len(found) > 1 else None
