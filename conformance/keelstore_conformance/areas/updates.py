"""Updates and deletes report the rows that they match, and calculate from the old row."""

from decimal import Decimal
from typing import Any

from keelstore import Index, InvalidValue, UniqueViolation, UsageError, coalesce, col, when
from keelstore_conformance.lab import Lab, expect, ids, refused
from keelstore_conformance.tables import (
    MAX_INT,
    NOON,
    Counter,
    Item,
    Level,
    Run,
    Sample,
    Step,
    at,
    field,
    samples,
    varied,
)


def a_row_counts_even_if_nothing_in_it_changes(lab: Lab) -> None:
    repo = lab.holding(Counter("a"), Counter("b"))
    expect((repo.update("a", n=0), repo.update("missing", n=0)), (True, False))
    expect(repo.where().update(n=0), 2)
    expect(repo.update_many({key: {"n": 0} for key in ("a", "b", "missing")}), 2)
    expect((repo.delete("a"), repo.delete("a")), (True, False))


def every_change_sees_the_old_row(lab: Lab) -> None:
    repo = lab.holding(*(Sample(n, number=n, other=-n) for n in range(1, 4)))
    number, other = col(Sample.number), col(Sample.other)
    repo.update(1, number=other, other=number)
    repo.where(number > 0).update(number=other, other=number)
    expect(repo.where().values(number, other), [(-1, 1), (-2, 2), (-3, 3)])
    repo.update_many({n: {"number": n * 10, "other": number - n} for n in (1, 2)})
    expect(repo.where().values(number, other), [(10, -2), (20, -4), (-3, 3)])


def expressions_calculate_exactly(lab: Lab) -> None:
    repo = lab.holding(Sample(1, number=300, real=0.1, price=Decimal("0.10")), Sample(2))
    number = col(Sample.number)
    repo.where().update(
        number=1 - number * 300 * 2**40,
        other=coalesce(col(Sample.other), number, -1),
        real=col(Sample.real) + 0.2,
        price=(col(Sample.price) + Decimal("0.20")) * number,
        level=when(number > 0, Level.HIGH, None),
        time=coalesce(col(Sample.time), at(0.25)),
    )
    sums: dict[str, Any] = {"number": 1 - 90_000 * 2**40, "other": 300, "real": 0.1 + 0.2}
    first = Sample(1, **sums, price=Decimal("90.00"), level=Level.HIGH, time=at(0.25))
    expect(repo.where().all(), [first, Sample(2, other=-1, time=at(0.25))])


def overflow_is_refused_at_any_step(lab: Lab) -> None:
    most = Decimal("9999999999999999.99")
    repo = lab.holding(stored := Sample(1, number=MAX_INT, other=-MAX_INT, real=1e308, price=most))
    number, other, real = col(Sample.number), col(Sample.other), col(Sample.real)
    cases: dict[str, list[Any]] = {
        "number": [number + 1, number * 2, number + 5 - 10, number * number * 0],
        "other": [other - 1, other - 2],
        "real": [real * 10, real * 10 * 0, real + real - real],
        "price": [col(Sample.price) + Decimal("0.01"), col(Sample.price) * 10 * 0],
    }
    for name, expressions in cases.items():
        for expression in expressions:
            with refused(InvalidValue, field=name):
                repo.update(1, **{name: expression})
    with refused(InvalidValue, field="price"):
        repo.where().aggregate(total=(col(Sample.price) * 10).sum())
    with refused(InvalidValue, field="number"):
        repo.where(number + 1 > 0).count()
    expect(repo.get(1), stored)


def a_product_too_small_to_hold_is_zero(lab: Lab) -> None:
    repo = lab.holding(*samples("real", 1e-200, -1e-200, 0.0, 1e-100, None))
    repo.where().update(real=col(Sample.real) * 1e-200)
    expect(repo.where().values(col(Sample.real)), [0.0, 0.0, 0.0, 1e-100 * 1e-200, None])


def a_calculated_value_must_fit_its_field(lab: Lab) -> None:
    repo, items = lab.repos(Sample, Item)
    repo.add_many(samples("text", "abcdef", "abcde" + " " * 100, "x" * 100))
    items.add(Item(1, "a"))
    for key in range(3):
        with refused(InvalidValue, field="short"):
            repo.update(key, short=col(Sample.text))
    with refused(InvalidValue, field="code"):
        items.update(1, code=col(Item.alias))


def an_int_may_become_a_float_but_types_do_not_otherwise_mix(lab: Lab) -> None:
    repo = lab.holding(Sample(1, number=3))
    repo.update(1, real=col(Sample.number) + 1)
    numeric = [("number", "real"), ("price", "number")]
    for name, source in (*numeric, ("text", "number"), ("text", "level"), ("day", "time")):
        with refused(InvalidValue, field=name):
            repo.update(1, **{name: field(source)})
    expect(repo.get(1), Sample(1, number=3, real=4.0))


def a_key_or_an_unknown_field_cannot_be_changed(lab: Lab) -> None:
    repo = lab.holding(Counter("a"))
    for name in ("id", "nope"):
        with refused(InvalidValue, field=name):
            repo.update("a", **{name: "b"})
    with refused(UsageError):
        repo.update("a")
    expect(repo.where().all(), [Counter("a")])


def update_and_delete_honour_order_limit_and_offset(lab: Lab) -> None:
    repo = lab.holding(*samples("number", 3, None, 1, 2, 1))
    by_number = repo.where().order_by(col(Sample.number).desc())
    expect(by_number.limit(2).offset(1).update(flag=True), 2)
    expect(ids(repo.where(col(Sample.flag) == True)), [3, 4])
    expect((by_number.limit(0).delete(), by_number.offset(3).delete()), (0, 2))
    expect(ids(repo.where()), [0, 3, 4])


def a_unique_field_changes_row_by_row_in_the_querys_order(lab: Lab) -> None:
    table = varied(Sample, indexes=[Index("number", unique=True)])
    repo, number = lab.repo(table, *samples("number", 1, 2, 3)), col(Sample.number)
    with refused(UniqueViolation):
        repo.where().update(number=number + 1)
    expect(repo.where().order_by(number.desc()).update(number=number + 1), 3)
    changes = {2: {"number": 9}, 1: {"number": 4, "flag": True}, 0: {"number": 3}}
    expect(repo.update_many(changes), 3)
    with refused(UniqueViolation):
        repo.update_many({1: {"number": 3}, 0: {"number": 1}})
    expect(repo.where().values(number), [3, 4, 9])


def a_query_may_choose_by_a_subquery_on_its_own_table(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, 2, 3, 0)), col(Sample.number)
    low = repo.where(number < 3).select(number)
    expect(repo.where(col(Sample.id).in_(low)).update(number=number + 10), 3)
    lowest = repo.where().order_by(number).limit(1).select(number)
    expect(repo.where(number.in_(lowest)).delete(), 1)
    expect(repo.where().values(number), [11, 12, 13])


def update_many_gives_each_of_many_rows_its_own_changes(lab: Lab) -> None:
    runs, repo = lab.repos(Run, Step)
    runs.add(Run("a", id=1))
    repo.add_many(Step(1, n, "old") for n in range(1_500))
    notes = [None if n % 3 else f"note {n}" for n in range(1_500)]
    expect(repo.update_many({(1, n): {"note": note} for n, note in enumerate(notes)}), 1_500)
    expect(repo.where().values(col(Step.note)), notes)


def touch_is_set_by_every_change_that_does_not_set_it(lab: Lab) -> None:
    repo = lab.repo(varied(Sample, touch="time"), *map(Sample, range(5)), clock=lambda: at(7))
    repo.update(0, number=1)
    repo.update_many({1: {"number": 1}})
    repo.where(col(Sample.id) == 2).update(number=1)
    repo.update(3, time=NOON)
    expect(repo.where().values(col(Sample.time)), [at(7), at(7), at(7), NOON, None])


def a_subquery_sees_the_rows_as_they_were_before_the_write(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, None, None)), col(Sample.number)
    highest = repo.where().order_by(number.desc()).limit(1).select(number)
    expect(repo.where(number.in_(highest)).update(number=None), 1)
    # The last row is the first to need the subquery, and by then the others have gone.
    repo.where(col(Sample.id) < 2).update(text="early")
    early = col(Sample.text) == "early"
    expect(repo.where(early | number.in_(repo.where(early).select(number))).delete(), 3)
