"""Living inside a host program: its tables, logging and tests."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import attrs
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import keelstore
import raw
from keelstore import (
    Index,
    Ref,
    Schema,
    SchemaError,
    Table,
    UniqueViolation,
    UsageError,
    col,
)
from keelstore_conformance.tables import COUNTERS, SAMPLES, Counter
from keelstore_otel import Tracing

SQL = ("sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql")
SCHEMA = Schema("guest", version=1, tables=[COUNTERS, SAMPLES])
on_sql = pytest.mark.backends(*SQL)


@pytest.fixture
def store(url):
    with keelstore.open(url, schemas=[SCHEMA]) as store:
        yield store
        store.drop_schemas()


@attrs.frozen
class User:
    id: int


@attrs.frozen
class Note:
    id: int
    user_id: int


NOTES = Schema(
    "notes",
    version=1,
    tables=[
        Table(User, "users", key="id", managed=False),
        Table(Note, "notes", key="id", refs=[Ref("user_id", User, on_delete="cascade")]),
    ],
)


@on_sql
def test_a_reference_to_a_hosts_table_cascades(backend, url):
    url_of_ours = f"{url}?schema=ours" if backend == "postgres" else url
    with pytest.raises(SchemaError, match="no `users`"):
        keelstore.open(url_of_ours, schemas=[NOTES], prefix="keel_")
    raw.execute(
        url,
        f"CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT) {raw.innodb(url)}",
        "INSERT INTO users VALUES (1, 'a'), (2, 'b')",
    )
    with keelstore.open(url_of_ours, schemas=[NOTES], prefix="keel_") as store:
        store.repo(Note).add_many([Note(1, 1), Note(2, 2)])
        with pytest.raises(keelstore.ForeignKeyViolation):
            store.repo(Note).add(Note(3, 3))
        raw.execute(
            url,
            *["PRAGMA foreign_keys = ON"] * backend.startswith("sqlite"),
            "DELETE FROM users WHERE id = 1",
        )
        assert (store.repo(Note).where().all(), store.status()[0].drift) == ([Note(2, 2)], [])
        # A schema that is made later knows nothing of the host's table.
        store.with_schemas(Schema("later", version=1, tables=[COUNTERS])).drop_schemas()
        store.drop_schemas()
    assert raw.execute(url, "SELECT * FROM users") == [(2, "b")]
    raw.execute(url, "DROP TABLE users")


@on_sql
def test_a_reference_to_a_hosts_table_can_come_and_go_without_drift(url):
    raw.execute(
        url,
        f"CREATE TABLE users (id INTEGER PRIMARY KEY) {raw.innodb(url)}",
        "INSERT INTO users VALUES (1)",
    )
    plain = [Table(Note, "notes", key="id")]
    with keelstore.open(url) as bare:
        for version, tables in enumerate([plain, NOTES.tables, plain], 1):
            store = bare.with_schemas(Schema("notes", version=version, tables=tables), migrate=True)
            store.repo(Note).add(Note(version, 1))
            assert store.status()[0].drift == []
        store.drop_schemas()
    raw.execute(url, "DROP TABLE users")


@pytest.mark.backends("postgres")
def test_a_postgres_schema_keeps_tables_of_one_name_apart(url, store):
    store.repo(Counter).add(Counter("public"))
    with keelstore.open(f"{url}?schema=apart", schemas=[SCHEMA]) as apart:
        apart.repo(Counter).add(Counter("apart"))
        assert raw.execute(url, "SELECT id FROM apart.counters") == [("apart",)]
        apart.drop_schemas()
        with pytest.raises(SchemaError):
            apart.repo(Counter).where().delete()
    assert store.repo(Counter).where().all() == [Counter("public")]


@on_sql
def test_read_only_mode_needs_only_the_right_to_read(backend, url, own_server, tmp_path):
    url = url if backend.startswith("sqlite") else own_server(backend).url
    with keelstore.open(url, schemas=[SCHEMA]) as store:
        store.repo(Counter).add(Counter("a"))
        if backend.startswith("sqlite"):
            (tmp_path / "test.db").chmod(0o444)
        elif backend == "postgres":
            own_server(backend).admin(
                f"CREATE USER reader PASSWORD '{store.config.url.password}' "
                "IN ROLE pg_read_all_data"
            )
        else:
            own_server(backend).admin(
                f"CREATE USER reader IDENTIFIED BY '{store.config.url.password}'",
                "GRANT SELECT ON keel.* TO reader",
            )
        with keelstore.open(
            url.replace("//keel:", "//reader:"), schemas=[SCHEMA], read_only=True
        ) as reader:
            with reader.snapshot():
                assert list(reader.repo(Counter).where().stream()) == [Counter("a")]
            assert reader.status()[0].ok
            for write in (
                lambda: reader.repo(Counter).delete("a"),
                reader.transaction().__enter__,
                reader.drop_schemas,
            ):
                with pytest.raises(UsageError, match="read_only"):
                    write()
        store.drop_schemas()


def test_a_store_leaves_logging_signals_threads_and_files_as_it_found_them(backend, url, caplog):
    def settings():
        root = logging.getLogger()
        return root.level, list(root.handlers), signal.getsignal(signal.SIGINT)

    def resources():
        return {
            *threading.enumerate(),
            *(os.path.realpath(path) for path in Path("/dev/fd").iterdir() if path.exists()),
        }

    caplog.set_level(logging.DEBUG)
    before, held = settings(), resources()
    with keelstore.open(url, schemas=[SCHEMA], migrate=True) as store:
        store.repo(Counter).add(Counter("a secret value"))
        store.drop_schemas()
    assert (settings(), resources() - held) == (before, set())
    logging.getLogger("hostapp").debug("still heard")
    assert "still heard" in caplog.text
    assert "a secret value" not in caplog.text
    assert ("INSERT INTO" in caplog.text) == (backend != "memory")


def test_two_stores_share_no_block_and_no_plugin():
    with (
        keelstore.open("memory://", schemas=[SCHEMA]) as one,
        keelstore.open("memory://", schemas=[SCHEMA]) as other,
    ):
        with suppress(KeyError), one.transaction():
            one.repo(Counter).add(Counter("one"))
            other.repo(Counter).add(Counter("other"))
            raise KeyError
        assert (one.repo(Counter).where().all(), other.repo(Counter).where().all()) == (
            [],
            [Counter("other")],
        )


@on_sql
def test_explain_shows_the_engines_plan(url):
    schema = Schema(
        "explained",
        version=1,
        tables=[Table(Counter, "counters", key="id", indexes=[Index("n", name="by_n")])],
    )
    with keelstore.open(url, schemas=[schema]) as store:
        store.repo(Counter).add_many(Counter(str(n), n) for n in range(500))
        plan = store.repo(Counter).where(col(Counter.n) == 1).explain()
        store.drop_schemas()
    assert "by_n" in plan


def test_spans_follow_the_conventions_and_hold_no_values():
    (provider := TracerProvider()).add_span_processor(
        SimpleSpanProcessor(exporter := InMemorySpanExporter())
    )
    with keelstore.open(
        "sqlite:///:memory:", schemas=[SCHEMA], plugins=[Tracing(provider)]
    ) as store:
        store.repo(Counter).add(Counter("secret"))
        with pytest.raises(UniqueViolation):
            store.repo(Counter).add(Counter("secret"))
    good, bad = exporter.get_finished_spans()
    assert (good.name, good.kind.name, bad.status.status_code.name) == (
        "add counters",
        "CLIENT",
        "ERROR",
    )
    assert dict(bad.attributes) == {
        "db.system.name": "sqlite",
        "db.namespace": ":memory:",
        "db.collection.name": "counters",
        "db.operation.name": "add",
        "error.type": "UniqueViolation",
    }
    assert "secret" not in good.to_json() + bad.to_json()


HOST_TESTS = """
import sys, pytest

def test_it_costs_nothing_until_it_is_used(request):
    assert "keelstore" not in sys.modules or request.config.option.keelstore_url

@pytest.fixture
def keelstore_schemas():
    return ["keelstore_conformance.history:LAST"]

@pytest.mark.parametrize("time", [1, 2])
def test_each_store_is_fresh(keelstore_store, time):
    from keelstore_conformance.history import Tag
    assert keelstore_store.repo(Tag).add_missing([Tag(1)]) == 1
"""


@pytest.mark.parametrize(("urls", "passed"), [([], 3), (["memory://", "sqlite:///host.db"], 5)])
def test_the_pytest_fixture_gives_a_fresh_store_on_each_url(tmp_path, urls, passed):
    (tmp_path / "test_host.py").write_text(HOST_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", *(f"--keelstore-url={url}" for url in urls)]
    assert (
        f"\n{passed} passed"
        in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )
    assert [raw.table_names(f"sqlite:///{path}") for path in tmp_path.glob("*.db")] == [
        ["sqlite_sequence"]
    ] * bool(urls)


def test_a_call_in_the_middle_of_a_live_read_is_refused_and_cuts_nothing_short(url):
    with keelstore.open(url, schemas=[Schema("live", version=1, tables=[COUNTERS])]) as store:
        store.repo(Counter).add_many(Counter(str(n)) for n in range(5_000))
        with store.transaction():
            rows = len(next(batches := store.read_live("counters", ["n"])))
            with pytest.raises(UsageError, match="read_live"):
                store.repo(Counter).get("1")
            assert rows + sum(map(len, batches)) == 5_000
            store.repo(Counter).delete("1")
        assert store.repo(Counter).where().count() == 4_999
        store.drop_schemas()


@on_sql
def test_an_upsert_never_overwrites_a_row_that_it_meets_in_a_hosts_unique_index(url):
    with keelstore.open(url, schemas=[Schema("met", version=1, tables=[COUNTERS])]) as store:
        counters = store.repo(Counter)
        counters.add(Counter("a", 1))
        raw.execute(url, "CREATE UNIQUE INDEX mine ON counters (n)")
        try:
            for guard in (None, col(Counter.n) > 0):
                with pytest.raises(UniqueViolation):
                    counters.upsert([Counter("b", 1)], increment="n", where=guard)
            assert counters.where().all() == [Counter("a", 1)]
        finally:
            store.drop_schemas()
