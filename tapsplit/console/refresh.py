"""The schedule that keeps the cached reports of running experiments fresh."""

from tapsplit.jobs.client import MIN_AGE_FACTOR, JobClient
from tapsplit.jobs.schedules import Schedule
from tapsplit.jobs.store import Job
from tapsplit_pipeline.warehouse.statistics import statistics


def _outdated_reports(client: JobClient) -> list[Job]:
    """Age alone does not make a report outdated here, so an idle store does no work."""
    if not statistics(client.store.folder).rows["exposures"]:
        return []
    now, version = client.clock(), client.input_version()
    jobs = [
        Job.of("report", experiment=experiment.key, run=experiment.run_number)
        for experiment in client.repository.current().experiments
        if experiment.state(now) == "running"
    ]
    results = [client.store.result(job.key) for job in jobs]
    # However many experiments there are, refreshing all of them takes only a small share of the time.
    min_age = MIN_AGE_FACTOR * sum(result.seconds for result in results if result)
    return [
        job
        for job, result in zip(jobs, results, strict=True)
        if result is None or (not version.matches(result) and abs(now - result.made_at) >= min_age)
    ]


REFRESH_REPORTS = Schedule("refresh-reports", 900, "batch", _outdated_reports)
