import pytest

from tests.faults.storm import MUST_BE_ZERO, run_faults


@pytest.mark.timeout(900)
@pytest.mark.parametrize("log", ["files", "kafka"])
def test_every_acknowledged_event_is_stored_exactly_once(log, tmp_path):
    outcome = run_faults(tmp_path, log, events=20_000, kills=4, seed=1)
    assert outcome["acknowledged"] >= 20_000
    assert [name for name in MUST_BE_ZERO if outcome[name]] == [], outcome
    assert {202, "no answer"} <= outcome["answers"].keys() <= {202, 408, 503, "no answer"}, outcome
    for output in tmp_path.glob("output-*.txt"):
        assert "Traceback" not in output.read_text()


@pytest.mark.timeout(900)
def test_no_acknowledged_event_is_lost_when_the_leader_of_three_brokers_is_killed(tmp_path):
    outcome = run_faults(tmp_path, "kafka", events=5_000, kills=1, seed=1, brokers=3, only=["kill_leader"])
    assert outcome["faults"]["kill_leader"] == 1
    assert [name for name in MUST_BE_ZERO if outcome[name]] == [], outcome
