import pytest

from tapsplit.console.background.desk import Desk
from tapsplit.server import services
from tapsplit_assignment.admin import Admin
from tests.support.console import DEFINITIONS, visit


@pytest.fixture
def no_children(monkeypatch):
    """Questions are asked and left waiting, which saves a process where no test reads the answer."""
    monkeypatch.setattr(Desk, "_staff", lambda self, lane: None)


@pytest.fixture
def visitor(tmp_path, no_children):
    with visit(tmp_path / "store") as signed_in:
        yield signed_in


@pytest.fixture
def admin(visitor):
    admin = Admin(services(visitor.app).assignments.store, "tests")
    admin.apply(DEFINITIONS)
    return admin
