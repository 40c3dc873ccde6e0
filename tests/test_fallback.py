"""The core works out the functions that a backend lacks, or says that it cannot."""

import pytest

import keelstore
from keelstore import Config, Index, Schema, Unsupported, col, count, incoming
from keelstore.runtime import fallback
from keelstore.runtime.fallback import SCAN_BATCH
from keelstore_conformance.checks import all_checks
from keelstore_conformance.lab import Lab, Target
from keelstore_conformance.tables import COUNTERS, SAMPLES, Counter, Sample, samples, varied
from keelstore_mysql.dialect import MariadbDialect
from keelstore_postgres.dialect import PostgresDialect
from keelstore_sql import SqlSession
from keelstore_sqlite.dialect import SqliteDialect

pytestmark = pytest.mark.backends("sqlite", "postgres", "mariadb")
AREAS = (
    *("updates", "ranges", "paging", "streams", "aggregates", "functions", "references"),
    *("related", "ordering", "groups"),
)
NUMBER = col(Sample.number)


@pytest.fixture(autouse=True)
def only_count_and_sum(monkeypatch):
    def supports(_, node):
        return getattr(node, "function", None) in ("count", "sum")

    for dialect in (SqliteDialect, PostgresDialect, MariadbDialect):
        monkeypatch.setattr(dialect, "supports", supports)


@pytest.fixture
def lab(url):
    with Lab(Target(Config(url=url))) as lab:
        yield lab


@pytest.fixture
def selected(monkeypatch):
    """How many rows each select of samples has returned."""
    sizes, run = [], SqlSession.run

    def counted(session, send, statement, *params):
        result = run(session, send, statement, *params)
        if statement.sql.startswith("SELECT") and "samples" in statement.sql:
            sizes.append(len(result))
        return result

    monkeypatch.setattr(SqlSession, "run", counted)
    return sizes


@pytest.mark.parametrize(
    "check", [c for c in all_checks() if c.area in AREAS], ids=lambda c: c.name
)
def test_the_answers_are_the_same(url, check):
    check.run(Target(Config(url=url)))


def test_the_backend_selects_by_what_it_has_and_a_batch_at_a_time(lab, selected):
    repo = lab.repo(SAMPLES, *samples("number", *range(-3_000, 3_000)))
    selected.clear()
    query = repo.where(NUMBER < -500, abs(NUMBER) > 2_997)
    assert query.values(NUMBER) == [-3_000, -2_999, -2_998]
    assert selected == [SCAN_BATCH, SCAN_BATCH, 500]
    assert query.explain().endswith("in keelstore, on each of those rows: abs")
    assert query.aggregate(n=count(), top=abs(NUMBER).max()) == (3, 3_000)


def test_reading_in_an_indexed_order_stops_at_the_limit(lab, selected):
    table = varied(SAMPLES, indexes=[Index("number")])
    repo = lab.repo(table, *samples("number", *range(-3_000, 3_000)))
    selected.clear()
    query = repo.where(abs(NUMBER) > 10).order_by(NUMBER.desc()).limit(2)
    assert query.values(NUMBER) == [2_999, 2_998]
    assert selected == [SCAN_BATCH]


def test_a_guard_and_a_claim_are_unsupported_and_change_nothing(lab):
    repo = lab.repo(COUNTERS, kept := Counter("a", 1))
    with pytest.raises(Unsupported, match=r"no `abs`.* for an upsert"):
        repo.upsert([Counter("a", 2)], where=abs(col(Counter.n)) < incoming(Counter.n))
    with pytest.raises(Unsupported, match=r"no `length`.* for a claim"):
        repo.where(col(Counter.id).length() == 1).limit(1).claim(n=5)
    assert repo.where().all() == [kept]


def test_a_check_is_unsupported_and_no_table_is_made(url):
    table = varied(SAMPLES, checks={"small": abs(NUMBER) < 9})
    with pytest.raises(Unsupported, match=r"no `abs`.* for the check `small`"):
        keelstore.open(url, schemas=[Schema("lacking", version=1, tables=[table])])
    with keelstore.open(url) as store:
        assert "samples" not in store.live_tables()


def test_a_field_can_be_asked_for_twice(lab):
    repo = lab.repo(SAMPLES, Sample(7, text="abc", number=1))
    query = repo.where(col(Sample.text).length() > 1)
    assert query.values(col(Sample.id), col(Sample.id), NUMBER) == [(7, 7, 1)]


def test_a_sort_keeps_nothing_that_only_the_filter_reads(lab, monkeypatch):
    repo, sorted_rows = lab.repo(SAMPLES, Sample(7, text="abc", number=1)), []
    monkeypatch.setattr(fallback, "sort_rows", lambda rows, _: sorted_rows.extend(rows))
    assert repo.where(col(Sample.text).length() > 1).order_by(NUMBER).values(col(Sample.id)) == [7]
    assert sorted_rows
    assert "abc" not in repr(sorted_rows)
