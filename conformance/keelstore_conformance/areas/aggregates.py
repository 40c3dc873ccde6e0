"""Aggregates are exact, have Python's types, and come in a total order."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from keelstore import Groups, InvalidValue, Query, UsageError, col, count
from keelstore_conformance.lab import Lab, expect, refused
from keelstore_conformance.tables import MAX_INT, NOON, ORDERED, Sample, at, field, samples


def _measured(query: Query[Any], *measures: Any) -> tuple[Any, ...]:
    return tuple(query.aggregate(**{f"m{n}": measure for n, measure in enumerate(measures)}))


def _counted(groups: Groups) -> list[tuple[Any, ...]]:
    return [tuple(row) for row in groups.aggregate(n=count()).all()]


def aggregates_pass_over_none(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, 1, 2, None)), col(Sample.number)
    row = repo.where().aggregate(
        rows=count(),
        present=number.count(),
        different=number.count(distinct=True),
        total=number.sum(),
        mean=number.avg(),
    )
    expect(row._asdict(), {"rows": 4, "present": 3, "different": 2, "total": 4, "mean": 4 / 3})


def of_no_rows_a_count_or_sum_is_zero_and_the_rest_are_none(lab: Lab) -> None:
    query, number = lab.repo(Sample).where(), col(Sample.number)
    sums = number.sum(), col(Sample.real).sum(), col(Sample.price).sum()
    row = _measured(query, count(), *sums, number.min(), number.avg())
    expect(row, (0, 0, 0.0, Decimal("0.00"), None, None))
    expect(query.group_by(number).aggregate(n=count()).all(), [])


def sums_of_ints_and_decimals_are_exact_beyond_64_bits(lab: Lab) -> None:
    most = Decimal("9999999999999999.99")
    repo = lab.holding(*(Sample(n, number=MAX_INT, other=-MAX_INT, price=most) for n in range(20)))
    repo.add(Sample(20, number=-1, price=Decimal("0.30")))
    row = _measured(repo.where(), *(field(name).sum() for name in ("number", "other", "price")))
    expect(row, (20 * MAX_INT - 1, -20 * MAX_INT, Decimal("200000000000000000.10")))


def an_average_is_a_float(lab: Lab) -> None:
    repo = lab.holding(*(Sample(n, real=n / 4, price=Decimal(n).scaleb(-2)) for n in (1, 2)))
    row = _measured(repo.where(), *(field(name).avg() for name in ("id", "real", "price")))
    expect(row, (1.5, 0.375, 0.015))


def a_float_sum_that_overflows_is_refused(lab: Lab) -> None:
    with refused(InvalidValue, field="real"):
        _measured(lab.holding(*samples("real", 1e308, 1e308)).where(), col(Sample.real).sum())


def every_type_has_a_min_a_max_and_groups(lab: Lab) -> None:
    repo = lab.repo(Sample)
    for name, values in ORDERED.items():
        repo.add_many(samples(name, *values, None, *reversed(values)))
        column = field(name)
        row = _measured(repo.where(), column.min(), column.max(), column.count(distinct=True))
        expect(row, (values[0], values[-1], len(values)))
        expect(_counted(repo.where().group_by(column)), [(None, 1), *((v, 2) for v in values)])
        repo.where().delete()


def each_aggregate_takes_its_own_condition(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, 2, 3, None)), col(Sample.number)
    row = repo.where(col(Sample.id) > 0).aggregate(
        a=count(where=~(number > 2)),
        b=(number * 10).sum(where=number != 2),
        c=number.max(where=number < 3),
        d=number.avg(where=number > 9),
    )
    expect(tuple(row), (2, 30, 2, None))


def aggregates_honour_the_querys_limit(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, 10, 100)), col(Sample.number)
    expect(repo.where().order_by(number.desc()).limit(2).aggregate(total=number.sum()).total, 110)


def times_group_by_utc_hour_and_day(lab: Lab) -> None:
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    times = (at(0), at(3599.999999), at(3600), at(12 * 3600), first, last, None)
    query, time = lab.holding(*samples("time", *times)).where(), col(Sample.time)
    hours = [None, first, at(0), at(3600), at(12 * 3600), datetime(9999, 12, 31, 23, tzinfo=UTC)]
    expect(_counted(query.group_by(hour=time.hour())), [(h, 1 + (h == NOON)) for h in hours])
    days = [(None, 1), (date.min, 1), (date(2031, 3, 4), 3), (date(2031, 3, 5), 1), (date.max, 1)]
    expect(_counted(query.group_by(day=time.day())), days)


def groups_take_an_order_and_a_limit_and_break_ties(lab: Lab) -> None:
    numbers = [MAX_INT, MAX_INT, 9, 4, 5, None, -1, 10]
    rows = [Sample(n, short=short, number=numbers[n]) for n, short in enumerate("aabccdef")]
    query, number = lab.holding(*rows).where(), col(Sample.number)
    groups = query.group_by(col(Sample.short))
    groups = groups.aggregate(total=number.sum(), mean=number.avg(), n=count())
    orders = {"-total": "afcbde", "total": "edbcfa", "mean": "decbfa", "-n": "cafedb"}
    for order, expected in orders.items():
        expect("".join(row.short for row in groups.order_by(order)), expected)
        expect("".join(row.short for row in groups.order_by(order).limit(2)), expected[:2])
    with refused(UsageError):
        groups.order_by("nope").all()


def long_texts_group_by_their_whole_value(lab: Lab) -> None:
    start, text = "x" * 70_000, col(Sample.text)
    query = lab.holding(*samples("text", *(start + last for last in "bab"))).where()
    expect([(value[-1], n) for value, n in _counted(query.group_by(text))], [("a", 1), ("b", 2)])
    highest, different = _measured(query, text.max(), text.count(distinct=True))
    expect((highest == start + "b", different), (True, 2))


def only_numbers_are_summed(lab: Lab) -> None:
    query = lab.repo(Sample).where()
    for name in ("text", "flag", "rank", "time", "data"):
        with refused(InvalidValue, field=name):
            query.aggregate(total=field(name).sum())
