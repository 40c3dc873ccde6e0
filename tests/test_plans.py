"""What a backend can rely on in plans, beyond what today's queries send it."""

from contextlib import nullcontext

import attrs
import pytest

import keelstore
from keelstore import Config, ConfigError, Schema, Table, Unsupported, col, hookimpl
from keelstore.spi import SPI_VERSION, Evaluator, Kind, Type, plans
from keelstore_conformance.areas import functions
from keelstore_conformance.checks import all_checks
from keelstore_conformance.lab import Target
from keelstore_conformance.tables import SAMPLES, Sample, samples
from keelstore_memory.backend import MemoryBackend
from keelstore_sql import Compiler
from keelstore_sql.statements import aggregate
from keelstore_sqlite.dialect import SqliteDialect

INT = Type(Kind.INT)
ONE = plans.Const(INT.column, 1)


def opened(backend):
    class Plugin:
        @hookimpl
        def keelstore_backends(self):
            return {"versioned": backend}

    schema = Schema("versioned", version=1, tables=[SAMPLES])
    return keelstore.open("versioned://", plugins=[Plugin()], schemas=[schema])


def spec_in(store):
    return store.repo(Sample)._model.spec


@pytest.mark.parametrize("name", ["median", "month"])
def test_an_unknown_function_is_never_taken_for_another(name):
    call = plans.Call(name, (ONE,), INT)
    with opened(MemoryBackend) as store:
        table = spec_in(store)
    plan = plans.Aggregate(table, plans.TRUE, (), (call,))
    for attempt in (
        lambda: Evaluator().value(call),
        lambda: Evaluator().aggregate(plan, []),
        lambda: Compiler(SqliteDialect(), table).value(call),
        lambda: aggregate(SqliteDialect(), plan),
    ):
        with pytest.raises(Unsupported, match=f"`{name}`"):
            attempt()


@pytest.mark.parametrize("node", [plans.Predicate(), plans.Compare("like", ONE, ONE)])
def test_nor_is_an_unknown_predicate(node):
    with opened(MemoryBackend) as store:
        table = spec_in(store)
    for reader in (Evaluator(), Compiler(SqliteDialect(), table)):
        with pytest.raises(Unsupported, match="no meaning here"):
            reader.predicate(node)


def test_a_backend_for_a_later_spi_is_refused():
    later = type("Later", (MemoryBackend,), {"spi_version": SPI_VERSION + 1})
    with pytest.raises(ConfigError, match=f"needs version {SPI_VERSION + 1} of the SPI"):
        opened(later)


@pytest.mark.parametrize(("version", "sent"), [(1, set()), (2, {"abs"})])
def test_a_backend_is_sent_no_function_from_beyond_its_version(version, sent):
    seen = set()

    class Recording(MemoryBackend):
        spi_version = version

        def session(self):
            select = (session := super().session()).select

            def recorded(plan, params):
                seen.update(n.function for n in plans.walk(plan.where) if isinstance(n, plans.Call))
                return select(plan, params)

            session.select = recorded
            return session

    with opened(Recording) as store:
        store.repo(Sample).add_many(samples("number", -2, 1))
        assert store.repo(Sample).where(abs(col(Sample.number)) == 2).values(col(Sample.id)) == [0]
    assert seen == sent


def test_an_entity_that_caches_its_hash_is_read_whole():
    @attrs.frozen(cache_hash=True)
    class Hashed:
        id: int

    schema = Schema("hashed", version=1, tables=[Table(Hashed, "hashed", key="id")])
    with keelstore.open("memory://", schemas=[schema]) as store:
        store.repo(Hashed).add(Hashed(1))
        assert {store.repo(Hashed).get(1)} == {Hashed(1)}


@pytest.mark.parametrize(
    "check", [c for c in all_checks() if "or_is_unsupported" in c.name], ids=lambda c: c.name
)
def test_no_built_in_backend_lacks_a_function(url, check, monkeypatch):
    monkeypatch.setattr(functions, "suppress", lambda _: nullcontext())
    check.run(Target(Config(url=url)))
