"""Keys and unique indexes tell apart exactly the values that Python does."""

import random
from typing import Annotated

from annotated_types import MaxLen

from keelstore import Index, UniqueViolation, col
from keelstore_conformance.lab import Lab, expect, ids, refused, table_of
from keelstore_conformance.tables import (
    BATCH_SIZES,
    HINTS,
    ORDERED,
    Counter,
    Item,
    Run,
    Sample,
    Step,
    samples,
    varied,
)


def case_accents_and_trailing_spaces_count(lab: Lab) -> None:
    keys = ["cafe", "Cafe", "café", "cafe ", "cafe\u0301", "😀", "😁", ""]
    repo = lab.holding(*map(Counter, keys))
    expect([repo.get(key) for key in keys], [*map(Counter, keys)])
    expect(repo.get("CAFE"), None)
    expect(ids(repo.where()), sorted(keys))


def every_type_can_be_a_key(lab: Lab) -> None:
    tables = [table_of(name, id=hint, n=int) for name, hint in HINTS.items()]
    for table, repo in zip(tables, lab.repos(*tables), strict=True):
        entity, keys = table.entity, ORDERED[table.name]
        expect(repo.add_missing(entity(key, 0) for key in keys[::-2]), len(keys[::-2]))
        expect(repo.add_missing(entity(key, 0) for key in keys), len(keys) // 2)
        expect(repo.update_many({key: {"n": n} for n, key in enumerate(keys)}), len(keys))
        expect(repo.get_many(keys), {key: entity(key, n) for n, key in enumerate(keys)})
        expect(ids(repo.where()), keys)


def a_violation_names_the_table_and_the_fields(lab: Lab) -> None:
    items, runs, steps = lab.repos(Item, Run, Step)
    items.add_many([Item(1, "a", "x"), Item(2, "b")])
    steps.add(step := Step(runs.add(Run("a")).id, 1))
    for item, name in ((Item(1, "c"), "id"), (Item(3, "a"), "code"), (Item(3, "c", "x"), "alias")):
        with refused(UniqueViolation, table="items", fields=(name,)):
            items.add(item)
    with refused(UniqueViolation, table="items", fields=("code",)):
        items.update(2, code="a")
    with refused(UniqueViolation, table="steps", fields=("run_id", "number")):
        steps.add(step)


def a_value_that_looks_like_an_error_message_does_not_mislead(lab: Lab) -> None:
    repo = lab.holding(Item(1, code := "x' for key 'PRIMARY"))
    with refused(UniqueViolation, fields=("code",)):
        repo.add(Item(2, code))


def of_several_clashes_the_key_comes_first_and_optional_fields_last(lab: Lab) -> None:
    indexes = [Index(name, unique=True) for name in ("optional", "first", "second")]
    table = table_of("triples", id=str, optional=int | None, first=int, second=int)
    triple = table.entity
    repo = lab.repo(varied(table, indexes=indexes), triple("a", 1, 1, 1), triple("z", 9, 9, 9))
    for key, first, name in (("a", 1, "id"), ("b", 1, "first"), ("b", 2, "second")):
        with refused(UniqueViolation, fields=(name,)):
            repo.add(triple(key, 1, first, 1))
    with refused(UniqueViolation, fields=("first",)):
        repo.update("z", optional=1, first=1, second=1)


def in_a_batch_the_first_row_that_clashes_is_reported(lab: Lab) -> None:
    repo = lab.holding(Item(0, "taken", "taken"))
    for size in BATCH_SIZES:
        fine = [Item(n, f"c{n}") for n in range(1, size)]
        with refused(UniqueViolation, fields=("alias",)):
            repo.add_many([*fine, Item(999, "x", "taken"), Item(-1, "taken")])
    with refused(UniqueViolation, fields=("code",)):
        repo.add_many([Item(1, "twice"), Item(2, "twice")])
    expect(ids(repo.where()), [0])


def none_is_never_a_duplicate(lab: Lab) -> None:
    table = varied(Sample, indexes=[Index("number", "other", unique=True)])
    repo = lab.repo(table, *samples("number", None, None, 1, 1), Sample(4, number=1, other=1))
    with refused(UniqueViolation, fields=("number", "other")):
        repo.update(2, other=1)
    expect(repo.where().count(), 5)


def a_key_holds_640_characters_of_any_kind(lab: Lab) -> None:
    chance = random.Random(1)
    start = "".join(chr(chance.randrange(0x10000, 0x10FFFF)) for _ in range(639))
    table = table_of("wide", id=Annotated[str, MaxLen(640)], number=int)
    written = [table.entity(start + last, 1) for last in "🚁🚢"]
    repo = lab.repo(varied(table, key=("id", "number")), *written[::-1])
    expect(repo.get((start + "🚢", 1)), written[1])
    expect(repo.where().all(), written)


def a_plain_index_never_limits_a_field(lab: Lab) -> None:
    start = random.Random(1).randbytes(4_000).hex()
    table = varied(Sample, indexes=[Index("number", "text"), Index("text", "blob")])
    rows = [Sample(n, start + last, blob=start.encode(), number=1) for n, last in enumerate("ab")]
    repo = lab.repo(table, *rows)
    expect(ids(repo.where(col(Sample.number) == 1, col(Sample.text) == start + "b")), [1])
    expect(ids(repo.where(col(Sample.text).in_([start + "a", start]))), [0])


def generated_keys_rise_and_are_never_reused(lab: Lab) -> None:
    repo = lab.repo(Run)
    first = repo.add(Run("a"))
    repo.delete(first.id)
    names = [str(n) for n in range(300, 0, -1)]
    repo.add_many(map(Run, names))
    expect(repo.where(col(Run.id) > first.id).values(col(Run.name)), names)


def generated_keys_carry_on_after_a_given_one(lab: Lab) -> None:
    repo = lab.repo(Run)
    repo.add(Run("zero", id=0))
    repo.add(Run("one", id=1))
    repo.add(Run("after one"))
    repo.add_many([Run("negative", id=-5), Run("given", id=500), Run("after given")])
    repo.upsert([Run("merged", id=900)])
    repo.add(Run("last"))
    expect(repo.get(0), Run("zero", id=0))
    names = ["negative", "zero", "one", "after one", "given", "after given", "merged", "last"]
    expect(repo.where().values(col(Run.name)), names)
