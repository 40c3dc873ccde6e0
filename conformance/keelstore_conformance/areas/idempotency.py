"""A write that is repeated adds nothing, and hides nothing."""

from typing import Any, cast

from keelstore import (
    CheckViolation,
    ForeignKeyViolation,
    InvalidValue,
    UniqueViolation,
    UsageError,
    col,
)
from keelstore_conformance.lab import Lab, expect, ids, refused
from keelstore_conformance.tables import BATCH_SIZES, Counter, Item, Run, Step


def a_replay_adds_nothing_and_changes_nothing(lab: Lab) -> None:
    repo = lab.repo(Counter)
    for size in BATCH_SIZES:
        batch = [Counter(f"{size}-{n:03}", n) for n in range(size)]
        expect(repo.add_missing(batch), size)
        expect(repo.add_missing(Counter(counter.id, 999) for counter in batch), 0)
        expect(list(repo.get_many(counter.id for counter in batch).values()), batch)


def only_the_new_rows_are_counted(lab: Lab) -> None:
    repo = lab.holding(*(Item(n, f"c{n}") for n in range(0, 600, 2)))
    expect(repo.add_missing(Item(n, f"c{n}") for n in range(3)), 1)
    expect(repo.add_missing(Item(n, f"c{n}") for n in range(600)), 299)
    expect(repo.add_missing([]), 0)
    expect(ids(repo.where()), list(range(600)))


def the_first_of_a_batchs_duplicates_wins(lab: Lab) -> None:
    repo = lab.repo(Counter)
    expect(repo.add_missing(Counter("ba"[n % 2], n) for n in range(300)), 2)
    expect(repo.where().all(), [Counter("a", 1), Counter("b", 0)])


def a_unique_field_can_be_the_idempotency_key(lab: Lab) -> None:
    repo = lab.repo(Run)
    for size in BATCH_SIZES:
        names = [f"{size}-{n}" for n in range(size, 0, -1)]
        expect(repo.add_missing(map(Run, names), on="name"), size)
        expect(repo.add_missing(map(Run, [*names, "last"]), on="name"), 1)
        expect(repo.where().values(col(Run.name)), [*names, "last"])
        repo.where().delete()


def a_composite_key_matches_on_all_its_parts(lab: Lab) -> None:
    runs, steps = lab.repos(Run, Step)
    runs.add_many([Run("a", id=1), Run("b", id=2)])
    expect(steps.add_missing([Step(1, 1), Step(2, 2)]), 2)
    expect(steps.add_missing([Step(1, 2), Step(2, 2), Step(2, 1)], on=("number", "run_id")), 2)


def a_clash_on_another_unique_field_is_not_skipped(lab: Lab) -> None:
    repo = lab.holding(Item(-1, "taken"))
    for size in BATCH_SIZES:
        fine = [Item(n, f"c{n}") for n in range(size - 1)]
        with refused(UniqueViolation, fields=("code",)):
            repo.add_missing([*fine, Item(999, "taken")])
        with refused(UniqueViolation, fields=("id",)):
            repo.add_missing([*fine, Item(-1, "free")], on="code")
    expect(ids(repo.where()), [-1])


def a_row_that_is_skipped_may_clash_elsewhere(lab: Lab) -> None:
    repo = lab.holding(Item(1, "a"), Item(2, "b"))
    expect(repo.add_missing([Item(1, "b")]), 0)
    expect(repo.add_missing([Item(1, "b")], on="code"), 0)


def values_and_checks_are_tested_for_skipped_rows_too(lab: Lab) -> None:
    repo = lab.holding(Counter("a"))
    with refused(CheckViolation, constraint="n_ge"):
        repo.add_missing([Counter("b"), Counter("a", -1)])
    with refused(InvalidValue, field="n"):
        repo.add_missing([Counter("b"), Counter("a", cast(Any, None))])
    with refused(CheckViolation, constraint="n_ge"):
        repo.get_or_add(Counter("a", -1))
    expect(repo.where().all(), [Counter("a")])


def a_missing_parent_is_not_skipped(lab: Lab) -> None:
    with refused(ForeignKeyViolation):
        lab.open(Run, Step).repo(Step).add_missing([Step(404, 1)])


def none_never_matches(lab: Lab) -> None:
    repo = lab.holding(Item(1, "a"))
    expect(repo.add_missing([Item(2, "b"), Item(3, "c")], on="alias"), 2)
    expect(repo.get_or_add(Item(4, "d"), on="alias"), (Item(4, "d"), True))


def matching_needs_a_unique_field_with_a_value(lab: Lab) -> None:
    repo = lab.repo(Run)
    with refused(InvalidValue, field="id"):
        repo.add_missing([Run("a")])
    with refused(InvalidValue, field="id"):
        repo.get_or_add(Run("a"))
    with refused(UsageError):
        repo.add_missing([], on="items")
    expect(repo.where().count(), 0)


def get_or_add_returns_the_stored_entity_and_whether_it_is_new(lab: Lab) -> None:
    repo = lab.repo(Run)
    run, new = repo.get_or_add(Run("night-batch", 1), on="name")
    expect((repo.get(run.id), run.items, new), (run, 1, True))
    expect(repo.get_or_add(Run("night-batch", 2), on="name"), (run, False))


def a_batch_of_any_size_is_all_or_nothing(lab: Lab) -> None:
    repo = lab.holding(Counter("taken"))
    with refused(UniqueViolation):
        repo.add_many(Counter("taken" if n == 12_000 else str(n)) for n in range(12_001))
    with refused(ZeroDivisionError):
        repo.add_missing(Counter(str(n), 1 // (12_000 - n)) for n in range(12_001))
    expect(repo.where().count(), 1)
    expect(repo.add_missing(Counter(str(n % 11_000)) for n in range(12_000)), 11_000)


def a_list_of_any_size_is_all_or_nothing(lab: Lab) -> None:
    repo = lab.holding(Counter("taken"))
    for size in (2, 150, 12_000):
        with refused(UniqueViolation):
            repo.add_many([*(Counter(str(n)) for n in range(size)), Counter("taken")])
    expect(repo.where().count(), 1)
