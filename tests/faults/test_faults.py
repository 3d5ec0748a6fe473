import pytest

from tests.faults.storm import weather


@pytest.mark.timeout(900)
@pytest.mark.parametrize("log", ["files", "kafka"])
def test_every_acknowledged_event_is_stored_exactly_once(log, tmp_path):
    outcome = weather(tmp_path, log, events=20_000, kills=4, seed=1)
    assert outcome["acknowledged"] >= 20_000
    assert [outcome[name] for name in ("lost", "doubled", "never sent", "rejects")] == [0, 0, 0, 0], outcome
    assert {202, "no answer"} <= outcome["answers"].keys() <= {202, 408, 503, "no answer"}, outcome
    for output in tmp_path.glob("output-*.txt"):
        assert "Traceback" not in output.read_text()
