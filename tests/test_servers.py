"""What only a real server can show: its defaults, its locks, and connections that go away."""

import contextvars
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import keelstore
import raw
from keelstore import (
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
from keelstore_conformance.tables import COUNTERS, ITEMS, RUNS, Counter, Item, Run, Sample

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


def test_an_exhausted_pool_says_what_to_raise_and_recovers(server):
    with keelstore.open(server.url, pool_size=1, pool_timeout=0.1) as store:
        with store.transaction(), pytest.raises(Unavailable, match="pool_size"):
            contextvars.Context().run(store.transaction().__enter__)
        assert store.run(lambda _: "works") == "works"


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
