"""`upsert` inserts or overwrites, as its rows would one after another."""

from datetime import datetime

from keelstore import AUTO, CheckViolation, Index, InvalidValue, UniqueViolation, col, incoming
from keelstore_conformance.lab import Lab, expect, refused, table_of
from keelstore_conformance.tables import (
    BATCH_SIZES,
    MAX_INT,
    NOON,
    Counter,
    Item,
    Run,
    Sample,
    at,
    samples,
    varied,
)


def new_rows_are_inserted_and_stored_ones_overwritten(lab: Lab) -> None:
    counters, items = lab.repos(Counter, Item)
    for size in BATCH_SIZES:
        counters.upsert(Counter(f"{n:03}", size) for n in range(size))
        expect(counters.where().all(), [Counter(f"{n:03}", size) for n in range(size)])
        items.upsert(Item(n, f"{size}-{n}", stock=size) for n in range(size))
        expect(items.where().all(), [Item(n, f"{size}-{n}", stock=size) for n in range(size)])


def the_last_of_a_batchs_duplicates_wins(lab: Lab) -> None:
    repo = lab.repo(Counter)
    repo.upsert([Counter("a", 1, "x"), Counter("b", 2), Counter("a", 3)])
    expect(repo.where().all(), [Counter("a", 3), Counter("b", 2)])


def the_key_never_changes(lab: Lab) -> None:
    items, runs = lab.repos(Item, Run)
    items.add_many([Item(1, "a"), Item(2, "b")])
    items.upsert([Item(9, "a", stock=5), Item(1, "b", stock=6)], on="code")
    expect(items.where().all(), [Item(1, "a", stock=5), Item(2, "b", stock=6)])
    run = runs.add(Run("a"))
    runs.upsert([Run("a", 7), Run("b", 8)], on="name")
    expect((runs.get(run.id), runs.where().count()), (Run("a", 7, run.id), 2))
    with refused(InvalidValue, field="id"):
        items.upsert([], on="code", only="id")


def only_the_named_unique_field_matches(lab: Lab) -> None:
    repo = lab.holding(Item(1, "a", "x"), Item(2, "b"))
    for item, on, clash in (
        (Item(3, "a"), "id", "code"),
        (Item(2, "a"), "id", "code"),
        (Item(1, "c"), "code", "id"),
        (Item(2, "b", "x"), "code", "alias"),
    ):
        with refused(UniqueViolation, fields=(clash,)):
            repo.upsert([item], on=on)
    expect(repo.where().all(), [Item(1, "a", "x"), Item(2, "b")])


def a_row_may_take_a_value_that_an_earlier_one_gave_up(lab: Lab) -> None:
    repo = lab.holding(Item(1, "a"), Item(2, "b"))
    with refused(UniqueViolation, fields=("code",)):
        repo.upsert([Item(1, "x"), Item(1, "b"), Item(2, "c")])
    repo.upsert([Item(2, "c"), Item(1, "b"), Item(0, "a")])
    expect(repo.where().all(), [Item(0, "a"), Item(1, "b"), Item(2, "c")])


def only_limits_what_is_overwritten(lab: Lab) -> None:
    repo = lab.holding(Counter("a", 1, "old"))
    repo.upsert([Counter("a", 2, "new"), Counter("b", 3, "new")], only="note")
    repo.upsert([Counter("a", 4, "ignored")], only=())
    expect(repo.where().all(), [Counter("a", 1, "new"), Counter("b", 3, "new")])


def increment_adds_every_row_of_a_batch(lab: Lab) -> None:
    repo = lab.holding(Counter("0", 1000))
    repo.upsert((Counter(str(n % 150), n, f"last {n}") for n in range(450)), increment="n")
    expect(repo.get("0"), Counter("0", 1450, "last 300"))
    expect(repo.where().aggregate(total=col(Counter.n).sum()).total, 1000 + sum(range(450)))


def increment_treats_none_as_nothing_and_refuses_overflow(lab: Lab) -> None:
    repo = lab.holding(*samples("number", None, 2, None, MAX_INT, -MAX_INT))
    repo.upsert(samples("number", 1, None, None), increment="number")
    for sample in (Sample(3, number=1), Sample(4, number=-1)):
        with refused(InvalidValue, field="number"):
            repo.upsert([sample], increment="number")
    expect(repo.where().values(col(Sample.number)), [1, 2, None, MAX_INT, -MAX_INT])


def where_guards_the_whole_overwrite(lab: Lab) -> None:
    counters, items = lab.repos(Counter, Item)
    later = [("a", 4, "late"), ("b", 6, "next"), ("b", 6, "same")]
    offered = [("a", 5, "first"), ("b", 5, "first"), *later]
    counters.upsert([Counter(*row) for row in offered], where=col(Counter.n) < incoming(Counter.n))
    expect(counters.where().all(), [Counter("a", 5, "first"), Counter("b", 6, "next")])
    items.upsert(
        [Item(ord(code), code, None, stock, note) for code, stock, note in offered],
        where=(col(Item.stock) < incoming(Item.stock)) | (incoming(Item.note) == "same"),
    )
    expect(items.where().values(col(Item.stock), col(Item.note)), [(5, "first"), (6, "same")])


def a_row_that_the_guard_rejects_cannot_overflow(lab: Lab) -> None:
    repo = lab.holding(full := Counter("a", MAX_INT))
    repo.upsert([Counter("a", 1)], increment="n", where=col(Counter.n) < 10)
    expect(repo.get("a"), full)


def the_guard_sees_the_offered_key_even_when_matching_on_another_field(lab: Lab) -> None:
    repo = lab.holding(Item(5, "a"), Item(6, "b"))
    offered = [Item(1, "a", stock=1), Item(9, "b", stock=1)]
    repo.upsert(offered, on="code", where=col(Item.id) <= incoming(Item.id))
    expect(repo.where().all(), [Item(5, "a"), Item(6, "b", stock=1)])


_SPANS = table_of("spans", low=int, high=int, created=(datetime, AUTO), modified=(datetime, AUTO))
_Span = _SPANS.entity
_SPANS = varied(_SPANS, touch="modified", checks={"ordered": col(_Span.low) <= col(_Span.high)})


def the_merged_row_is_checked(lab: Lab) -> None:
    repo = lab.repo(_SPANS, _Span(1, 1, 2))
    with refused(CheckViolation, constraint="ordered"):
        repo.upsert([_Span(2, 0, 0), _Span(1, 5, 6)], only="low")
    expect(repo.where().values(col(_Span.low)), [1])


def an_overwrite_touches_the_row_and_keeps_its_time_of_insert(lab: Lab) -> None:
    now = [at(0)]
    repo = lab.repo(_SPANS, _Span(1, 1, 2), _Span(2, 1, 2), clock=lambda: now[0])
    now[0] = at(1)
    repo.upsert([_Span(1, 3, 4), _Span(2, 3, 4, created=at(-1))])
    expect(repo.where().all(), [_Span(1, 3, 4, at(0), at(1)), _Span(2, 3, 4, at(-1), at(1))])


def checks_see_the_offered_row_and_the_merged_one_but_no_mixture(lab: Lab) -> None:
    checks = {"above": col(_Span.low) >= col(_Span.id)}
    table = varied(_SPANS, indexes=[Index("high", unique=True)], checks=checks)
    repo = lab.repo(table, _Span(5, 5, 1))
    repo.upsert([_Span(0, 0, 1, created=NOON)], on="high", only="created")
    expect(repo.where().values(col(_Span.low), col(_Span.created)), [(5, NOON)])
