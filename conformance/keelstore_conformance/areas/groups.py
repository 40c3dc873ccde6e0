"""Groups are filtered by their aggregates, calculated with, and paged."""

from decimal import Decimal
from typing import Any

from keelstore import Groups, InvalidValue, UsageError, count, when
from keelstore_conformance.lab import Lab, expect, refused
from keelstore_conformance.tables import MAX_INT, SAMPLES, Level, Sample, field

_number, _price, _level = map(field, ("number", "price", "level"))
_ROWS = [("b", 1), ("a", 4), ("b", 3), (None, 2), ("c", None), ("b", 2), (None, 2), ("d", 4)]


def _groups(lab: Lab, name: str = "short") -> Groups:
    entities = [
        Sample(n, text=t, short=t, number=v, price=Decimal(v) / 4 if v else None, level=Level.LOW)
        for n, (t, v) in enumerate(_ROWS)
    ]
    query = lab.repo(SAMPLES, *entities).where()
    return query.group_by(name=field(name)).aggregate(n=count(), total=_number.sum())


def _names(rows: Any) -> list[str | None]:
    return [row.name for row in rows]


def having_keeps_some_groups_and_its_negation_the_rest(lab: Lab) -> None:
    groups = _groups(lab)
    for condition, expected in (
        (count() > 1, [None, "b"]),
        (_number.max() < 4, [None, "b"]),
        (_number.min() == None, ["c"]),
        (_number.avg() == 2, [None, "b"]),
        (_number.median() > 3, ["a", "d"]),
        (_price.sum().between(Decimal("1.00"), Decimal("1.25")), [None, "a", "d"]),
        (count(where=_number > 2).in_([0, 9]) & (_level.max() == Level.LOW), [None, "c"]),
        (_number.sum() > count() * 2, ["a", "d"]),
    ):
        expect(_names(groups.having(condition)), expected)
        expect(_names(groups.having(~condition)), [n for n in _names(groups) if n not in expected])
    expect(
        _names(
            groups.having(count() > 1).aggregate(m=count(where=_number > 1)).having(count() < 3)
        ),
        [None],
    )


def aggregates_can_be_calculated_with(lab: Lab) -> None:
    groups = _groups(lab).aggregate(
        rate=count(where=_number > 1) / _number.count(),
        spread=_number.max() - _number.min(),
        cost=_price.sum() * 3,
        size=when(count() > 1, "many", "one"),
    )
    expect(
        [tuple(row)[3:] for row in groups.order_by("-spread", "rate").limit(2)],
        [(2 / 3, 2, Decimal("4.50"), "many"), (1.0, 0, Decimal("3.00"), "many")],
    )
    expect(tuple(groups.order_by("rate").all()[0]), ("c", 1, 0, None, None, Decimal("0.00"), "one"))


def a_sum_must_fit_only_where_it_is_calculated_with(lab: Lab) -> None:
    query = lab.repo(SAMPLES, Sample(1, number=MAX_INT), Sample(2, number=1)).where()
    expect(query.aggregate(total=_number.sum()).total, MAX_INT + 1)
    with refused(InvalidValue, field="number"):
        query.aggregate(total=_number.sum() - 1)


def groups_are_offset_and_paged_in_any_order(lab: Lab) -> None:
    for name in ("short", "text"):
        with Lab(lab.target) as own:
            groups = _groups(own, name).aggregate(mean=_number.avg(), top=_number.max())
            for order, expected in (
                ((), [None, "a", "b", "c", "d"]),
                (("-name",), ["d", "c", "b", "a", None]),
                (("-total",), ["b", "d", "a", None, "c"]),
                (("n", "-top"), ["d", "a", "c", None, "b"]),
                (("mean",), ["c", None, "b", "a", "d"]),
            ):
                ordered, after = groups.order_by(*order), None
                found: list[str | None] = []
                expect(_names(ordered.offset(1).limit(3)), expected[1:4])
                expect(_names(ordered.offset(4)), expected[4:])
                for _ in expected:
                    page = ordered.page(1, after)
                    found, after = found + _names(page.items), page.next
                expect((found, after), (expected, None))


def a_page_of_groups_goes_on_from_where_the_last_ended_whatever_has_changed(lab: Lab) -> None:
    groups = _groups(lab).having(count() < 3)
    first = groups.page(2)
    lab.store.repo(Sample).where(field("short") == "a").update(short="0")
    expect(_names(first.items + groups.page(2, first.next).items), [None, "a", "c", "d"])
    with refused(InvalidValue, field="after"):
        groups.order_by("n").page(2, first.next)


def pages_do_not_depend_on_the_last_digits_of_a_sum_of_floats(lab: Lab) -> None:
    repo = lab.repo(SAMPLES, *(Sample(n, short=name, real=0.3) for n, name in enumerate("abcd")))
    groups = repo.where().group_by(name=field("short")).aggregate(cost=field("real").sum())
    first = groups.order_by("cost").page(2)
    # As an engine that adds in another order each time would have them.
    repo.update_many({0: {"real": 0.1 + 0.2}, 2: {"real": 0.7 - 0.4}})
    expect(_names(first.items + groups.order_by("cost").page(9, first.next).items), [*"abcd"])


def a_value_of_one_row_is_refused_where_an_aggregate_is_due(lab: Lab) -> None:
    groups = _groups(lab)
    with refused(UsageError, "move the condition to `where`"):
        groups.having(_number > 1).all()
    with refused(UsageError, "Add `.sum()`"):
        groups.aggregate(odd=_number + count()).all()
    with refused(UsageError, "is an aggregate, and here is only one row"):
        groups.aggregate(odd=count().max()).all()
    with refused(UsageError, "takes the place of `limit`"):
        groups.limit(1).page(1)
