"""What a shortcut learns from its look at an index never makes the query fail."""

from datetime import UTC, datetime, timedelta

import attrs
import pytest

import keelstore
import raw
from keelstore import Index, Ref, Schema, Table, col, count, parent
from keelstore_sql import periods

START = datetime(2031, 3, 4, tzinfo=UTC)


@attrs.frozen
class Shop:
    id: int
    is_open: bool


@attrs.frozen
class Sale:
    id: int
    shop_id: int
    time: datetime = START


@pytest.fixture
def sales(url):
    tables = [
        Table(Shop, "shops", key="id"),
        Table(Sale, "sales", key="id", refs=[Ref("shop_id", Shop)], indexes=[Index("time")]),
    ]
    with keelstore.open(url, schemas=[Schema("sales", version=1, tables=tables)]) as store:
        store.repo(Shop).add_many([Shop(1, True), Shop(2, False)])
        store.repo(Sale).add_many(Sale(n, 1 if n < 3 else 2) for n in range(300))
        yield store.repo(Sale)
        store.drop_schemas()


def spoil_the_closed_shop(backend, url):
    time = "2032-00-00 00:00:00" if backend == "mariadb" else "2032-00-00T00:00:00.000000Z"
    raw.execute(url, f"UPDATE sales SET time = '{time}' WHERE shop_id = 2")


def by_day(query):
    days = query.group_by(day=col(Sale.time).day("UTC")).aggregate(n=count())
    return [*map(tuple, days.all())]


@pytest.mark.backends("sqlite", "sqlite-stdlib", "mariadb")
def test_a_limit_passes_over_an_unreadable_time_in_another_row(backend, url, sales):
    spoil_the_closed_shop(backend, url)
    query = sales.where(parent(Shop.is_open) == True).order_by(col(Sale.time))
    assert [sale.id for sale in query.limit(2).all()] == [0, 1]


@pytest.mark.backends("sqlite", "sqlite-stdlib", "mariadb")
def test_periods_pass_over_an_unreadable_time_in_another_row(backend, url, sales):
    spoil_the_closed_shop(backend, url)
    assert by_day(sales.where(col(Sale.shop_id) == 1)) == [(START, 3)]


@pytest.mark.backends("sqlite", "postgres", "mariadb")
def test_rows_may_move_between_the_reads_of_the_first_and_last_period(sales, monkeypatch):
    earlier, around = START - timedelta(days=9), periods.Periods.around

    def after_a_write(self, time):
        sales.where().update(time=earlier)
        return around(self, time)

    monkeypatch.setattr(periods.Periods, "around", after_a_write)
    assert by_day(sales.where()) == [(earlier, 300)]
