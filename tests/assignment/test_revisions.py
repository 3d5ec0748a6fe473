from concurrent.futures import ThreadPoolExecutor

import pytest

from tapsplit_assignment.admin import Admin
from tapsplit_assignment.changes import Conflict, NeedsForce
from tapsplit_protocol.errors import UnknownName
from tapsplit_protocol.validation_errors import InvalidDefinitions
from tests.support.assignment import START, experiment

METRICS = [{"key": "views", "type": "count", "event": "view"}]


def test_a_revision_says_who_when_and_what(lab):
    lab.apply(experiment(traffic=20), experiment("other"))
    when = lab.clock.advance()
    changed = experiment(targeting={}, weights=(1, 1), hypothesis="More.")
    Admin(lab.repository, "tester-2").apply({"experiments": [changed]}, message="Ramp up")
    newest, oldest = lab.repository.revisions()
    assert (newest.number, newest.author, newest.time, newest.message) == (2, "tester-2", when, "Ramp up")
    assert sorted(map(str, newest.changes[0].fields)) == ['hypothesis: "" -> "More."', "traffic: 20 -> 100"]
    assert (oldest.time, list(map(str, oldest.changes))) == (
        START,
        ["Added experiment feed", "Added experiment other"],
    )
    assert [revision.number for revision in lab.repository.revisions(key="other")] == [1]


def test_a_long_list_is_summarised(lab):
    ids = [f"u{number}" for number in range(5000)]
    lab.apply(experiment(targeting={"user_id": ids}))
    (field,) = lab.apply(experiment(targeting={"user_id": [*ids, "new"]})).changes[0].fields
    assert (field.before, field.after) == ("5,000 values", "5,001 values, 1 added: new")


def test_what_a_file_leaves_out_stays_and_no_change_makes_no_revision(lab):
    lab.apply(experiment(), metrics=METRICS)
    lab.apply(experiment("other", metrics={"primary": ["views"]}))
    assert not lab.apply(experiment(traffic=100.0)).applied
    assert not lab.admin.apply({"experiments": [experiment(traffic=5)]}, dry_run=True).applied
    assert (lab.repository.revision(), list(lab.fetch()["assignments"])) == (2, ["feed", "other"])


def test_true_is_a_change_from_1(lab):
    lab.apply(experiment(variants=[{"key": "control", "parameters": {"on": 1}}]))
    lab.fetch()
    lab.apply(experiment(variants=[{"key": "control", "parameters": {"on": True}}]))
    assert lab.fetch()["assignments"]["feed"]["parameters"]["on"] is True


def test_any_revision_can_be_restored(lab):
    lab.apply(experiment(traffic=30))
    first = lab.everyone(300)["feed"]
    lab.admin.restart("feed")
    lab.apply(experiment("later"))
    with pytest.raises(NeedsForce, match="Run 1 is taken up again"):
        lab.admin.restore(1)
    assert lab.admin.restore(1, force=True).revision == 4
    assert lab.everyone(300) == {"feed": first, "later": {}}
    assert lab.repository.run("feed").number == 1
    with pytest.raises(NeedsForce, match="reopen it"):
        lab.admin.restore(3, only=("experiments", "later"))
    lab.admin.restore(3, only=("experiments", "later"), force=True)
    lab.admin.restart("feed")
    assert (lab.repository.run("feed").number, bool(lab.variant(key="later"))) == (3, True)
    with pytest.raises(UnknownName, match="1 to 6"):
        lab.admin.restore(7)


def test_of_edits_made_at_once_to_one_definition_one_wins_and_the_rest_are_told(lab):
    lab.apply(experiment(), experiment("other"))

    def edit(number):
        try:
            return lab.admin.save("experiments", experiment(hypothesis=str(number)), base_revision=1).applied
        except Conflict as conflict:
            assert "tester-1 changed the experiment 'feed' in revision 2" in str(conflict)

    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(edit, range(6)))
    assert won.count(True) == 1
    assert lab.repository.current().experiments[0].hypothesis == str(won.index(True))
    assert lab.admin.save("experiments", experiment("other", owner="a"), base_revision=1).applied


def test_a_stale_file_does_not_undo_a_pause_or_a_pin(lab):
    lab.apply(experiment())
    lab.admin.pin("feed", "t", "b")
    lab.apply(experiment(hypothesis="One."))
    lab.apply(experiment(hypothesis="Two."))
    assert lab.repository.current().experiments[0].overrides == {"t": "b"}
    lab.admin.set_status("feed", "paused")
    with pytest.raises(NeedsForce, match="undo a change to status"):
        lab.apply(experiment(hypothesis="Three."))
    assert lab.apply(experiment(hypothesis="Three.", status="paused")).applied
    assert lab.apply(experiment(overrides={}, status="paused")).applied
    assert lab.repository.current().experiments[0].overrides == {}


def test_a_file_that_caught_up_with_a_start_does_not_undo_a_later_pause(lab):
    lab.apply(experiment(status="draft"))
    lab.admin.set_status("feed", "running")
    assert lab.apply(experiment()).changes == []
    lab.admin.set_status("feed", "paused")
    with pytest.raises(NeedsForce, match="undo a change to status"):
        lab.apply(experiment())
    assert lab.fetch()["killed"] == ["feed"]


def test_a_file_that_caught_up_with_a_ramp_does_not_undo_a_later_one(lab):
    lab.apply(experiment(traffic=10))
    for traffic in (50, 5):
        lab.admin.update("experiments", "feed", {"traffic": traffic})
    with pytest.raises(NeedsForce, match="undo a change to traffic"):
        lab.apply(experiment(traffic=50))
    assert lab.apply(experiment(traffic=20)).applied


def test_a_base_revision_that_the_store_never_reached_is_no_way_round_the_checks(lab):
    lab.apply(experiment())
    lab.admin.set_status("feed", "paused")
    with pytest.raises(Conflict, match="You read revision 9, but this store is at 2"):
        lab.admin.apply({"experiments": [experiment()]}, base_revision=9)


def test_only_what_is_unused_and_never_ran_can_be_deleted(lab):
    lab.apply(
        experiment(), experiment("idea", status="draft", metrics={"primary": ["views"]}), metrics=METRICS
    )
    with pytest.raises(InvalidDefinitions, match="break the experiment 'idea'"):
        lab.admin.delete("metrics", "views")
    with pytest.raises(InvalidDefinitions, match="Finish it"):
        lab.admin.delete("experiments", "feed")
    lab.admin.delete("experiments", "idea")
    lab.admin.delete("metrics", "views")
    with pytest.raises(UnknownName, match="These exist: feed"):
        lab.repository.run("idea")
    lab.admin.restore(1)
    assert list(lab.repository.run("idea").metrics) == ["views"]


def test_a_holdout_and_an_experiment_cannot_share_a_key(lab):
    lab.apply(experiment())
    assert "An experiment has this key too" in lab.refusal(holdouts=[{"key": "feed", "percent": 5}])
    assert "Two experiments have the key" in lab.refusal(experiment("a"), experiment("a"))
