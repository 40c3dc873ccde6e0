"""What only a real server can show: logins, its defaults, and connections that go away."""

import contextvars
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import quote

import pytest
from click.testing import CliRunner

import clusters
import keelstore
import raw
import servers
from keelstore import (
    ConfigError,
    Index,
    InvalidValue,
    LockTimeout,
    Schema,
    SchemaError,
    Table,
    TransactionConflict,
    Unavailable,
    UniqueViolation,
    col,
)
from keelstore.cli import main
from keelstore_conformance.tables import COUNTERS, ITEMS, RUNS, Counter, Item, Run, Sample
from servers import PASSWORD
from test_config import CANARY, whole_story

pytestmark = pytest.mark.backends("postgres", "mariadb", "mysql")
SCHEMA = Schema("servers", version=1, tables=[COUNTERS, RUNS, ITEMS])


@pytest.fixture
def server(backend, own_server):
    return own_server(backend)


@pytest.fixture
def store(server):
    with keelstore.open(server.url, schemas=[SCHEMA]) as store:
        yield store
        store.drop_schemas()


@pytest.mark.parametrize("route", ["url", "variable", "toml", "file"])
def test_an_awkward_password_works_by_every_route(server, route, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.chdir(tmp_path)
    encoded = quote(PASSWORD, safe="")
    monkeypatch.setenv(
        "KEELSTORE_URL", server.url if route == "url" else server.url.replace(f":{encoded}", "")
    )
    (tmp_path / "secret").write_text(f"{PASSWORD}\n")
    settings = {"toml": f"password = '{PASSWORD}'", "file": "password_file = 'secret'"}
    (tmp_path / "keelstore.toml").write_text(settings.get(route, ""))
    if route == "variable":
        monkeypatch.setenv("KEELSTORE_PASSWORD", PASSWORD)
    with keelstore.open(schemas=[SCHEMA]) as store:
        assert store.repo(Counter).add_missing([Counter("a")]) == 1
        store.drop_schemas()
        shown = f"{store!r} {store.config!r} {caplog.text}"
    assert PASSWORD not in shown
    assert encoded not in shown


def test_a_failed_login_says_so_without_the_password(server, caplog):
    caplog.set_level(logging.DEBUG)
    url = server.url.replace(quote(PASSWORD, safe=""), CANARY)
    with pytest.raises(Unavailable, match=r"authentication failed|Access denied") as caught:
        keelstore.open(url)
    result = CliRunner().invoke(main, ["demo", "--url", url])
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert CANARY not in whole_story(caught.value) + result.output + caplog.text


@pytest.mark.backends("postgres", "mariadb")
def test_verified_tls_refuses_a_server_without_it(server):
    with pytest.raises(Unavailable, match="SSL"):
        keelstore.open(f"{server.url}?sslmode=verify-full")


@pytest.mark.backends("postgres")
def test_a_url_may_hold_any_of_libpqs_options(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logins").write_text("*:*:*:keel:" + PASSWORD.replace(":", "\\:"))
    (tmp_path / "logins").chmod(0o600)
    url = (
        f"postgresql://?host=127.0.0.1&port={server.port}&user=keel&dbname=keel&passfile=logins"
        "&connect_timeout=7&sslnegotiation=postgres&gssencmode=disable&client_encoding=latin1"
        "&keepalives=1&keepalives_idle=77&require_auth=scram-sha-256&application_name=me@here"
    )
    with keelstore.open(url, schemas=[SCHEMA]) as store:
        with store.transaction():
            assert store.repo(Run).add(Run("😀")).name == "😀"
            used = store.connection.info.get_parameters()
            assert (used["connect_timeout"], used["application_name"]) == ("7", "me@here")
            assert seconds_before_a_keepalive(store) == 77
        store.drop_schemas()
    with keelstore.open(server.url) as store, store.transaction():
        assert seconds_before_a_keepalive(store) == 10
    folder = quote(str(server.folder), safe="").replace("%2F", "%2f")
    keelstore.open(f"postgresql://keel@{folder}:{server.port}/keel").close()


def seconds_before_a_keepalive(store):
    with socket.socket(fileno=socket.dup(store.connection.fileno())) as link:
        return link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)


@pytest.mark.backends("postgres")
def test_a_service_is_overridden_only_by_what_was_given(server, tmp_path, monkeypatch):
    (tmp_path / "services").write_text(
        f"[mine]\nhost=127.0.0.1,127.0.0.1\nport={server.port}\nuser=keel\ndbname=keel\n"
        "connect_timeout=7\ntarget_session_attrs=primary\n"
    )
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    for settings, seconds in (({}, "7"), ({"connect_timeout": 4}, "4")):
        store = keelstore.open("postgresql://?service=mine", password=PASSWORD, **settings)
        with store, store.transaction():
            used = store.connection.info.get_parameters()
            assert (used["connect_timeout"], used["target_session_attrs"]) == (seconds, "primary")


@pytest.mark.backends("postgres")
def test_a_lent_connection_must_be_to_the_database_that_an_option_names(server):
    import psycopg

    elsewhere = server.url.removesuffix("keel") + "postgres"
    store = keelstore.open(f"{elsewhere}?dbname=keel")
    refused = pytest.raises(ConfigError, match="another database")
    with store, psycopg.connect(elsewhere) as connection, refused, store.using(connection):
        pass


@pytest.mark.backends("postgres")
def test_a_postgres_that_is_too_old_is_refused(server, monkeypatch):
    major = int(raw.execute(server.url, "SELECT current_setting('server_version_num')")[0][0][:2])
    monkeypatch.setattr("keelstore_postgres.connect.OLDEST", major)
    keelstore.open(server.url).close()
    monkeypatch.setattr("keelstore_postgres.connect.OLDEST", major + 1)
    with pytest.raises(ConfigError, match=f"PostgreSQL {major}.*Upgrade it to {major + 1}"):
        keelstore.open(server.url)


@pytest.fixture
def spare(backend, server):
    """A second server, to restart with other settings."""
    with servers.running(backend) as spare:
        yield spare


@pytest.mark.backends("mariadb")
def test_a_mysql_or_mariadb_that_is_too_old_is_refused(spare):
    for version, oldest in (
        ("8.0.18", "8.0.19"),
        ("5.7.44-log", "8.0.19"),
        ("10.5.29-MariaDB", "10.6"),
    ):
        spare.settings = [f"version={version}"]
        spare.restart()
        with pytest.raises(ConfigError, match=f"{version}. Upgrade it to {oldest} or"):
            keelstore.open(spare.url)
    spare.settings = ["version=10.6.0-MariaDB"]
    spare.restart()
    keelstore.open(spare.url).close()


@pytest.mark.backends("mariadb", "mysql")
def test_a_host_that_takes_no_writes_is_passed_over(server, spare):
    for setting in ("innodb-read-only=1", "transaction-read-only=1", "innodb-force-recovery=4"):
        spare.settings = [setting]
        spare.restart()
        with keelstore.open(clusters.several_hosts([spare, server]), schemas=[SCHEMA]) as store:
            store.repo(Run).add(Run(setting))
            assert raw.execute(server.url, "SELECT name FROM runs") == [(setting,)]
            store.drop_schemas()


def test_a_connection_that_was_born_read_only_leaves_the_pool(backend, server, store):
    switch = {
        "postgres": "ALTER ROLE keel SET default_transaction_read_only = {}",
        "mariadb": "SET GLOBAL tx_read_only = {}",
        "mysql": "SET GLOBAL transaction_read_only = {}",
    }[backend]
    server.admin(switch.format("ON"))
    try:
        other = keelstore.open(server.url, schemas=[SCHEMA])
        with pytest.raises(Unavailable):
            other.repo(Run).add(Run("a"))
        assert other.repo(Run).where().count() == 0
    finally:
        server.admin(switch.format("OFF"))
    with other:
        assert other.repo(Run).add(Run("a")).name == "a"


def test_a_statement_that_the_server_cuts_short_is_unavailable(backend, server, store):
    limit = {
        "postgres": "SET statement_timeout = 200",
        "mariadb": "SET max_statement_time = 0.2",
        "mysql": "SET max_execution_time = 200",
    }[backend]
    counters = store.repo(Counter)
    counters.add(Counter("a"))

    def wait_for_the_row():
        other = keelstore.open(server.url, schemas=[SCHEMA])
        with other, other.transaction(), other.connection.cursor() as cursor:
            cursor.execute(limit)
            other.repo(Counter).get("a")

    with store.transaction():
        counters.get("a")
        with pytest.raises(Unavailable):
            wait_for_the_row()


def test_a_column_that_a_host_requires_is_an_invalid_value(server, store):
    raw.execute(server.url, "ALTER TABLE counters ADD extra INTEGER NOT NULL")
    with pytest.raises(InvalidValue):
        store.repo(Counter).add(Counter("a"))


@pytest.mark.backends("postgres")
def test_an_index_that_has_gone_is_a_schema_error(server, store):
    raw.execute(server.url, "DROP INDEX runs_name_key")
    with pytest.raises(SchemaError):
        store.repo(Run).upsert([Run("a")], on="name")


@pytest.mark.backends("mariadb", "mysql")
def test_a_table_that_was_rebuilt_under_a_transaction_is_a_conflict(server, store):
    store.repo(Run).add(Run("a"))
    with pytest.raises(TransactionConflict), store.snapshot():
        store.repo(Counter).get("a")
        raw.execute(server.url, "ALTER TABLE runs FORCE")
        store.repo(Run).where().all()


def test_a_compaction_leaves_an_open_snapshot_whole_and_lets_others_write(server, store):
    runs = store.repo(Run)
    first = runs.add(Run("a"))
    other = keelstore.open(server.url, schemas=[SCHEMA], lock_timeout=10)
    with other, ThreadPoolExecutor(1) as pool:
        with store.snapshot():
            compaction = pool.submit(other.compact)
            wait([compaction], 2)
            other.repo(Run).add(Run("b"))
            assert runs.where().all() == [first]
        compaction.result()


@pytest.mark.backends("mariadb", "mysql")
def test_a_compaction_that_is_kept_waiting_says_so(server, store):
    with keelstore.open(server.url, schemas=[SCHEMA], lock_timeout=1) as other, store.snapshot():
        store.repo(Run).where().all()
        with pytest.raises(LockTimeout):
            other.compact()


def test_an_altered_check_is_drift_where_every_table_needs_a_key(backend, server, store):
    switch = {"mariadb": "innodb_force_primary_key", "mysql": "sql_require_primary_key"}
    settings = [f"SET GLOBAL {switch[backend]} = {{}}"] if backend in switch else []
    server.admin(*(setting.format("ON") for setting in settings))
    try:
        with keelstore.open(server.url, schemas=[SCHEMA]) as other:
            assert other.status()[0].drift == []
            alter_a_check(server.url, '("items" >= -5)')
            assert "check runs_items_ge is" in other.status()[0].drift[0]
    finally:
        server.admin(*(setting.format("OFF") for setting in settings))


def alter_a_check(url, definition):
    raw.execute(
        url,
        "ALTER TABLE runs DROP CONSTRAINT runs_items_ge",
        f"ALTER TABLE runs ADD CONSTRAINT runs_items_ge CHECK {definition}",
    )


@pytest.mark.backends("postgres", "mysql")
def test_a_check_that_may_not_hold_is_drift(backend, server, store):
    weakly = {"postgres": "(items >= 0::bigint) NOT VALID", "mysql": "(items >= 0) NOT ENFORCED"}
    alter_a_check(server.url, weakly[backend])
    assert "check runs_items_ge" in store.status()[0].drift[0]


@pytest.mark.backends("postgres")
def test_new_rows_in_other_orders_do_not_deadlock_and_get_keys_in_their_order(store):
    runs, items = store.repo(Run), store.repo(Item)

    def race(number):
        for turn in range(10):
            names = [f"{turn}.{n}" for n in range(300)][:: 1 if number % 2 else -1]
            with store.transaction():
                runs.add_missing([Run(name) for name in names], on="name")
            with store.transaction():
                items.upsert([Item(int(name.replace(".", "777")), name) for name in names])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(4)))
    runs.add_missing([Run("c"), Run("a"), Run("b")], on="name")
    assert [run.name for run in runs.where().all()[3_000:]] == ["c", "a", "b"]


def test_an_upsert_that_is_out_of_key_order_hands_a_value_over_only_in_its_own(store):
    items = store.repo(Item)
    items.add_many([Item(1, "a"), Item(2, "b")])
    with pytest.raises(UniqueViolation):
        items.upsert([Item(2, "a"), Item(1, "c")])
    items.upsert([Item(2, "c"), Item(1, "b")])
    assert items.where().all() == [Item(1, "b"), Item(2, "c")]


@pytest.mark.backends("postgres")
def test_a_given_key_never_turns_the_sequence_back(server, store):
    raw.execute(server.url, "ALTER TABLE runs ALTER id RESTART WITH 900000")
    for given in (5, 50_000, 2_000_000, 2_000_002):
        store.repo(Run).add(Run(f"given {given}", id=given))
        assert store.repo(Run).add(Run(f"after {given}")).id > max(given, 899_999)
    with store.transaction():
        store.repo(Run).add(Run("far", id=10**12))
        assert contextvars.Context().run(store.repo(Run).add, Run("further", id=10**13))


def test_a_write_after_a_restart_is_stored_exactly_once(server, store):
    runs = store.repo(Run)
    for name, write in (("one", runs.add), ("many", lambda run: runs.add_many(iter([run])))):
        runs.where().count()
        server.restart()
        write(Run(name))
    assert [run.name for run in runs.where().all()] == ["one", "many"]


@pytest.mark.backends("mariadb", "mysql")
def test_a_connection_that_idled_out_is_replaced(server):
    server.admin("SET GLOBAL wait_timeout = 1")
    try:
        store = keelstore.open(server.url, schemas=[SCHEMA])
    finally:
        server.admin("SET GLOBAL wait_timeout = DEFAULT")
    with store:
        time.sleep(2)
        store.repo(Run).add(Run("a"))
        assert store.repo(Run).where().count() == 1
        store.drop_schemas()


@pytest.mark.backends("mariadb", "mysql")
def test_a_small_packet_limit_is_refused(server):
    server.admin("SET GLOBAL max_allowed_packet = 4194304")
    try:
        with pytest.raises(ConfigError, match="max_allowed_packet"):
            keelstore.open(server.url)
    finally:
        server.admin("SET GLOBAL max_allowed_packet = DEFAULT")


@pytest.mark.backends("postgres")
def test_a_database_that_is_not_utf8_is_refused(server):
    server.admin("CREATE DATABASE keel_latin TEMPLATE template0 ENCODING LATIN1")
    with pytest.raises(ConfigError, match="LATIN1"):
        keelstore.open(f"{server.url}_latin")


def test_an_exhausted_pool_says_what_to_raise_and_recovers(server):
    with keelstore.open(server.url, pool_size=1, pool_timeout=0.1) as store:
        with store.transaction(), pytest.raises(Unavailable, match="pool_size"):
            contextvars.Context().run(store.transaction().__enter__)
        assert store.run(lambda _: "works") == "works"


@pytest.mark.backends("postgres", "mariadb")
def test_a_server_that_never_answers_is_given_up_on(backend):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable):
        keelstore.open(
            f"{backend}://me@127.0.0.1:{silent.getsockname()[1]}/db", connect_timeout=0.5
        )


@pytest.mark.backends("postgres")
def test_a_page_of_a_range_walks_its_index_before_the_table_has_statistics(store):
    counters = store.repo(Counter)
    with store.transaction():
        counters.add_many(Counter(f"{n * 7_919 % 20_000:036}") for n in range(20_000))
        assert (
            "Sort" not in counters.where(col(Counter.id).between("0", "1")).limit(1_000).explain()
        )


def test_a_stream_in_a_block_locks_no_row_outside_its_filter(server):
    table = Table(Sample, "samples", key="id", indexes=[Index("number")])
    schema = Schema("locks", version=1, tables=[table])
    with keelstore.open(server.url, schemas=[schema], lock_timeout=2) as store:
        samples = store.repo(Sample)
        samples.add_many(Sample(n, number=n) for n in range(20_000))
        with store.transaction():
            assert len(list(samples.where(col(Sample.number) >= 18_500).stream())) == 1_500
            assert contextvars.Context().run(samples.update, 5, other=1)
        store.drop_schemas()
