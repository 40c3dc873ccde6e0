"""All five domains, full of awkward values, go from backend to backend and come back equal."""

import enum
import typing
from decimal import Decimal

import pytest

import keelstore
from keelstore import transfer
from keelstore_conformance.tables import ORDERED
from transfer.shop import TEXTS, contents

DOMAINS = ("telemetry", "crawler", "timetrack", "jobs", "cronlog")
ROWS = 24
AWKWARD = {
    "text": [*(text for text in TEXTS if len(text) < 40), "😀 ß", "a", "A", "a ", "á"],
    "int": [2**63 - 1, 1, 2**31, 2**53 + 1, 7],
    "float": ORDERED["real"],
    "bool": ORDERED["flag"],
    "uuid": ORDERED["uuid"],
    "datetime": ORDERED["time"],
    "decimal": [Decimal("99999999.99"), Decimal("-0.01")],
    "json": [{}, {"b": [1.0, 10**30, None], "a": {"😀": "\\u0000\x00"}}],
}


def value_for(field, number, unique):
    column = field.column
    if column.nullable and number % 5 == 4:
        return None
    if isinstance(field.hint, enum.EnumType):
        choices = list(field.hint)
    elif typing.get_origin(field.hint) is tuple:
        choices = [(), tuple(AWKWARD["text"])]
    elif unique and column.kind in ("int", "uuid"):
        return 3 * number + 2 if column.kind == "int" else field.hint(int=2**128 // (number + 2))
    else:
        choices = [0, 2**32 - 1] if field.name == "window_index" else AWKWARD[column.kind]
    return choices[number % len(choices)]


def fill(store):
    tables = [table for schema in store.schemas for table in schema.tables]
    for table in sorted(tables, key=lambda table: bool(table.refs)):
        unique = {*table.key, *(n for index in table.indexes if index.unique for n in index.fields)}
        for number in range(ROWS):
            values = {n: value_for(f, number, n in unique) for n, f in table.fields.items()}
            for ref in table.refs:
                parent = store.repo(ref.target).where().all()[number]
                (target,) = ref.to or ("id",)
                values[ref.fields[0]] = getattr(parent, target)
            store.repo(table.entity).add(table.entity(**values))


def tour(fresh, tmp_path, urls):
    home = [f"sqlite:///{tmp_path}/{name}.db?synchronous=off" for name in ("start", "end")]
    start = source = fresh(home[0], *DOMAINS)
    fill(start)
    assert {len(rows) for rows in contents(start).values()} == {ROWS}
    for url in [*urls, home[1]]:
        transfer.copy(source, target := fresh(url, *DOMAINS), leave_behind=True)
        assert contents(target) == contents(start)
        source = target


@pytest.mark.backends("memory", "postgres", "mariadb")
def test_the_domains_go_to_one_backend_and_back(url, fresh, tmp_path):
    tour(fresh, tmp_path, [url])


@pytest.mark.backends("mysql")
def test_the_domains_go_through_every_engine(url, own_server, fresh, tmp_path):
    tour(fresh, tmp_path, [own_server("postgres").url, own_server("mariadb").url, url])


def test_the_schemas_that_a_database_records_are_copied_by_default(cli):
    keelstore.open("sqlite:///a.db?synchronous=off", schemas=["cronlog"]).close()
    result = cli("copy sqlite:///a.db sqlite:///b.db --config /dev/null")
    assert (result.exit_code, "cron_log" in result.stdout) == (0, True)


def test_every_public_name_can_be_imported():
    assert all(hasattr(transfer, name) for name in transfer.__all__)
    assert not hasattr(transfer, "no_such_name")
