"""The feed of telemetry's runs."""

import asyncio
from contextlib import aclosing

import pytest

from domains.clock import DAY, START
from domains.test_telemetry import run
from keelstore import FeedTrimmed, Schema, SchemaVersionMismatch, Table, aio
from keelstore.domains.telemetry import CommitSource, Run, Status, Telemetry, schema


@pytest.fixture
def telemetry(open_store):
    return Telemetry(open_store("telemetry"))


def kept(feed):
    try:
        changes = feed.read()
    except FeedTrimmed as trimmed:
        changes = feed.read(trimmed.position)
    return [(change.kind, change.key) for change in changes]


def test_a_run_is_followed_from_its_start_to_its_purge(telemetry, clock):
    changes = telemetry.runs.feed().follow()
    with telemetry.track("seo", "crawl") as tracked:
        assert next(changes).entity == tracked.run
    assert next(changes).entity.status is Status.SUCCESS
    clock.now += 31 * DAY
    telemetry.purge()
    assert (next(changes).kind, telemetry.get(tracked.run_id)) == ("deleted", None)
    changes.close()


def test_runs_are_followed_on_an_async_store(telemetry):
    async def follow():
        awaited = Telemetry(aio.AsyncStore(telemetry.store))
        feed = awaited.runs.feed()
        async with aclosing(feed.follow(after=await feed.position())) as changes:
            waiting = asyncio.ensure_future(anext(changes))
            started = await awaited.start("seo", "crawl")
            assert (await waiting).entity == started

    asyncio.run(follow())


def test_daily_purges_keep_the_feed_for_about_as_long_as_the_runs(telemetry, clock):
    telemetry.record(run(100, created_at=START + 10_000 * DAY))
    keys = []
    for day in range(8):
        keys.append(telemetry.record(run(day))[0].id)
        telemetry.purge(2 * DAY)
        clock.now += DAY
    assert kept(telemetry.runs.feed()) == [
        change for n in range(4, 8) for change in [("added", keys[n]), ("deleted", keys[n - 3])]
    ]


def test_a_purge_never_passes_a_consumer(telemetry, clock):
    feed = telemetry.runs.feed()
    telemetry.record_batch(map(run, range(1200)))
    feed.seek("slow", feed.position() - 100)
    feed.seek("quick", feed.position())
    clock.now += 31 * DAY
    assert (telemetry.purge(), telemetry.purge()) == (1200, 0)
    with pytest.raises(FeedTrimmed) as trimmed:
        feed.read()
    assert trimmed.value.position == feed.consumers()["slow"]
    with feed.consume("slow", limit=2000) as changes:
        assert [change.kind for change in changes] == ["added"] * 100 + ["deleted"] * 1200
    feed.forget("quick")
    telemetry.purge()
    assert kept(feed) == []


def test_a_dry_run_and_a_purge_in_a_transaction_trim_nothing(telemetry, clock):
    telemetry.record(run(1))
    clock.now += 31 * DAY
    with telemetry.store.transaction():
        assert telemetry.purge() == 1
    telemetry.purge(dry_run=True)
    assert [change.kind for change in telemetry.runs.feed().read()] == ["added", "deleted"]


def test_version_7_upgrades_with_its_rows_and_gains_the_feed(open_store):
    runs, *others = schema.tables
    plain = Table(Run, runs.name, key=runs.key, indexes=runs.indexes)
    store = open_store(Schema("telemetry", version=7, tables=[plain, *others]))
    old = Telemetry(store)
    with old.track("seo", "crawl") as tracked:
        event = tracked.event("fetched", {"pages": 2})
    old.associate_commit(tracked.run_id, "4c62c38", CommitSource.CI)
    before = old.list_runs(), [event], old.commits_of(tracked.run_id)
    with pytest.raises(SchemaVersionMismatch, match="migrate"):
        store.with_schemas("telemetry")

    new = Telemetry(store.with_schemas("telemetry", migrate=True))
    after = new.list_runs(), new.events_of(tracked.run_id), new.commits_of(tracked.run_id)
    assert (after, kept(new.runs.feed())) == (before, [])
    assert [(status.ok, status.drift) for status in new.store.status()] == [(True, [])]
    new.mark_posted(tracked.run_id)
    added = new.start("seo", "index")
    assert kept(new.runs.feed()) == [("changed", tracked.run.id), ("added", added.id)]
    # It would write changes that the feed knew nothing of.
    with pytest.raises(SchemaVersionMismatch):
        old.mark_posted(tracked.run_id)
