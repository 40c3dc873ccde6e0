"""Names that the conformance suite cannot try on a database in use, or that are refused."""

import attrs
import pytest

import keelstore
import raw
from keelstore import Config, Index, Schema, SchemaError, Table, col
from keelstore_conformance import checks
from keelstore_conformance.lab import Target
from keelstore_conformance.report import Report, remarks
from keelstore_conformance.tables import COUNTERS, Counter, Item


@pytest.mark.backends("sqlite", "sqlite-stdlib")
@pytest.mark.parametrize(
    "name",
    [
        *("json_each", "pragma_table_info", "pragma_table_xinfo", "pragma_index_list"),
        *("pragma_index_xinfo", "pragma_foreign_key_list", "pragma_journal_mode"),
    ],
)
def test_a_table_may_hide_one_of_sqlites_functions(url, name):
    table = Table(Counter, name, key="id", indexes=[Index("n")])
    with keelstore.open(url, schemas=[Schema("s", version=1, tables=[table])]) as store:
        store.repo(Counter).add(Counter("a"))
        assert store.repo(Counter).where(col(Counter.id).in_(["a"])).count() == 1
        assert [status.drift for status in store.status()] == [[]]
    with keelstore.open(url, schemas=store.schemas) as store:
        store.drop_schemas()


def test_a_clash_of_two_given_names_names_both():
    items = Table(Item, "items", key="id", indexes=[Index("code", name="counters")])
    with pytest.raises(SchemaError, match=r"table of `Counter`.*index \(code\) of `Item`"):
        Schema("s", version=1, tables=[COUNTERS, items])


@pytest.mark.parametrize(
    ("prefix", "name"), [("", "keelstore_migrations"), ("keelstore_", "migrations")]
)
def test_the_name_of_keelstores_own_table_is_refused_where_it_is_declared(prefix, name):
    with pytest.raises(SchemaError, match="keelstore's own"):
        Schema("s", version=1, tables=[Table(Counter, name, key="id")], prefix=prefix)


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
def test_checks_with_no_prefix_leave_others_tables_and_records_alone(url):
    @attrs.frozen
    class Batch:
        id: int

    schema = Schema("lab", version=3, tables=[Table(Batch, "batch", key="id")])
    suite = [check for check in checks.all_checks() if "a_table_may_have_a_name" in check.name]
    raw.execute(url, "CREATE TABLE excluded (x INT PRIMARY KEY)", "INSERT INTO excluded VALUES (7)")
    with keelstore.open(url, schemas=[schema]) as store:
        try:
            store.repo(Batch).add(Batch(1))
            before = raw.table_names(url), store.status()
            report = Report.begin(target := Target(Config(url=url)), suite)
            report.run(*suite, target)
            assert (report.failures, report.names_taken) == ([], ["batch", "excluded"])
            assert "not tried, since the database has them: batch, excluded" in remarks(report)[1]
            assert (raw.table_names(url), store.status()) == before
            assert raw.execute(url, "SELECT x FROM excluded") == [(7,)]
        finally:
            store.drop_schemas()
            raw.execute(url, "DROP TABLE excluded")
