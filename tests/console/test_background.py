import shutil
import time

import pytest

from tapsplit.console.background import child, shelf
from tapsplit.console.background.desk import Desk
from tapsplit.console.background.shelf import Question, Shelf, Step
from tapsplit_assignment.admin import Admin
from tapsplit_assignment.repository import DefinitionRepository
from tests.support.console import fill
from tests.support.waiting import wait_until

IOS = Question("reach", {"unit": "user_id", "targeting": {"platform": "ios"}})


class Bench:
    """A desk whose clock and child the test works by hand."""

    def __init__(self, folder):
        self.folder, self.now, self.shelf = folder, time.time(), Shelf(folder)
        self.desk = Desk(self.shelf, DefinitionRepository(folder.definitions), lambda: self.now)

    def ask(self, question=IOS):
        return self.desk.ask("analysis", question)

    def answer(self, question=IOS):
        self.ask(question)
        child.settle(self.shelf, "analysis", self.shelf.waiting("analysis", 600))
        return self.ask(question)


@pytest.fixture
def bench(tmp_path, no_children):
    return Bench(fill(tmp_path, users=40))


def test_an_answer_is_kept_while_data_and_revision_stay_the_same(bench):
    assert bench.answer().data == {"matching": 10, "active": 40, "days": 14}
    bench.now += 3000
    assert bench.ask().step is None


def test_new_data_is_awaited_behind_the_last_answer(bench):
    bench.answer()
    fill(bench.folder.root, users=80)
    assert bench.ask().step is None
    bench.now += 3000
    stale = bench.ask()
    assert (stale.data["active"], stale.step) == (40, Step("Waiting to start"))
    assert bench.answer().data["active"] == 80


def test_a_new_revision_is_acted_on_at_once(bench):
    bench.answer()
    Admin(DefinitionRepository(bench.folder.definitions), "tests").set_status("checkout", "paused")
    assert bench.ask().step is not None


def test_reach_reads_ids_and_attributes_of_any_spelling(bench):
    targeting = {"any": [{"user_id": ["u1", "u2"]}, {"a/b'\"~": {"exists": "true"}}]}
    assert bench.answer(Question("reach", {"unit": "user_id", "targeting": targeting})).data["matching"] == 2


def test_forms_are_offered_the_events_and_values_seen(bench):
    seen = bench.answer(Question("seen")).data
    assert seen["events"]["opened"] == 40
    assert seen["attributes"]["platform"] == ["android", "ios"]


def test_a_mistake_is_an_answer(bench):
    assert (
        "Did you mean 'checkout'" in bench.answer(Question("report", {"experiment": "chekout"})).answer.error
    )


def test_a_question_that_keeps_killing_its_child_is_given_up(bench):
    bench.ask()
    bench.shelf.note_step("analysis", IOS.key, Step("Reading", attempt=2))
    assert "cut short twice" in bench.answer().answer.error


def test_what_was_read_before_an_erasure_is_not_kept(bench, monkeypatch):
    def erase_meanwhile(job, question):
        shutil.rmtree(bench.folder.cache)
        bench.ask()

    monkeypatch.setattr(child, "work", erase_meanwhile)
    with pytest.raises(FileNotFoundError):
        bench.answer()
    assert bench.ask().answer is None


def test_the_oldest_answers_make_room(bench, monkeypatch):
    monkeypatch.setattr(shelf, "MAX_ANSWERS", 2)
    questions = [Question("user", {"unit": "user_id", "unit_id": f"u{number}"}) for number in range(3)]
    for question in questions:
        bench.answer(question)
    assert [bench.shelf.answer(question.key) is not None for question in questions] == [False, True, True]


def test_two_workers_share_one_child_which_ends_with_its_worker(tmp_path):
    first = Bench(fill(tmp_path, users=40))
    second = Bench(first.folder)
    try:
        first.ask()
        assert wait_until(lambda: second.ask().data, "the child to answer", seconds=200)["matching"] == 10
        assert not second.desk._children
        (process,) = first.desk._children
        process.stdin.close()
        wait_until(lambda: not first.desk._children, "the child to end")
    finally:
        first.desk.close()
        second.desk.close()
