"""Living inside a host program: its connections, tables, logging and tests."""

import logging
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import attrs
import pytest
import sqlalchemy
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sqlalchemy.orm import Session

import keelstore
import raw
from keelstore import (
    Config,
    ConfigError,
    ConvertField,
    Index,
    Ref,
    Schema,
    SchemaError,
    SchemaVersionMismatch,
    Table,
    TransactionConflict,
    UniqueViolation,
    UsageError,
    col,
)
from keelstore_conformance.tables import COUNTERS, ORDERED, SAMPLES, Counter, Sample
from keelstore_otel import Tracing

SQL = ("sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql")
SCHEMA = Schema("guest", version=1, tables=[COUNTERS, SAMPLES])
MYSQL_SETUP = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', max_sort_length = 65536, "
    "sort_buffer_size = 2097152"
)
on_sql = pytest.mark.backends(*SQL)


@pytest.fixture
def store(url):
    with keelstore.open(url, schemas=[SCHEMA]) as store:
        raw.execute(url, f"CREATE TABLE orders (n INTEGER) {raw.innodb(url)}")
        yield store
        raw.execute(url, "DROP TABLE orders")
        store.drop_schemas()


def connect(url, set_up=True):
    """The host's connection, in its driver's default transaction mode."""
    url = Config(url=url).url
    login = {"host": url.host, "port": url.port, "user": url.user, "password": url.password}
    if url.scheme.startswith("sqlite"):
        import apsw

        connection = (sqlite3.connect if "+" in url.scheme else apsw.Connection)(url.path)
        connection.execute(f"PRAGMA foreign_keys = {int(set_up)}")
        return connection
    if url.scheme == "postgresql":
        import psycopg

        return psycopg.connect(
            dbname=url.path, options=f"-c standard_conforming_strings={set_up}", **login
        )
    import pymysql

    return pymysql.connect(
        database=url.path, client_flag=2, init_command=MYSQL_SETUP if set_up else None, **login
    )


def stored(url, store):
    return len(raw.execute(url, "SELECT n FROM orders")), store.repo(Counter).where().count()


@on_sql
@pytest.mark.parametrize(("end", "kept"), [("COMMIT", 1), ("ROLLBACK", 0)])
def test_writes_on_a_lent_connection_end_with_the_hosts(backend, url, store, end, kept):
    with closing(connect(url)) as connection:
        if backend == "sqlite":
            connection.execute("BEGIN")
        with store.using(connection):
            store.repo(Counter).add(Counter("a"))
        connection.cursor().execute("INSERT INTO orders VALUES (1)")
        # A failure undoes its own block, and leaves the host's transaction usable.
        with pytest.raises(UniqueViolation), store.using(connection) as tx:
            tx.repo(Counter).add_many([Counter("b"), Counter("a")])
        connection.cursor().execute(end)
    assert stored(url, store) == (kept, kept)


@on_sql
def test_a_lent_connection_gives_the_same_values(url, store):
    written = [
        Sample(n, data=[n], **{name: v[n % len(v)] for name, v in ORDERED.items()})
        for n in range(120)
    ]
    with closing(connect(url)) as connection, store.using(connection):
        repo = store.repo(Sample)
        repo.add_missing(written)
        assert repr(repo.where().all()) == repr(written)
        assert repo.where(col(Sample.real).in_(ORDERED["real"])).count() == 120
        assert repr(repo.where().aggregate(last=col(Sample.time).max()).last) == repr(
            ORDERED["time"][-1]
        )


@on_sql
def test_a_lent_connection_that_lacks_a_setting_is_refused_with_the_fix(url, store):
    with (
        closing(connect(url, set_up=False)) as connection,
        pytest.raises(ConfigError, match=r"SET |PRAGMA foreign_keys"),
    ):
        store.using(connection)
    with pytest.raises(ConfigError, match="This store takes"):
        store.using(object())


@pytest.mark.backends(*SQL[1:])
def test_under_a_sqlalchemy_session(backend, url, store):
    driver = {"sqlite-stdlib": "sqlite", "postgres": "postgresql+psycopg"}.get(
        backend, "mysql+pymysql"
    )
    engine = sqlalchemy.create_engine(f"{driver}://", creator=lambda: connect(url))
    for end, kept in ((Session.rollback, 0), (Session.commit, 1)):
        with Session(engine) as session:
            with store.using(session.connection().connection.driver_connection):
                store.repo(Counter).add(Counter("a"))
            session.execute(sqlalchemy.text("INSERT INTO orders VALUES (1)"))
            end(session)
        assert stored(url, store) == (kept, kept)
    engine.dispose()


@pytest.mark.backends("sqlite-stdlib", "postgres")
def test_under_djangos_atomic(backend, url, store):
    import django
    from django.conf import settings
    from django.db import connections, transaction

    if not settings.configured:
        settings.configure(USE_TZ=True)
        django.setup()
    parts = store.config.url
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": parts.path}
    if backend == "postgres":
        database |= {
            "ENGINE": "django.db.backends.postgresql",
            "USER": parts.user,
            "PASSWORD": parts.password,
        }
        database |= {
            "HOST": parts.host,
            "PORT": parts.port,
            "OPTIONS": {"options": "-c standard_conforming_strings=on"},
        }
    connections.settings[backend] = connections.configure_settings({"default": database})["default"]
    with closing(connections[backend]) as connection:
        for kept in (0, 1):
            with suppress(ZeroDivisionError), transaction.atomic(backend):
                connection.cursor().execute("INSERT INTO orders VALUES (1)")
                with store.using(connection.connection):
                    store.repo(Counter).add(Counter("a", 1))
                assert 1 / kept
            assert stored(url, store) == (kept, kept)


@on_sql
def test_a_block_lends_its_own_connection(url, store):
    for kept in (0, 1):
        with suppress(ZeroDivisionError), store.transaction() as tx:
            tx.connection.cursor().execute(
                f"INSERT INTO orders VALUES ({'?' if 'sqlite' in url else '%s'})", (1,)
            )
            tx.repo(Counter).add(Counter("a", 1 // kept))
        assert stored(url, store) == (kept, kept)
    with pytest.raises(UsageError):
        _ = store.connection


@on_sql
def test_a_raw_statement_that_loses_the_transaction_is_not_taken_for_a_commit(backend, url, store):
    with pytest.raises(keelstore.TransactionAborted), store.transaction() as tx:
        tx.repo(Counter).add(Counter("a"))
        with suppress(Exception):
            tx.connection.cursor().execute("SELECT 1 / 0" if backend == "postgres" else "ROLLBACK")
    assert stored(url, store) == (0, 0)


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


@on_sql
def test_a_lent_connection_is_fenced_even_if_its_snapshot_predates_the_upgrade(backend, url):
    def counters(version, **steps):
        return Schema("fenced", version=version, tables=[COUNTERS], **steps)

    second = counters(2, upgrades={2: [ConvertField("counters", "n", lambda n: n * 1000)]})
    with keelstore.open(url, schemas=[counters(1)]) as old, closing(connect(url)) as connection:
        old.repo(Counter).add(Counter("a", 1))
        if backend == "postgres":
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        elif backend.startswith("m"):
            connection.cursor().execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        new = old.with_schemas(second, migrate=True)
        # An old snapshot cannot tell what has happened, only that something has.
        first = SchemaVersionMismatch if backend.startswith("sqlite") else TransactionConflict
        for error in (first, SchemaVersionMismatch):
            with pytest.raises(error), old.using(connection):
                old.repo(Counter).add(Counter("b", 5))
            if backend != "sqlite":
                connection.rollback()
        assert new.repo(Counter).where().all() == [Counter("a", 1000)]
        new.drop_schemas()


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
