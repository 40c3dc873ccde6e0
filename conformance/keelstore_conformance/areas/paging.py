"""Order is total, and pages and streams give each row once."""

import re
from itertools import islice, product
from typing import Any

from keelstore import Index, InvalidValue, Query, UsageError, col
from keelstore_conformance.lab import Lab, expect, ids, refused, table_of
from keelstore_conformance.tables import (
    NOON,
    ORDERED,
    Counter,
    Item,
    Run,
    Sample,
    field,
    samples,
    varied,
)


def _paged(query: Query[Any], size: int) -> list[Any]:
    page = query.page(size)
    found = list(page.items)
    while page.next and len(found) < 10_000:
        expect((len(page.items), bool(re.fullmatch(r"[\w-]+", page.next, re.ASCII))), (size, True))
        page = query.page(size, after=page.next)
        found += page.items
    return found


def _yields(query: Query[Any], expected: list[Any], size: int = 2) -> None:
    for found in (query.all(), _paged(query, size), list(query.stream())):
        expect([entity.id for entity in found], expected)


def every_type_sorts_as_in_python_with_none_first(lab: Lab) -> None:
    repo = lab.repo(Sample)
    for name, values in ORDERED.items():
        repo.add_many(samples(name, *reversed(values), None))
        _yields(repo.where().order_by(field(name)), list(range(len(values), -1, -1)))
        _yields(repo.where().order_by(field(name).desc()), list(range(len(values) + 1)))
        repo.where().delete()


def the_key_is_the_default_order(lab: Lab) -> None:
    _yields(lab.holding(*map(Counter, "bBaá")).where(), ["B", "a", "b", "á"])


def the_key_breaks_ties_in_the_direction_of_the_last_term(lab: Lab) -> None:
    repo = lab.holding(*(Sample(n * 7 % 23, time=NOON) for n in range(23)))
    query, time, keys = repo.where(), col(Sample.time), list(range(23))
    _yields(query.order_by(time), keys, size=5)
    _yields(query.order_by(time.desc()), keys[::-1], size=5)
    _yields(query.order_by(time.desc(), col(Sample.number)), keys, size=5)


def terms_mix_directions_and_none_with_or_without_an_index(lab: Lab) -> None:
    pairs = [*product([1, None, 0], [0, 1, None])] * 2
    rows = [Sample(n, number=a, other=b) for n, (a, b) in enumerate(pairs)]
    repo = lab.repo(varied(Sample, indexes=[Index("number", "-other")]), *rows)

    def rank(value: int | None, sign: int) -> int:
        return sign * (-1 if value is None else value)

    numbers, others = ({1: c.asc(), -1: c.desc()} for c in (field("number"), field("other")))
    for a, b in product(numbers, others):
        ranked = sorted(rows, key=lambda row: (rank(row.number, a), rank(row.other, b), row.id * b))
        _yields(repo.where().order_by(numbers[a], others[b]), [row.id for row in ranked], size=4)


def order_looks_at_the_first_640_characters(lab: Lab) -> None:
    start = "🚢" * 639
    texts = [start + "bz" * 900, start + "b" + "a" * 70_000, start + "a", start + "b", start]
    rows = [Sample(n, text=t, blob=t.replace("🚢", "x").encode()) for n, t in enumerate(texts)]
    repo = lab.holding(*rows)
    for column in (field("text"), field("blob")):
        _yields(repo.where().order_by(column), [4, 2, 0, 1, 3], size=1)
        expect(ids(repo.where().order_by(column.desc()).limit(4)), [3, 1, 0, 2])


def a_cursor_survives_changes_before_and_at_its_row(lab: Lab) -> None:
    repo = lab.holding(*map(Sample, range(0, 60, 10)))
    page = repo.where().page(3)
    repo.delete(20)
    repo.add_many([Sample(5), Sample(25)])
    following = repo.where().page(4, after=page.next)
    expect(([sample.id for sample in following.items], following.next), ([25, 30, 40, 50], None))


def a_cursor_from_elsewhere_is_refused(lab: Lab) -> None:
    repo = lab.holding(*samples("number", 1, 2, 3))
    ordered = repo.where().order_by(col(Sample.number))
    foreign = repo.where().order_by(col(Sample.number).desc()).page(1).next
    for cursor in (foreign, "", "nonsense", "é", "W10", (ordered.page(1).next or "")[:-3]):
        with refused(InvalidValue, field="after"):
            ordered.page(1, after=cursor)


def limits_offsets_and_sizes_must_make_sense(lab: Lab) -> None:
    query = lab.holding(Sample(1)).where()
    wrong = ("limit", query.limit, -1), ("offset", query.offset, -1), ("size", query.page, 0)
    for name, call, value in wrong:
        with refused(InvalidValue, field=name):
            call(value)
    with refused(UsageError):
        query.limit(5).page(2)
    expect((ids(query.limit(2**62)), ids(query.offset(2**62))), ([1], []))


def a_long_stream_keeps_its_order_limit_and_offset(lab: Lab) -> None:
    table = varied(Sample, indexes=[Index("-number")])
    repo = lab.repo(table, *(Sample(n, number=n % 3 or None, other=n % 3) for n in range(3_300)))
    expected = sorted(range(3_300), key=lambda n: (n % 3, n), reverse=True)
    for column in (col(Sample.number), col(Sample.other)):
        query = repo.where().order_by(column.desc())
        expect([sample.id for sample in query.stream()], expected)
        expect([sample.id for sample in query.offset(50).limit(2_100).stream()], expected[50:2_150])


def a_long_stream_is_whole_when_another_index_serves_its_filter(lab: Lab) -> None:
    table = varied(Sample, indexes=[Index("number"), Index("other")])
    rows = [Sample(n, number=n % 5 or None, other=-n) for n in range(4_000)]
    repo, number = lab.repo(table, *rows), col(Sample.number)
    expected = [sample.id for sample in rows if sample.number != 1]
    for condition in (number != 1, number.in_([None, 2, 3, 4]), (number > 1) | (number == None)):
        query = repo.where(condition)
        expect([sample.id for sample in query.stream()], expected)
        expect([sample.id for sample in query.order_by(col(Sample.other)).stream()], expected[::-1])


def a_long_stream_is_whole_when_its_filter_is_on_part_of_the_key(lab: Lab) -> None:
    step = (table := table_of("steps", run=int, rank=int)).entity
    steps = [step(n, n % 5 // 4, n % 2) for n in range(4_000)]
    repo = lab.repo(varied(table, key=("run", "id"), indexes=[Index("rank")]), *steps)
    expected = sorted((each for each in steps if each.run == 0), key=lambda each: each.rank)
    query, rank = repo.where(col(step.run) == 0), col(step.rank)
    expect(list(query.order_by(rank).stream()), expected)
    expect(list(query.order_by(rank.desc()).stream()), expected[::-1])
    listed = repo.where(col(step.id).in_(range(-500, 4_500))).order_by(col(step.id))
    expect(list(listed.stream()), steps)


def a_stream_holds_no_lock_or_connection_between_rows(lab: Lab) -> None:
    repo = lab.holding(*(Counter(f"{n:04}") for n in range(1_500)), pool_size=1)
    stream = repo.where().stream()
    next(stream)
    expect(lab.start(lambda: repo.delete("1499")).outcome(), True)
    expect(sum(1 for _ in stream), 1_498)


def a_stream_can_feed_a_batch_in_the_same_store(lab: Lab) -> None:
    counters, items = lab.repos(Counter, Item, pool_size=1)
    items.add_many(Item(n, str(n)) for n in range(1_500))
    expect(counters.add_many(Counter(item.code) for item in items.where().stream()), 1_500)


def a_stream_that_feeds_its_own_table_comes_to_an_end(lab: Lab) -> None:
    repo = lab.holding(*(Run(str(n)) for n in range(1_100)))
    with lab.store.transaction():
        copies = [repo.add(Run(f"{run.name}+")) for run in islice(repo.where().stream(), 1_200)]
    expect(len(copies), 1_100)
