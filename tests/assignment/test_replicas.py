"""Services that watch a store, and share a real Redis."""

import shutil
from contextlib import ExitStack, closing

import pytest

from tapsplit.server.http.threads import THREADS
from tapsplit_assignment.changes import Conflict
from tapsplit_assignment.keys import KeyStore
from tapsplit_assignment.service import AssignmentService
from tapsplit_assignment.serving.relay import Relay
from tapsplit_assignment.sticky import forget_units, unit_key
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.records import LogUnavailable
from tests.support.assignment import Lab, ListSink, experiment
from tests.support.waiting import wait_until


@pytest.fixture
def serve(tmp_path, redis_server):
    with ExitStack() as opened:

        def start(name):
            lab = Lab(tmp_path / name, redis_url=redis_server.url)
            opened.enter_context(closing(lab.service)).start()
            return lab

        yield start


def reaches(revision, *labs):
    wait_until(lambda: all(lab.service.revision == revision for lab in labs), f"revision {revision}")


def sticky_records(redis_server):
    return sum(map(redis_server.client.hlen, redis_server.client.keys("tapsplit:sticky:*")))


def test_every_worker_sees_a_change_without_redis(lab):
    other = Lab(lab.folder.root)
    with closing(other.service):
        other.service.start()
        lab.apply(experiment())
        reaches(1, other)


def test_replicas_get_revisions_and_keys_and_take_no_changes(serve):
    control, one, two = serve("control"), serve("one"), serve("two")
    control.apply(experiment(traffic=50))
    secret = KeyStore(control.store).create("app", "client").secret
    wait_until(lambda: all(lab.service.is_client(f"Bearer {secret}") for lab in (one, two)), "the key")
    assert [one.fetch(n) for n in range(20)] == [control.fetch(n) for n in range(20)]
    with pytest.raises(Conflict, match="This is a replica"):
        one.apply(experiment("mine"))
    KeyStore(control.store).revoke("app")
    wait_until(lambda: not two.service.is_client(f"Bearer {secret}"), "the revocation")


def test_a_replica_serves_through_an_outage_and_its_own_restart_then_catches_up(serve, redis_server):
    control, replica = serve("control"), serve("replica")
    control.apply(experiment(), experiment("kept", sticky=True))
    reaches(1, replica)
    reply = replica.fetch()
    redis_server.kill()
    replica.service.close()
    control.admin.set_status("feed", "paused")
    replica, newcomer = serve("replica"), serve("newcomer")
    assert (replica.fetch(), replica.service.ready, newcomer.service.ready) == (reply, True, False)
    assert replica.variant("never-seen", "kept")
    redis_server.start()
    reaches(2, replica, newcomer)
    assert replica.fetch()["killed"] == ["feed"]


def test_a_redis_that_hangs_does_not_hang_fetches(serve, redis_server):
    control = serve("control")
    control.apply(experiment(sticky=True))
    control.fetch()
    redis_server.freeze()
    wait_until(lambda: control.service.redis_connected is False, "the watcher to give up")
    assert len(control.everyone(2000)["feed"]) == 2000
    redis_server.thaw()
    wait_until(lambda: control.service.redis_connected, "the watcher to recover")


def test_sticky_variants_are_shared_put_back_into_an_emptied_redis_and_erased_everywhere(serve, redis_server):
    control, one = serve("control"), serve("one")
    control.apply(experiment(sticky=True, weights=(1, 0)))
    reaches(1, one)
    assert [one.variant(user) for user in ("u1", "u2")] == ["control", "control"]
    control.apply(experiment(sticky=True, weights=(0, 1)))
    reaches(2, one)
    assert [control.variant(user) for user in ("u1", "u3")] == ["control", "b"]

    control.service.close()
    redis_server.client.flushall()
    wait_until(lambda: sticky_records(redis_server) == 2, "the replica to refill Redis")
    two = serve("two")
    reaches(2, two)
    assert two.variant("u2") == "control"

    control = serve("control")
    wait_until(lambda: sticky_records(redis_server) == 3, "the control plane to refill Redis")
    forget_units(control.folder, [("user_id", unit_key("u2"))])
    wait_until(lambda: {lab.explain("u2").variant for lab in (control, one, two)} == {"b"}, "the erasure")
    control.admin.set_status("feed", "finished")
    wait_until(lambda: sticky_records(redis_server) == 0, "the records to be dropped")


def test_a_fetch_asks_redis_once_for_all_its_units_and_not_at_all_once_they_are_known(tmp_path, redis_server):
    lab = Lab(tmp_path / "store", redis_url=redis_server.url)
    with closing(lab.service):
        lab.apply(
            *(experiment(f"e{n}", sticky=True, unit=unit) for n, unit in enumerate(["user_id", "team"] * 2))
        )
        for _ in range(2):
            assert len(lab.fetch(ids={"user_id": "u1", "team": "t1"})["assignments"]) == 4
    assert (
        redis_server.client.info("commandstats")["cmdstat_eval"]["calls"],
        sticky_records(redis_server),
    ) == (1, 4)


def test_many_offers_at_once_keep_their_order_and_every_bit_of_their_units(redis_server):
    offers = [(f"s{n % 3}", 2**63 - 1 - n, f"v{n}" if n % 5 else None) for n in range(4500)]
    with closing(Relay(f"{redis_server.url}?socket_timeout=60")) as relay:
        assert relay.settle(offers) == [offer for _, _, offer in offers]
        again = relay.settle([(scope, unit, "late") for scope, unit, _ in offers])
    assert again == [offer or "late" for _, _, offer in offers]


def test_a_second_control_plane_cannot_take_over(serve, tmp_path, caplog):
    control, replica = serve("control"), serve("replica")
    control.apply(experiment())
    reaches(1, replica)
    for key in ("a", "b"):
        Lab(tmp_path / "stranger").apply(experiment(key))
    stranger = serve("stranger")
    assert list(stranger.fetch()["assignments"]) == ["a", "b"]
    assert (stranger.service.failing, control.service.failing) == (["Sharing definitions through Redis"], [])
    assert "Another store's definitions are in this Redis" in caplog.text
    assert list(replica.fetch()["assignments"]) == ["feed"]


def test_a_control_plane_restored_from_a_backup_is_followed(serve, tmp_path):
    control, replica = serve("control"), serve("replica")
    control.apply(experiment())
    shutil.copy(control.folder.definitions, tmp_path / "backup")
    control.admin.set_status("feed", "paused")
    reaches(2, replica)
    control.service.close()
    shutil.copy(tmp_path / "backup", control.folder.definitions)
    serve("control")
    reaches(1, replica)


@pytest.mark.parametrize(
    "url", ["localhost", "redis://127.0.0.1?ssl=true", "redis://:hidden/too@127.0.0.1:6379"]
)
def test_a_bad_redis_url_is_refused_in_words_without_its_password(tmp_path, url):
    with pytest.raises(TapsplitError, match="--redis takes a URL") as refusal:
        Lab(tmp_path, redis_url=url)
    assert "hidden" not in str(refusal.value)


def test_a_url_shared_with_an_app_that_decodes_responses_works(redis_server):
    with closing(Relay(f"{redis_server.url}?decode_responses=True")) as relay:
        assert relay.generation() == redis_server.client.get("tapsplit:generation").decode()


def test_a_sticky_variant_is_recalled_while_every_other_thread_waits_on_redis(redis_server):
    with closing(Relay(f"{redis_server.url}?socket_timeout=60&socket_connect_timeout=60")) as relay:
        relay.refill("kept", [(1, "first")])
        for _ in range(THREADS - 1):
            relay._fetcher.connection_pool.get_connection()
        assert relay.settle([("kept", 1, "second")]) == ["first"]


def test_an_index_that_the_log_never_took_is_sent_after_a_crash(lab):
    class Down(ListSink):
        def commit(self, record, key):
            super().commit(record, key)
            raise LogUnavailable

    lab.apply(experiment())
    with closing(AssignmentService(lab.folder, down := Down())) as crashed:
        crashed.start()
        wait_until(lambda: down.committed, "a first attempt")
        lab.apply(experiment("other"))
        wait_until(lambda: crashed.revision == 2, "the revision, although the log is down")
    lab.apply(experiment("third"))
    with closing(AssignmentService(lab.folder, lab.sink)) as service:
        service.start()
        wait_until(lambda: not any((lab.folder.root / "unlogged").iterdir()), "the outbox to empty")
    assert sorted((index.revision, len(index.entries)) for index in lab.sink.committed) == [
        (n, n) for n in range(4)
    ]
