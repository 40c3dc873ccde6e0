"""Any expression can be ordered by, paged, read, made distinct, and have a first row."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from keelstore import InvalidValue, Page, UsageError, coalesce, col, when
from keelstore_conformance.lab import Lab, expect, ids, refused
from keelstore_conformance.tables import ORDERED, SAMPLES, Sample, field, samples

_id, _number, _other, _text = map(field, ("id", "number", "other", "text"))
_LONG = "x" * 2_000


def _paged(page: Callable[[int, str | None], Page[Any]], size: int) -> list[int]:
    found = page(size, None)
    items = found.items
    while found.next and len(items) < 99:
        items += (found := page(size, found.next)).items
    return [item.id for item in items]


def an_expression_of_each_type_is_read_ordered_and_paged_with_none_first(lab: Lab) -> None:
    repo = lab.repo(SAMPLES)
    for name, values in ORDERED.items():
        repo.where().delete()
        repo.add_many(samples(name, None, *values))
        value, everyone = coalesce(field(name), None), [*range(len(values) + 1)]
        expect(repo.where().values(value), [None, *values])
        expect(repo.where().distinct(value), [None, *values])
        expect(_paged(repo.where().order_by(value).page, 4), everyone)
        expect(_paged(repo.where().order_by(value.desc()).page, 4), everyone[::-1])


def ties_in_an_expression_go_to_later_terms_and_then_the_key(lab: Lab) -> None:
    numbers = [(3, 1), (None, 1), (-3, 2), (1, None), (3, 1), (None, 0), (-1, 5)]
    repo = lab.repo(SAMPLES, *(Sample(n, number=a, other=b) for n, (a, b) in enumerate(numbers)))
    for order, expected in (
        ([abs(_number)], [1, 5, 3, 6, 0, 2, 4]),
        ([abs(_number).desc(), _other], [0, 4, 2, 3, 6, 5, 1]),
        ([_other.desc(), (_number * 2).desc()], [6, 2, 4, 0, 1, 5, 3]),
        ([when(_number.in_([1, -3]), "{a}", "{b}")], [2, 3, 0, 1, 4, 5, 6]),
    ):
        query = repo.where(_id >= 0).order_by(*order)
        expect(ids(query), expected)
        expect(ids(query.offset(2).limit(3)), expected[2:5])
        expect([sample.id for sample in query.stream()], expected)
        expect([_paged(query.page, size) for size in (1, 3)], [expected] * 2)


def a_cursor_of_one_expression_is_refused_by_another(lab: Lab) -> None:
    query = lab.repo(SAMPLES, *samples("number", 1, 2, 3)).where()
    cursor = query.order_by(_number + 1).page(1).next
    expect(query.order_by(_number + 1).page(1, cursor).items, [Sample(1, number=2)])
    for other in (_number + 2, _number - 1, _other + 1, _number):
        with refused(InvalidValue, field="after"):
            query.order_by(other).page(1, cursor)


def an_orders_constants_are_told_apart_as_values_are(lab: Lab) -> None:
    repeated = datetime(2031, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    query = lab.repo(SAMPLES, *samples("time", None, repeated.replace(minute=45), None)).where()
    for fold, expected in ((1, [0, 1, 2]), (0, [1, 0, 2])):
        expect(
            ids(query.order_by(when(field("time") > repeated.replace(fold=fold), 0, 1))), expected
        )
    one_way, other_way = (query.order_by(when(_id.in_(some), 0, 1)) for some in ([1, 2], [2, 1]))
    expect([sample.id for sample in other_way.page(9, one_way.page(1).next).items], [2, 0])


def values_takes_fields_and_expressions_in_any_order(lab: Lab) -> None:
    repo = lab.repo(SAMPLES, Sample(1, number=4, text="ab"), Sample(2, number=-5))
    query = repo.where(_number != 0).order_by(_number * -1)
    found = query.values(_number * 1.5, _id, _text.length() + 7, _id, _number * 1.5)
    expect(found, [(6.0, 1, 9, 1, 6.0), (-7.5, 2, None, 2, -7.5)])


def distinct_drops_repeats_and_is_in_the_order_of_its_values(lab: Lab) -> None:
    texts = ["b", "a ", "A", None, "a", "b", _LONG + "2", _LONG + "1", None, _LONG + "2"]
    query = lab.repo(SAMPLES, *samples("text", *texts)).where().order_by(_id.desc())
    expect(query.distinct(_text), [None, "A", "a", "a ", "b", _LONG + "1", _LONG + "2"])
    expect(query.where(_id < 6).limit(3).distinct(_text, _number), [(t, None) for t in texts[3:6]])


def first_per_keeps_each_groups_first_row_in_the_querys_order(lab: Lab) -> None:
    rows = [("a", 1), ("A", 5), ("a", 3), (None, 2), (None, None), ("a", 3), ("a ", 0)]
    rows += [(_LONG + "1", 7), (_LONG + "2", 8), (_LONG + "1", 9)]
    repo = lab.repo(SAMPLES, *(Sample(n, text=t, number=v) for n, (t, v) in enumerate(rows)))
    highest = repo.where().order_by(_number.desc()).first_per(_text)
    expect(ids(highest), [9, 8, 1, 5, 3, 6])
    expect(_paged(highest.page, 2), [9, 8, 1, 5, 3, 6])
    expect([sample.id for sample in highest.order_by(_id).stream()], [1, 3, 5, 6, 8, 9])
    expect((highest.count(), highest.limit(2).aggregate(n=_number.sum()).n), (6, 17))
    expect(ids(repo.where().first_per(_text.length(), _other)), [0, 3, 6, 7])
    with lab.store.transaction():
        expect(ids(repo.where().order_by(_number).first_per(_text).limit(2)), [4, 6])
    with refused(UsageError, "needs at least one field"):
        highest.first_per()


def a_condition_before_first_per_chooses_the_rows_and_one_after_it_the_firsts(lab: Lab) -> None:
    repo = lab.repo(SAMPLES, *(Sample(n, number=n // 2, flag=n in (1, 2)) for n in range(6)))
    flagged = col(Sample.flag) == True
    expect(ids(repo.where(flagged).first_per(_number)), [1, 2])
    expect(ids(repo.where().first_per(_number).where(flagged)), [2])
    expect(ids(repo.where().offset(1).limit(3).first_per(_number)), [1, 2])
    expect(repo.where().first_per(_number).update(number=9), 3)
    expect(repo.where().first_per(_number).delete(), 4)
    expect(ids(repo.where()), [2, 4])


def a_stream_of_firsts_leaves_out_those_that_no_longer_match(lab: Lab) -> None:
    repo = lab.repo(SAMPLES, *samples("number", *[1] * 1_010))
    found = repo.where(_number == 1).first_per(_id).stream()
    next(found)
    repo.where(_id > 1_001).update(number=2)
    expect([sample.id for sample in found], [*range(1, 1_002)])
