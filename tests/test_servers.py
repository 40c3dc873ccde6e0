"""What only a real server can show: logins, its defaults, and connections that go away."""

import contextvars
import logging
import socket
import time
from urllib.parse import quote

import pytest
from click.testing import CliRunner

import keelstore
from keelstore import ConfigError, Index, Schema, Table, Unavailable, col
from keelstore.cli import main
from keelstore_conformance.tables import COUNTERS, RUNS, Counter, Run, Sample
from servers import PASSWORD
from test_config import CANARY, whole_story

pytestmark = pytest.mark.backends("postgres", "mariadb", "mysql")
SCHEMA = Schema("servers", version=1, tables=[COUNTERS, RUNS])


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
