"""Raising a version makes the safe changes, and nothing is guessed or half done."""

from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal

import attrs
from annotated_types import Ge, MaxLen

from keelstore import (
    AUTO,
    AddField,
    CheckViolation,
    ConvertField,
    Digits,
    DropField,
    DropTable,
    ForeignKeyViolation,
    Index,
    Ref,
    RenameField,
    RenameTable,
    Schema,
    SchemaError,
    Store,
    Table,
    UniqueViolation,
    col,
)
from keelstore_conformance import history
from keelstore_conformance.lab import Lab, expect, refused, schema_of, table_of
from keelstore_conformance.tables import (
    HINTS,
    ORDERED,
    Counter,
    Level,
    Point,
    Run,
    Sample,
    Step,
    at,
    varied,
)

_things = partial(table_of, "things")


def _begin(lab: Lab, table: Table, *rows: dict[str, Any], **settings: Any) -> None:
    lab.repo(table, *(table.entity(id=n, **row) for n, row in enumerate(rows)), **settings)


def _upgrade(lab: Lab, first: Table, *others: Table | type, **options: Any) -> Any:
    """Returns the first table's repository."""
    store = lab.upgrade(first, *others, **options)
    expect([status.drift for status in store.status()], [[]])
    return store.repo(first.entity)


def _rows(repo: Any) -> list[tuple[Any, ...]]:
    return [attrs.astuple(row, recurse=False)[1:] for row in repo.where().all()]


def _is_refused(lab: Lab, message: str, *tables: Any, steps: Any = ()) -> None:
    before = lab.store.status()
    with refused(SchemaError, message):
        _upgrade(lab, *tables, steps=steps)
    expect(lab.reopen(*lab.store.schemas).status(), before)


def a_fresh_install_of_every_type_has_no_drift(lab: Lab) -> None:
    text, time, real = col(Sample.text), col(Sample.time), col(Sample.real)
    rule = text.in_(["it's", "é\\"]) | (time > at(0)) | (real * 2 > -1)
    table = varied(Sample, indexes=[Index("-" + name) for name in ORDERED], checks={"rule": rule})
    (status,) = lab.open(table, Run, Step, clock=lambda: at(1)).status()
    expect((status.drift, status.history, status.pending, status.ok), ([], {1: at(1)}, [], True))


def new_optional_and_defaulted_fields_need_no_step(lab: Lab) -> None:
    _begin(lab, _things(), {}, clock=lambda: at(5))
    fields: dict[str, Any] = {}
    for version, (suffix, place) in enumerate((("none", None), ("0", 0), ("1", -1)), 2):
        for name, hint in HINTS.items():
            declared = (hint | None, None) if place is None else (hint, ORDERED[name][place])
            fields[f"{name}_{suffix}"] = declared
        repo = _upgrade(lab, _things(**fields), version=version)
        expect(_rows(repo), [tuple(default for _, default in fields.values())])


def a_factory_or_auto_default_fills_the_stored_rows(lab: Lab) -> None:
    _begin(lab, _things(), {}, {}, clock=lambda: at(5))
    repo = _upgrade(lab, _things(tags=(list[str], attrs.Factory(list)), seen=(datetime, AUTO)))
    expect(_rows(repo), [([], at(5))] * 2)


def limits_can_grow_and_an_enum_gain_a_value(lab: Lab) -> None:
    def table(a: int, b: Any, c: Any, digits: int, e: Any) -> Table:
        d = Annotated[Decimal, Digits(digits, 1)]
        things = _things(a=Annotated[str, MaxLen(a)], b=b, c=c, d=d, e=e)
        return varied(things, indexes=[Index("a", unique=True), Index("b")])

    old = table(3, Annotated[str, MaxLen(3)], Literal["x"], 2, int)
    new = table(300, str, Literal["x", "y" * 99], 9, int | None)
    narrow = ("a", "b", "x", Decimal("1.5"), 1)
    wide = ("a" * 300, "b" * 9_000, "y" * 99, Decimal("12345678.9"), None)
    lab.repo(old, old.entity(0, *narrow))
    repo = _upgrade(lab, new)
    repo.add(new.entity(1, *wide))
    expect(_rows(repo), [narrow, wide])


def a_key_can_grow_under_the_rows_that_refer_to_it(lab: Lab) -> None:
    def tables(length: int) -> list[Table]:
        parent = table_of("parents", id=Annotated[str, MaxLen(length)])
        child = table_of("children", parent=Annotated[str, MaxLen(length)])
        return [parent, varied(child, refs=[Ref("parent", parent.entity, on_delete="cascade")])]

    parent, child = tables(3)
    parents, children = lab.repos(parent, child)
    parents.add(parent.entity(id="a"))
    children.add(child.entity(id=1, parent="a"))
    parent, child = tables(500)
    parents = _upgrade(lab, parent, child)
    parents.add(parent.entity(id="b" * 500))
    expect(_rows(children := lab.store.repo(child.entity)), [("a",)])
    parents.delete("a")
    expect(_rows(children), [])


def constraints_can_be_added_and_dropped(lab: Lab) -> None:
    plain = _things(n=int, run=int)
    things, runs = lab.repos(plain, Run)
    runs.add(Run("a", id=1))
    things.add_many(plain.entity(id=n, n=n, run=1) for n in range(2))
    bounded = _things(n=Annotated[int, Ge(0)], run=int)
    strict = varied(bounded, indexes=[Index("n", unique=True)], refs=[Ref("run", Run)])
    repo = _upgrade(lab, strict, Run, Counter)
    breaches = [
        (CheckViolation, {"n": -1}),
        (UniqueViolation, {"n": 1}),
        (ForeignKeyViolation, {"run": 404}),
    ]
    for error, change in breaches:
        with refused(error):
            repo.update(0, **change)
    lab.store.repo(Counter).add(Counter("new table"))
    repo = _upgrade(lab, plain, Run, Counter, version=3)
    expect([repo.update(0, **change) for _, change in breaches], [True] * 3)


def a_new_constraint_is_first_tried_on_the_stored_rows(lab: Lab) -> None:
    things = partial(_things, n=int | None, s=str)
    _begin(lab, things(), *({"n": -n // 2 if n else None, "s": "x" * n} for n in range(9)))

    def fails(count: str, why: str, table: Table, **options: Any) -> None:
        _is_refused(lab, f"{count} of `things` would {why}", varied(table, **options), Run)

    bounded = things(n=Annotated[int, Ge(0)] | None, more=(int, 0))
    fails("8 rows", "fail the check `n_ge`. Keys: 1, 2, 3, 4, 5, ...", bounded)
    unique = [Index("n", unique=True)]
    fails("4 rows", "repeat another's `n`. Keys: 2, 4, 6, 8", things(), indexes=unique)
    fails("8 rows", "refer to no row by `n`", things(), refs=[Ref("n", Run)])
    fails("1 row", "not fit `n`. Keys: 0", things(n=int))
    fails("2 rows", "not fit `s`. Keys: 7, 8", things(s=Annotated[str, MaxLen(6)]))
    fails("7 rows", "not fit `s`", things(s=Literal["x", "xx"]))
    fails("8 rows", "repeat", things(k=(int, 0)), indexes=[Index("k", unique=True)])
    message = "3 rows of `things` cannot be converted. Keys: 0 (TypeError"
    step = ConvertField("things", "n", lambda n: 6 // (n + 1))
    _is_refused(lab, message, things(n=int), steps=[step])


def a_change_that_could_lose_data_is_refused_with_the_step_to_write(lab: Lab) -> None:
    _begin(lab, _things(n=int), {"n": 1})
    _is_refused(lab, 'DropField("things", "n")', _things())
    _is_refused(lab, 'RenameField("things", "n", ', _things(m=(int, 0)))
    _is_refused(lab, 'ConvertField("things", "n", ', _things(n=float))
    _is_refused(lab, 'AddField("things", "m", ', _things(n=int, m=int))
    _is_refused(lab, 'RenameTable("things", ', table_of("others", n=int))
    _is_refused(lab, "keys never do", varied(_things(n=int), key="n"))
    _is_refused(lab, "no field `m`", _things(n=int), steps=[ConvertField("things", "m", abs)])
    _is_refused(lab, "would overwrite", _things(n=int), steps=[AddField("things", "n", len)])


def fields_can_swap_names_or_be_dropped_and_begun_afresh(lab: Lab) -> None:
    _begin(lab, _things(a=int, b=int, c=int), {"a": 1, "b": 2, "c": 3})
    swap = [RenameField("things", *names) for names in (("a", "x"), ("b", "a"), ("x", "b"))]
    repo = _upgrade(lab, _things(a=int, b=int, c=(int, 0)), steps=[*swap, DropField("things", "c")])
    expect(_rows(repo), [(2, 1, 0)])


def a_conversion_sees_plain_values_and_may_return_typed_ones(lab: Lab) -> None:
    _begin(lab, _things(level=Level, data=dict), *[{"level": Level.LOW, "data": {"x": 7}}] * 2_100)
    steps = [
        AddField("things", "label", lambda r: f"{r['id'] > 0} {r['level']} {r['data']['x']}"),
        ConvertField("things", "level", {"low": Level.HIGH}.get),
        ConvertField("things", "data", lambda data: Point(data["x"] + 1)),
    ]
    rows = _rows(_upgrade(lab, _things(level=Level, data=Point, label=str), steps=steps))
    expect(rows, [(Level.HIGH, Point(8), f"{n > 0} low 7") for n in range(2_100)])


def a_table_can_take_the_name_that_another_gives_up(lab: Lab) -> None:
    _begin(lab, _things(n=Annotated[int, Ge(0)]), {"n": 1})
    kept, fresh = table_of("older", n=Annotated[int, Ge(0)]), _things(n=Annotated[int, Ge(0)])
    expect(_rows(_upgrade(lab, kept, fresh, steps=[RenameTable("things", "older")])), [(1,)])
    expect(_rows(_upgrade(lab, kept, steps=[DropTable("things")], version=3)), [(1,)])


def a_many_step_upgrade_ends_as_a_fresh_install_with_every_row(lab: Lab) -> None:
    lab.open()
    history.populate(lab.reopen(history.FIRST))
    history.verify(lab.reopen(history.LAST, migrate=True))


def going_version_by_version_ends_the_same(lab: Lab) -> None:
    lab.open(clock=lambda: at(0))
    history.populate(lab.reopen(history.FIRST))
    lab.reopen(history.MIDDLE, migrate=True)
    history.verify(lab.reopen(history.LAST, migrate=True))
    expect(lab.store.status()[0].history, {1: at(0), 2: at(0), 3: at(0)})


def a_dry_run_names_the_steps_and_changes_nothing(lab: Lab) -> None:
    _begin(lab, _things(a=int), {"a": 1})
    rename = RenameField("things", "a", "b")
    new = schema_of(_things(b=int, c=(int, 0)), Counter, version=2, steps=[rename])
    store, prefix = lab.store, lab.store.config.prefix
    steps = [
        f"create table {prefix}counters",
        f"{prefix}things: rename column a to b",
        f"{prefix}things: add column c",
    ]
    expect(store.migrate(new, dry_run=True), steps)
    (status,) = store.status(new)
    expect((status.found, status.pending, status.ok), (1, steps, False))
    expect(status.rows, {f"{prefix}things": 1})
    expect((store.migrate(new), store.migrate(new)), (steps, []))


def schemas_upgrade_in_the_order_of_their_references(lab: Lab) -> None:
    child = table_of("children", run=(int | None, None))
    lab.open()
    first = schema_of(child, name="child"), schema_of(name="parent")
    lab.reopen(*first).repo(child.entity).add(child.entity(id=1))
    child = varied(child, refs=[Ref("run", Run, on_delete="cascade")])
    second = schema_of(child, name="child", version=2), schema_of(Run, name="parent", version=2)
    store = lab.reopen(*second, migrate=True)
    store.repo(child.entity).update(1, run=store.repo(Run).add(Run("a")).id)
    third = schema_of(name="parent", version=3, steps=[DropTable("runs")])
    with refused(SchemaError):
        lab.reopen(third, migrate=True)
    store.repo(Run).where().delete()
    expect(store.repo(child.entity).where().count(), 0)


def _migrate(store: Store, _: int) -> list[str]:
    return store.migrate(history.LAST)


def of_eight_processes_that_migrate_at_once_one_does_the_work(lab: Lab) -> None:
    lab.open()
    history.populate(lab.reopen(history.FIRST))
    expect(sum(map(bool, lab.in_processes(8, _migrate))), 1)
    history.verify(lab.reopen(history.LAST))


def a_step_in_the_wrong_place_is_refused(lab: Lab) -> None:
    _begin(lab, _things(a=int), {"a": 1})
    convert, rename = ConvertField("things", "b", abs), RenameField("things", "a", "b")
    _is_refused(lab, "not there at that point", _things(b=int), steps=[convert, rename])
    misspelt = [RenameField("things", "aa", "b"), DropField("things", "a")]
    _is_refused(lab, "not there at that point", _things(b=(int, 0)), steps=misspelt)


def a_conversion_of_what_a_skipped_version_added_is_not_guessed(lab: Lab) -> None:
    _begin(lab, _things(), {})
    table, convert = _things(m=(int, 0)), ConvertField("things", "m", lambda m: m * 60)
    with refused(SchemaError):
        _upgrade(lab, table, steps=[convert], version=3)
    upgrades: dict[int, list[Any]] = {2: [AddField("things", "m", lambda _: 5)], 3: [convert]}
    store = lab.reopen(Schema("lab", version=3, tables=[table], upgrades=upgrades), migrate=True)
    expect(_rows(store.repo(table.entity)), [(300,)])


def a_documents_type_may_change_only_if_every_stored_one_reads_whole(lab: Lab) -> None:
    small = _things(x=int).entity
    _begin(lab, _things(data=small), {"data": small(id=1, x=7)})
    for hint in (_things(y=(int, 0)).entity, list[str], dict[str, str]):
        _is_refused(lab, "would be misread", _things(data=hint))
    large = _things(x=int, y=(int, 0)).entity
    with refused(SchemaError):
        lab.reopen(schema_of(_things(data=large)))
    expect(_rows(_upgrade(lab, _things(data=large))), [(large(id=1, x=7),)])


def a_table_that_refers_to_itself_can_be_renamed_and_converted(lab: Lab) -> None:
    def tree(name: str, hint: Any) -> Table:
        table = table_of(name, code=hint, up=hint | None)
        refs = [Ref("up", table.entity, to="code")]
        return varied(table, indexes=[Index("code", unique=True)], refs=refs)

    _begin(lab, tree("things", int), {"code": 1, "up": None}, {"code": 2, "up": 1})
    steps = [ConvertField("things", name, lambda n: n and f"#{n}") for name in ("code", "up")]
    repo = _upgrade(lab, tree("nodes", str), steps=[*steps, RenameTable("things", "nodes")])
    expect(_rows(repo), [("#1", None), ("#2", "#1")])
    with refused(ForeignKeyViolation):
        repo.delete(0)


def an_indexs_name_can_pass_to_another_table(lab: Lab) -> None:
    def tables(owner: str) -> list[Table]:
        named = {owner: [Index("n", name="by_n")]}
        return [varied(table_of(name, n=int), indexes=named.get(name, [])) for name in "ab"]

    lab.open(*tables("b"))
    _upgrade(lab, *tables("a"))
    _upgrade(lab, *tables("b"), version=3)
