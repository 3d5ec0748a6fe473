import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TAPSPLIT_")]:
            patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _own_state_folder(monkeypatch, tmp_path_factory):
    """A `Backend` keeps its queue there by default. The folder is made only if one does."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex))


@pytest.fixture
def no_runners(monkeypatch):
    """Jobs are queued and left waiting, which saves a process where no test reads the result."""
    monkeypatch.setattr("tapsplit.jobs.client.JobClient._start_runner", lambda self, queue: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """With FAIL_ON_SKIP, a missing program is a failure. Only the public data may be absent."""
    report = yield
    if report.skipped and os.environ.get("FAIL_ON_SKIP") and "public data" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"Skipped where no skip is allowed: {call.excinfo.value}"
    return report
