import random

from tapsplit_sdk.timing import Backoff, Timer


def test_back_off_doubles_with_jitter_up_to_five_minutes_and_resets(clock):
    backoff = Backoff(clock)
    for step in (2, 4, 8, 16, 32, 64, 128, 256, 300, 300):
        backoff.failed()
        assert step / 2 <= backoff.remaining() <= step
    backoff.succeeded()
    assert backoff.remaining() == 0
    backoff.failed()
    assert backoff.remaining() <= 2


def test_hosts_that_seed_their_generator_still_retry_at_different_times(clock):
    state, waits = random.getstate(), set()
    for _ in range(10):
        random.seed(1)
        backoff = Backoff(clock)
        backoff.failed()
        waits.add(backoff.remaining())
    random.setstate(state)
    assert len(waits) > 5


def test_a_clock_that_is_set_back_ends_a_wait(clock):
    timer = Timer(clock)
    timer.start(60)
    clock.now += 10
    assert timer.remaining() == 50
    clock.now -= 365 * 86400
    assert timer.remaining() == 0
