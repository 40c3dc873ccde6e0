"""Feeds and wake-ups, beyond what the conformance suite asks of every backend."""

import asyncio
import logging
import multiprocessing
import subprocess
import sys
import threading
from contextlib import aclosing

import pytest

import keelstore
import servers
from keelstore import Config, InvalidValue, Ref, Schema, SchemaError, Table, UsageError, aio
from keelstore.transfer import copy
from keelstore_conformance.areas.feeds import ACCOUNTS, EVENTS, Account, Card, Event
from keelstore_conformance.lab import Lab, Target, schema_of, undone

CARDS = Table(
    Card, "cards", key="id", refs=[Ref("account_id", Account, on_delete="cascade")], feed=True
)
#: Longer than any test, so that a wait which ends was ended by a hint.
FOR_EVER = 3_000


@pytest.fixture
def lab(url):
    with Lab(Target(Config(url=url))) as lab:
        yield lab


def test_positions_and_consumers_survive_a_copy_there_and_back(lab, tmp_path):
    schema = schema_of(ACCOUNTS)
    with keelstore.open("memory://", schemas=[schema]) as first:
        first.repo(Account).add_many(map(Account, [1, 2]))
        with first.repo(Account).feed().consume("billing", limit=1):
            pass
        changes = first.repo(Account).feed().read()
        copy(first, lab.open(ACCOUNTS))
    # On a server, this one has no position yet when it is copied.
    lab.store.repo(Account).add(Account(3))
    copy(lab.store, last := f"sqlite:///{tmp_path}/last.db", [schema], leave_behind=True)
    with keelstore.open(last, schemas=[schema]) as store:
        store.repo(Account).add(Account(4))
        assert store.repo(Account).feed().read(limit=2) == changes
        with store.repo(Account).feed().consume("billing") as rest:
            assert [change.key for change in rest] == [2, 3, 4]


def test_a_feed_can_be_awaited_and_its_wait_holds_no_connection(lab):
    async def main(store):
        repo, feed = store.repo(Account), store.repo(Account).feed()
        waits = [
            asyncio.create_task(feed.read(wait=60)) for _ in range(store.sync.config.pool_size + 1)
        ]
        await asyncio.sleep(0.1)
        await repo.add(Account(1))
        assert {changes[0].key for changes in await asyncio.gather(*waits)} == {1}
        with pytest.raises(KeyError):
            async with feed.consume("billing") as changes:
                await repo.add(Account(9))
                raise KeyError
        async with feed.consume("billing") as changes:
            await repo.add(Account(changes[0].key + 1))
        await feed.trim()
        async with aclosing(feed.follow((await feed.consumers())["billing"])) as rest:
            assert (await anext(rest)).entity == Account(2)
        await feed.seek("other", await feed.position())
        assert await feed.forget("other")

    asyncio.run(main(aio.AsyncStore(lab.open(ACCOUNTS))))


@pytest.mark.backends("sqlite")
def test_an_awaited_follow_waits_for_a_busy_pool(lab):
    async def main(store):
        async def write():
            async with store.transaction():
                await store.repo(Account).add(Account(1))
                has_written.set()
                await asyncio.sleep(0.2)

        has_written, writing = asyncio.Event(), asyncio.create_task(write())
        await has_written.wait()
        async with aclosing(store.repo(Account).feed().follow()) as changes:
            assert (await anext(changes)).key == 1
        await writing

    asyncio.run(main(aio.AsyncStore(lab.open(ACCOUNTS, pool_size=1, pool_timeout=0.05))))


def test_more_changes_than_are_held_or_numbered_at_once_keep_their_order(lab):
    repo = lab.repo(ACCOUNTS)
    with lab.store.transaction():
        repo.add_many(map(Account, range(20_100)))
        repo.delete(0)
    for n in range(1, 40):
        repo.delete(n)
    feed, keys = repo.feed(), []
    while len(keys) < 20_140:
        with feed.consume("all", limit=7_001) as changes:
            keys += [change.key for change in changes]
    assert keys == [*range(20_100), *range(40)]


@pytest.mark.backends("postgres", "mariadb")
def test_a_lone_write_and_its_entry_are_one_statement(lab, caplog):
    repo = lab.repo(EVENTS, Event())
    with caplog.at_level(logging.DEBUG, "keelstore.sql"):
        key = repo.add(Event("a")).id
        repo.update(key, seen=1)
        repo.delete(key)
    assert len([m for m in caplog.messages if "pg_notify" not in m and "events" in m]) == 3
    assert [c.kind for c in repo.feed().read() if c.key == key] == ["added", "changed", "deleted"]


@pytest.mark.backends(*servers.SERVERS)
@pytest.mark.parametrize("backlog", [0, 5, 60, 1_100])
def test_an_open_transaction_delays_no_other_writer_or_reader(lab, backlog):
    repo = lab.repo(ACCOUNTS, Account(0), lock_timeout=5)
    for _ in range(backlog):
        repo.update(0, balance=0)

    def others():
        assert repo.add_missing([Account(0)]) == 0
        repo.add(Account(2))
        return [change.key for change in repo.feed().read(limit=2_000)]

    with lab.store.transaction():
        repo.update(0, balance=1)
        repo.add(Account(1))
        with lab.store.transaction():
            assert lab.start(others).outcome() == [0] * (1 + backlog) + [2]
    with repo.feed().consume("slow"):
        assert lab.start(lambda: repo.update(1, balance=1)).outcome()
        lab.start(repo.feed().trim).outcome()


@pytest.mark.backends(*servers.SERVERS)
@pytest.mark.parametrize("count", [9, 1_500])
def test_finding_out_what_a_batch_changes_waits_for_no_other_row(lab, count):
    repo = lab.repo(ACCOUNTS, *map(Account, range(count + 1)), lock_timeout=5)
    with lab.store.transaction():
        repo.update(count, balance=1)
        lab.start(lambda: repo.upsert([Account(n, 1) for n in range(count)])).outcome()
        assert lab.start(repo.where().limit(count - 1).delete).outcome() == count - 1


@pytest.mark.backends(*servers.SERVERS)
def test_generated_keys_are_right_beside_another_programs_bulk_inserts(lab):
    repo, done = lab.repo(EVENTS), threading.Event()
    name = f"{lab.store.config.prefix}events"
    digits = "(SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4)"

    def insert_in_bulk():
        while not done.is_set():
            with lab.store.transaction() as tx:
                rows = f"SELECT -1 FROM {digits} AS a, {digits} AS b, {digits} AS c"
                tx.connection.cursor().execute(f"INSERT INTO {name} (seen) {rows}")

    other = lab.start(insert_in_bulk)
    try:
        for _ in range(10):
            repo.add_many([Event(seen=n) for n in range(300)])
    finally:
        done.set()
    other.outcome()
    assert [c.entity.seen for c in repo.feed().read(limit=5_000)] == [*range(300)] * 10


def test_a_delete_that_reaches_a_feed_must_be_in_its_schema():
    with pytest.raises(SchemaError, match="the feed of `cards` would miss"):
        Schema("cards", version=1, tables=[CARDS])
    Schema("cards", version=1, tables=[Table(Account, "accounts", key="id", managed=False), CARDS])
    with pytest.raises(SchemaError, match="can have no `feed`"):
        Table(Account, "accounts", key="id", managed=False, feed=True)


def test_a_new_child_with_a_feed_stops_older_programs(lab):
    accounts = Table(Account, "accounts", key="id")
    older = lab.repo(accounts, Account(1))
    lab.upgrade(accounts, EVENTS)
    older.add(Account(2))
    lab.upgrade(accounts, EVENTS, CARDS, version=3)
    with pytest.raises(keelstore.SchemaVersionMismatch):
        older.delete(1)


@pytest.mark.backends("sqlite")
def test_bad_arguments_are_named(lab):
    feed = lab.repo(ACCOUNTS).feed()
    for name, value in [
        ("after", -1),
        ("after", "1"),
        ("limit", 0),
        ("limit", 10**6),
        ("wait", "1"),
    ]:
        with pytest.raises(keelstore.StoreError, match=name):
            feed.read(**{name: value})
    with pytest.raises(InvalidValue, match="name has 1 to 200"), feed.consume(""):
        pass
    with pytest.raises(InvalidValue, match="`channel`"):
        lab.store.wake("a\0")
    reader = lab.connect(read_only=True).with_schemas(*lab.store.schemas)
    with pytest.raises(UsageError, match="read_only"):
        reader.repo(Account).feed().read()


@pytest.mark.backends("memory")
def test_a_hint_goes_to_its_own_channel_after_the_commit(lab):
    store, heard = lab.open(ACCOUNTS), []
    hints = store._shared.context.wakeups
    with hints.listening(hints.full_name("mail"), lambda: heard.append(1)):
        with undone(store):
            store.wake("mail")
        with store.transaction():
            with undone(store):
                store.wake("mail")
            store.wake("other")
        with store.transaction():
            with store.transaction():
                store.wake("mail")
            assert not heard
    assert heard == [1]


@pytest.mark.backends("sqlite", "sqlite-stdlib", "sqlite-wal", *servers.SERVERS)
def test_a_program_that_writes_and_ends_wakes_a_reader_in_another(lab, url, monkeypatch):
    monkeypatch.setattr("keelstore.feed.reading.POLL", FOR_EVER)
    feed = lab.repo(ACCOUNTS).feed()
    waiting = lab.start(lambda: feed.read(wait=FOR_EVER)).settle()
    program = f"""
import keelstore
from keelstore_conformance.areas.feeds import ACCOUNTS, Account, schema_of
store = keelstore.open({url!r}, prefix={lab.store.config.prefix!r}, schemas=[schema_of(ACCOUNTS)])
store.repo(Account).add(Account(7))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert waiting.outcome()[0].key == 7


@pytest.mark.backends("postgres")
def test_a_reader_follows_and_is_woken_after_the_server_restarts(own_server, backend, monkeypatch):
    monkeypatch.setattr("keelstore.feed.reading.POLL", FOR_EVER)
    server = own_server(backend)
    with Lab(Target(Config(url=server.url))) as lab:
        changes = lab.repo(ACCOUNTS).feed().follow()
        waiting = lab.start(lambda: next(changes)).settle()
        server.restart()
        lab.connect().with_schemas(*lab.store.schemas).repo(Account).add(Account(1))
        assert waiting.outcome().key == 1


@pytest.mark.backends("memory")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_neither_a_fork_nor_a_dropped_follow_leaves_the_hints_locked(lab):
    repo = lab.repo(ACCOUNTS, Account(1))
    next(dropped := repo.feed().follow())
    child = multiprocessing.get_context("fork").Process(
        target=lambda: repo.feed().read(wait=1), daemon=True
    )
    with lab.store._shared.context.wakeups._lock:
        lab.start(child.start).outcome()
        dropped.close()
    child.join(30)
    assert child.exitcode == 0


def test_closing_a_store_ends_its_waits_and_its_threads(lab):
    store = lab.open(ACCOUNTS)
    other = lab.connect().with_schemas(*store.schemas)
    before = set(threading.enumerate())
    waiting = lab.start(lambda: other.repo(Account).feed().read(wait=FOR_EVER)).settle()
    other.close()
    with pytest.raises(UsageError, match="closed"):
        waiting.outcome()
    assert "keelstore-wakeups" not in {t.name for t in set(threading.enumerate()) - before}
