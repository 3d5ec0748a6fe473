"""One store that every analysis of the warehouse can read, and a way to run each."""

import tapsplit
from tapsplit_assignment.admin import Admin
from tapsplit_assignment.repository import DefinitionRepository
from tests.support.experiments import VIEWS, Store, aware, event, seen
from tests.support.live import definition

CLOCK = aware(28).timestamp
PEOPLE = [seen(f"u{n}", "ab"[n % 2], n % 7 + 0.25) for n in range(300)]
EVENTS = [
    event(row["unit_id"], name, day + 0.5 + repeat / 100)
    for n, row in enumerate(PEOPLE)
    for day in range(-28, 28)
    if (n + day) % 3
    for repeat in range(1 + n % 5 + (day >= 7 and n % 2))
    for name in ["view", *["enabled"] * (day == 8 and n % 4 == 1)]
]
ANALYSES = {
    "report": lambda **store: tapsplit.report("test", detail=False, **store),
    "compliance": lambda **store: tapsplit.compliance(experiment="test", received_event="enabled", **store),
    "plan": lambda **store: tapsplit.plan(metric="views", lift=5, **store),
    "aa": lambda **store: tapsplit.aa(metric="views", runs=100, **store),
    "history": lambda **store: tapsplit.metric_history("views", **store),
}


def fill(path):
    folder = Store(path, today=28, assignments=PEOPLE, events=EVENTS).folder
    admin = Admin(DefinitionRepository(folder.definitions, aware(0).timestamp), "analyst")
    admin.apply({"metrics": [VIEWS], "experiments": [definition()]})
    return folder
