"""An older program opens a newer database if all that it knows there still means the same."""

from typing import Any, Literal

from keelstore import (
    AddField,
    ConvertField,
    DropField,
    DropTable,
    Index,
    RenameField,
    RenameTable,
    Schema,
    SchemaError,
    SchemaVersionMismatch,
    Store,
    Table,
    col,
)
from keelstore_conformance.lab import Lab, expect, refused, table_of

_TO_MILLIS = ConvertField("tasks", "took", lambda seconds: seconds * 1000)


def _tasks(retired: tuple[str, ...] = (), indexes: Any = (), **fields: Any) -> Table:
    entity = table_of("tasks", **fields).entity
    return Table(entity, "tasks", key="id", indexes=indexes, retired=retired)


def _version(number: int, table: Table, **steps: list[Any]) -> Schema:
    """The steps go under names such as `to_2`."""
    upgrades = {int(name.removeprefix("to_")): listed for name, listed in steps.items()}
    return Schema("lab", version=number, tables=[table], upgrades=upgrades)


def _rows(store: Store) -> list[tuple[Any, ...]]:
    (table,) = store.schemas[0].tables
    columns = [col(getattr(table.entity, name)) for name in table.fields]
    return store.repo(table.entity).where().values(*columns)


def _add(store: Store, *values: Any) -> None:
    entity = store.schemas[0].tables[0].entity
    store.repo(entity).add(entity(*values))


def an_older_program_opens_a_database_that_has_only_grown_and_never_migrates_it(lab: Lab) -> None:
    old = _version(1, first := _tasks(took=int))
    lab.open(first)
    new = lab.reopen(_version(3, _tasks(took=int, tries=(int, 3))), migrate=True)
    _add(new, 1, 5, 9)
    # The database has skipped version 2.
    for number, schema in enumerate([old, _version(2, _tasks(took=int))], 2):
        older = lab.reopen(schema, migrate=True)
        _add(older, number, 6)
        expect((older.newer_versions, older.status()[0].found), ({"lab": 3}, 3))
    expect(_rows(new), [(1, 5, 9), (2, 6, 3), (3, 6, 3)])


def a_refusal_names_the_change_in_the_way(lab: Lab) -> None:
    unique = [Index("took", unique=True, name="by_took")]
    first = _tasks(took=int, indexes=unique)
    cases: list[tuple[Table, list[Any], str]] = [
        (first, [_TO_MILLIS], "the values of `tasks.took` have been replaced"),
        (_tasks(took=float), [_TO_MILLIS], "`tasks.took` has another type"),
        (_tasks(took=int | None), [], "`tasks.took` has become optional"),
        (_tasks(spent=int), [RenameField("tasks", "took", "spent")], "`tasks.took` is gone"),
        (_tasks(took=int, by=str), [AddField("tasks", "by", str)], "`tasks.by` is required"),
        (_tasks(took=int), [], "by_took` of `tasks` has changed"),
        (table_of("jobs", took=int), [RenameTable("tasks", "jobs")], "`tasks` is gone"),
        (first, [DropTable("tasks")], "the values of `tasks.id` have been replaced"),
    ]
    store = lab.open()
    for table, steps, words in cases:
        store.drop_schemas()
        lab.reopen(_version(1, first))
        lab.reopen(_version(2, table, to_2=steps), migrate=True)
        with refused(SchemaVersionMismatch, words, found=2, expected=1):
            lab.reopen(_version(1, first))


def a_conversion_is_remembered_by_a_new_database_and_after_its_step_is_deleted(lab: Lab) -> None:
    table = _tasks(took=int)
    lab.open().drop_schemas()
    lab.reopen(_version(3, table, to_2=[_TO_MILLIS]))
    for upgrade in ((), [_version(4, table)]):
        lab.reopen(*upgrade, migrate=True)
        _add(lab.reopen(_version(2, table, to_2=[_TO_MILLIS])), len(upgrade), 5000)
        with refused(SchemaVersionMismatch, "`tasks.took`", expected=1):
            lab.reopen(_version(1, table))


def a_field_that_was_dropped_and_added_again_is_another_field(lab: Lab) -> None:
    first = _tasks(note=(str, ""))
    lab.open(first)
    lab.reopen(_version(2, _tasks(), to_2=[DropField("tasks", "note")]), migrate=True)
    lab.reopen(_version(3, first), migrate=True)
    lab.reopen(_version(2, _tasks()))
    with refused(SchemaVersionMismatch, "`tasks.note`"):
        lab.reopen(_version(1, first))


def a_retired_field_stays_for_older_programs_until_it_is_dropped(lab: Lab) -> None:
    first = lab.open(_tasks(note=(str, "none"), took=(int, 0), indexes=[Index("note")]))
    _add(first, 1, "kept", 5)
    retiring = _version(2, _tasks(retired=("note",), took=(int, 0)))
    second = lab.reopen(retiring, migrate=True)
    _add(second, 2, 6)
    expect(_rows(lab.reopen(*first.schemas)), [(1, "kept", 5), (2, "none", 6)])
    expect([(status.ok, status.drift) for status in lab.reopen(retiring).status()], [(True, [])])
    dropping = _version(3, _tasks(took=(int, 0)), to_3=[DropField("tasks", "note")])
    third = lab.reopen(dropping, migrate=True)
    _add(second, 3, 7)
    _add(lab.reopen(retiring), 4, 8)
    expect(_rows(third), [(1, 5), (2, 6), (3, 7), (4, 8)])
    with refused(SchemaVersionMismatch, "`tasks.note` is gone"):
        _add(first, 5, "lost", 0)


def only_a_field_that_inserts_can_leave_out_is_retired(lab: Lab) -> None:
    lab.open(_tasks(note=str, took=(int, 0)))
    with refused(SchemaError, "Give it a plain default"):
        lab.reopen(_version(2, _tasks(retired=("note",), took=(int, 0))), migrate=True)
    retired = _tasks(retired=("took",), note=str)
    for step in (_TO_MILLIS, DropField("tasks", "took")):
        with refused(SchemaError, "is retired, so no step"):
            lab.reopen(_version(2, retired, to_2=[step]), migrate=True)
    with refused(SchemaError, "is retired. Remove it"):
        _tasks(retired=("note",), note=str)


def a_value_that_only_a_newer_program_knows_names_its_field(lab: Lab) -> None:
    table = _tasks(state=Literal["new"])
    old, state = lab.repo(table, table.entity(1, "new")), col(table.entity.state)
    _add(lab.reopen(_version(2, _tasks(state=Literal["new", "held"])), migrate=True), 2, "held")
    expect(old.get(1), table.entity(1, "new"))
    rows = old.where()
    for read in (rows.all, lambda: rows.values(state), rows.group_by(state).all):
        with refused(SchemaVersionMismatch, "`Thing.state` has gained a value", found=2):
            read()
