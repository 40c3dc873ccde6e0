"""Upgrades beside other programs, rivals and long readers, and what a killed one leaves them."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import keelstore
import raw
from keelstore import ConvertField, LockTimeout, Schema, SchemaVersionMismatch
from keelstore_conformance.tables import COUNTERS, ITEMS, Counter, Item
from keelstore_mysql.session import MysqlSession
from keelstore_postgres.session import PostgresSession
from test_upgrades import killed_at

SERVERS = ("postgres", "mariadb", "mysql")
OTHER = Schema("other", version=1, tables=[ITEMS])
pytestmark = pytest.mark.backends("sqlite", *SERVERS)


@pytest.fixture
def bare(url):
    with keelstore.open(url) as store:
        yield store
        store.drop_schemas(_counters(1), OTHER)


def _counters(version, *steps):
    return Schema(
        "simple", version=version, tables=[COUNTERS], upgrades={2: steps} if steps else {}
    )


def test_another_programs_write_during_a_conversion_waits_and_is_kept(backend, url, bare):
    def convert(n):
        # The second call for the row is the real one, after the trial.
        if next(calls) == 1:
            writes.append(threads.submit(raw.execute, url, *statements))
            assert not wait(writes, 0.5).done
        return n * 10

    statements = ["PRAGMA busy_timeout = 30000"] * (backend == "sqlite")
    statements += ["SET default_transaction_isolation = 'read committed'"] * (backend == "postgres")
    statements += ["UPDATE counters SET n = n + 1", "INSERT INTO counters (id, n) VALUES ('b', 7)"]
    calls, writes = itertools.count(), []
    bare.with_schemas(_counters(1)).repo(Counter).add(Counter("a", 1))
    with ThreadPoolExecutor(1) as threads:
        new = bare.with_schemas(_counters(2, ConvertField("counters", "n", convert)), migrate=True)
        writes[0].result()
    assert new.repo(Counter).where().all() == [Counter("a", 11), Counter("b", 7)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.long)])
def test_writes_after_a_killed_upgrade_are_refused_or_converted(url, bare, stride, monkeypatch):
    monkeypatch.setattr("keelstore.migrate.fence.GRACE", 0.05)
    second, outcomes = _counters(2, ConvertField("counters", "n", lambda n: n * 10)), set()
    for number in itertools.count(0, stride):
        bare.drop_schemas(second)
        (old := bare.with_schemas(_counters(1)).repo(Counter)).add(Counter("a", 1))
        if not killed_at(number, url, lambda store: store.migrate(second)):
            break
        if "half-way" not in (bare.status(second)[0].problem or ""):
            version = second if bare.status(second)[0].found == 2 else _counters(1)
            keelstore.open(url, schemas=[version], read_only=True).close()
            # Opening for writing clears a notice, which a lent connection could not get past.
            keelstore.open(url, schemas=[version]).close()
            assert raw.execute(url, "SELECT 1 FROM keelstore_migrations WHERE version < 0") == []
        try:
            old.update("a", n=2)
            expected = [Counter("a", 20)]
        except SchemaVersionMismatch:
            expected = [Counter("a", 10)]
        outcomes.add(expected[0].n)
        if any(c.name.endswith("spare_0") for c in bare.live_tables()["counters"].columns):
            raw.execute(url, "INSERT INTO counters (id, n) VALUES ('b', 7)")
            expected.append(Counter("b", 70))
        assert bare.with_schemas(second, migrate=True).repo(Counter).where().all() == expected
    assert 20 in outcomes


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_rival_upgrades_finish_on_a_server_that_is_slow_to_post_a_notice(
    backend, url, bare, monkeypatch
):
    session = PostgresSession if backend == "postgres" else MysqlSession
    rewrite = session.rewrite
    monkeypatch.setattr(session, "rewrite", lambda *args: (time.sleep(0.4), rewrite(*args)))
    second = _counters(2, ConvertField("counters", "n", lambda n: n * 10))
    bare.with_schemas(_counters(1)).repo(Counter).add(Counter("a", 1))
    with ThreadPoolExecutor(6) as threads:
        assert sum(map(bool, threads.map(bare.migrate, [second] * 6))) == 1
    assert bare.with_schemas(second).repo(Counter).get("a") == Counter("a", 10)


@pytest.mark.backends(*SERVERS)
def test_an_upgrade_behind_a_long_snapshot_lets_other_calls_through(url, bare):
    second = _counters(2, ConvertField("counters", "n", lambda n: n * 10))
    report = bare.with_schemas(_counters(1), OTHER)
    with (
        keelstore.open(url, schemas=[OTHER], lock_timeout=3) as other,
        keelstore.open(url, lock_timeout=3.5) as upgrader,
        report.snapshot(),
        ThreadPoolExecutor(1) as thread,
    ):
        upgrade, keys = thread.submit(upgrader.migrate, second), itertools.count()
        while not wait([upgrade], 0.05).done:
            other.repo(Item).add(Item(key := next(keys), str(key)))
        with pytest.raises(LockTimeout):
            upgrade.result()


@pytest.mark.backends(*SERVERS)
def test_writers_that_wait_for_an_upgrade_leave_connections_for_readers(url, bare):
    def convert(n):
        if not trying.is_set():
            trying.set()
            has_read.wait(60)
        return n

    trying, has_read = threading.Event(), threading.Event()
    store = keelstore.open(url, schemas=[_counters(1)], pool_size=2, pool_timeout=5)
    with store, ThreadPoolExecutor(4) as threads:
        (counters := store.repo(Counter)).add(Counter("a"))
        upgrade = threads.submit(bare.migrate, _counters(2, ConvertField("counters", "n", convert)))
        trying.wait(60)
        writes = [threads.submit(counters.update, "a", n=1) for _ in range(3)]
        try:
            assert not wait(writes, 1.5).done
            assert counters.get("a") == Counter("a")
        finally:
            has_read.set()
        upgrade.result()
        assert {type(write.exception()) for write in writes} == {SchemaVersionMismatch}
