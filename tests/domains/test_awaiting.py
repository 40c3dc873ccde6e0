"""Domains on an `AsyncStore`: the built-in ones, and one such as a user would write."""

import asyncio
import inspect
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager, suppress
from contextvars import ContextVar

import pytest

import keelstore
from keelstore import Schema, UniqueViolation, UsageError, aio, col, count
from keelstore.domains import AnyStore, Domain, awaitable, repository
from keelstore.domains.crawler import Crawler
from keelstore.domains.cronlog import CronLog, Origin
from keelstore.domains.jobs import Jobs
from keelstore.domains.telemetry import Status, Telemetry, TrackedRun
from keelstore.domains.timetrack import TimeTrack
from keelstore_conformance.tables import COUNTERS, Counter

DOMAINS = [Crawler, CronLog, Jobs, Telemetry, TimeTrack]
SCHEMA = Schema("counters", version=1, tables=[COUNTERS])
LABEL = ContextVar("label")


class Counters(Domain[AnyStore]):
    rows = repository(Counter)

    def __init__(self, store, prefix=""):
        super().__init__(store)
        self.prefix = prefix
        self.ended_on = []

    @awaitable
    def add(self, name):
        return self.rows.add(Counter(self.prefix + name))

    @awaitable
    def give(self, make):
        return make(self)

    @awaitable
    def streamed(self) -> "Iterator[Counter]":
        return self.rows.where().stream()

    @awaitable
    def block(self) -> AbstractContextManager[keelstore.Store]:
        return self.store.transaction()

    @awaitable
    def adding(self, *names):
        token = LABEL.set("adding")
        try:
            for name in names:
                yield self.add(name).id
        finally:
            LABEL.reset(token)
            self.ended_on.append(threading.current_thread().name)

    @awaitable
    def adding_together(self, *names):
        with self.store.transaction():
            yield from self.adding(*names)

    @awaitable
    @contextmanager
    def attempt(self):
        try:
            with self.store.transaction():
                yield self.add("begun")
        except KeyError:
            self.add("KeyError")

    def unmarked(self):
        return self.rows.where().count()


def with_store(*schemas):
    """Runs an async test on a store with one connection, whose threads must end with it."""

    async def run(test, url):
        opening = aio.open(url, schemas=schemas, pool_size=1)
        async with asyncio.timeout(60), await opening as store:
            try:
                await test(store)
            finally:
                await store.call(store.sync.drop_schemas)

    def decorate(test):
        def wrapper(url):
            before = threading.enumerate()
            asyncio.run(run(test, url))
            assert set(threading.enumerate()) <= set(before)

        return wrapper

    return decorate


async def names(store):
    return set(await store.repo(Counter).where().values(col(Counter.id)))


@pytest.mark.parametrize("domain", [*DOMAINS, TrackedRun])
def test_every_public_method_of_a_domain_is_awaited_with_its_own_parameters(domain):
    with keelstore.open("memory://") as store:
        sync = object.__new__(domain)
        awaited = aio.AsyncDomain(sync, aio.AsyncStore(store))
    methods = [name for name, _ in inspect.getmembers(domain, inspect.isfunction) if name[0] != "_"]
    assert methods and issubclass(domain, Domain)
    for name in methods:
        method = getattr(awaited, name)
        assert inspect.signature(method) == inspect.signature(getattr(sync, name))
        assert inspect.iscoroutinefunction(method) or hasattr(method(), "__aenter__"), name


@pytest.mark.parametrize("domain", DOMAINS)
def test_no_attribute_of_an_awaited_domain_could_block(domain):
    with keelstore.open("memory://", schemas=[domain.__module__.split(".")[2]]) as store:
        awaited = domain(aio.AsyncStore(store))
        kinds = {type(getattr(awaited, name)) for name in dir(awaited) if name[0] != "_"}
    assert {aio.AsyncStore, aio.AsyncRepository} <= kinds
    blocking = ("keelstore.feed", "keelstore.runtime", "keelstore.store")
    assert not [kind for kind in kinds if kind.__module__.startswith(blocking)]


def test_a_sync_program_gets_plain_methods_and_no_asyncio():
    program = f"""
import sys, keelstore
{"; ".join(f"from {d.__module__} import {d.__name__}" for d in DOMAINS)}
with keelstore.open("memory://", schemas=["telemetry"]) as store:
    telemetry = Telemetry(store)
    telemetry.start("seo", "crawl")
assert type(telemetry) is Telemetry and "runs" in vars(telemetry)
assert vars(Telemetry)["get"].__code__.co_name == "get"
assert "asyncio" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@with_store("telemetry")
async def test_a_tracked_run_is_awaited_and_holds_no_connection(store):
    telemetry = Telemetry(store)
    async with telemetry.track("seo", "crawl") as run, telemetry.track("seo", "index"):
        await run.event("fetched", {"pages": 2})
        await run.count(succeeded=2)
        run.status = Status.PARTIAL
    stored = await telemetry.get(run.run_id)
    assert (stored.status, stored.items_succeeded) == (Status.PARTIAL, 2)
    assert await telemetry.events.where().count() == 1
    assert await store.call(Telemetry(store.sync).get, run.run_id) == stored


@with_store("telemetry")
async def test_a_tracked_run_that_raises_or_is_cancelled_is_a_failure(store):
    telemetry = Telemetry(store)
    with pytest.raises(KeyError):
        async with telemetry.track("seo", "crawl", run_id="raised"):
            raise KeyError("page")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, telemetry.track("a", "b", run_id="cancelled"):
            limit.reschedule(0)
            await asyncio.Event().wait()
    raised, cancelled = await telemetry.get("raised"), await telemetry.get("cancelled")
    assert (raised.status, cancelled.status) == (Status.FAILURE, Status.FAILURE)
    assert 'raise KeyError("page")' in raised.error_details
    assert cancelled.error_summary == "CancelledError"


@with_store("cronlog", "crawler")
async def test_calls_and_context_managers_join_the_open_block(store):
    log, crawler = CronLog(store), Crawler(store)

    async def write():
        await asyncio.gather(*(crawler.create_run("https://example.org") for _ in range(2)))
        async with log.run(next(iter(Origin)), "feeds") as tally:
            tally.succeeded()

    with suppress(KeyError):
        async with store.transaction():
            await write()
            raise KeyError
    assert (await log.recent(), await crawler.list_runs()) == ([], [])
    async with store.transaction():
        await write()
    assert [row.success_count for row in await log.recent()] == [1]
    assert len(await crawler.list_runs()) == 2


@with_store(SCHEMA)
async def test_the_loop_runs_while_a_method_waits(store):
    began, go = threading.Event(), threading.Event()
    call = asyncio.create_task(Counters(store).give(lambda _: (began.set(), go.wait(30))))
    await asyncio.to_thread(began.wait)
    go.set()
    assert await call == (None, True)


@with_store(SCHEMA)
async def test_a_domain_takes_its_own_arguments(store):
    await Counters(store, "a").add("1")
    await Counters(prefix="b", store=store).add("2")
    assert await names(store) == {"a1", "b2"}


@with_store(SCHEMA)
async def test_a_method_that_is_not_marked_is_refused(store):
    with pytest.raises(UsageError, match=r"`Counters.unmarked` would block.*`@awaitable`"):
        Counters(store).unmarked()


@with_store(SCHEMA)
async def test_a_result_that_reads_later_is_awaited_too(store):
    counters = Counters(store)
    row = await counters.add("a")
    query = await counters.give(lambda own: own.rows.where())
    assert (await query.page(5)).items == [row]
    groups = await counters.give(lambda own: own.rows.where().group_by(col(Counter.id)))
    assert await groups.aggregate(rows=count()).all() == [("a", 1)]
    listing = await counters.give(lambda own: own.rows.where().including(col(Counter.id)))
    assert await listing.all() == [(row, "a")]
    assert await (await counters.give(lambda own: own.rows)).get("a") == row
    assert [each async for each in counters.streamed()] == [row]


@with_store("telemetry")
async def test_a_domain_may_hand_out_a_feed_or_consume_it(store):
    class Billing(Telemetry):
        @awaitable
        def feed(self):
            return self.runs.feed()

        @awaitable
        def unbilled(self) -> AbstractContextManager[list]:
            return self.feed().consume("billing")

    billing = Billing(store)
    run = await billing.start("seo", "crawl")
    assert [change.entity for change in await (await billing.feed()).read()] == [run]
    with suppress(KeyError):
        async with billing.unbilled():
            await billing.log_event(run.run_id, "undone")
            raise KeyError
    async with billing.unbilled() as (change,):
        await billing.log_event(change.entity.run_id, "billed")
    assert [event.event_type for event in await billing.events_of(run.run_id)] == ["billed"]


@with_store(SCHEMA)
async def test_a_result_that_would_block_later_must_be_declared(store):
    for make in (lambda own: own.rows.where().stream(), lambda own: own.store.transaction()):
        with pytest.raises(UsageError, match=r"`Counters.give` returned .* annotat"):
            await Counters(store).give(make)


@with_store(SCHEMA)
async def test_a_generator_runs_no_further_than_asked_and_is_closed_on_a_thread(store):
    counters = Counters(store)
    async with aclosing(counters.adding("a", "b", "c")) as added:
        assert await anext(added) == "a"
        with suppress(KeyError):
            async with store.transaction():
                assert await anext(added) == "b"
                raise KeyError
    assert (await names(store), counters.ended_on) == ({"a"}, ["keelstore"])


@with_store(SCHEMA)
async def test_a_generator_keeps_its_own_block_between_items(store):
    with pytest.raises(UniqueViolation):
        async for _ in Counters(store).adding_together("a", "b", "a"):
            pass
    async with aclosing(Counters(store).adding_together("c", "d")) as added:
        await anext(added)
    assert [name async for name in Counters(store).adding_together("e", "f")] == ["e", "f"]
    assert await names(store) == {"e", "f"}


@with_store(SCHEMA)
async def test_the_body_joins_the_block_that_a_context_manager_opens(store):
    counters = Counters(store)
    async with counters.attempt() as begun:
        await counters.add("undone")
        assert await names(store) == {begun.id, "undone"}
        raise KeyError
    assert await names(store) == {"KeyError"}
    async with counters.block() as tx, counters.attempt():
        await Counters(tx).add("kept")
    assert await names(store) == {"KeyError", "begun", "kept"}


@with_store(SCHEMA)
async def test_a_context_manager_that_is_cancelled_on_the_way_in_still_ends(store):
    began, go = threading.Event(), threading.Event()
    ended = []

    @contextmanager
    def slow(_):
        began.set()
        go.wait(30)
        try:
            yield
        finally:
            ended.append(True)

    async def enter():
        async with type("Slow", (Domain,), {"slow": awaitable(slow)})(store).slow():
            pytest.fail("The body ran.")

    task = asyncio.create_task(enter())
    await asyncio.to_thread(began.wait)
    task.cancel()
    await asyncio.wait([task])
    go.set()
    assert (await names(store), task.cancelled(), ended) == (set(), True, [True])
