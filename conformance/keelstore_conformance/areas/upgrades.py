"""Raising a version makes the safe changes, and nothing is guessed or half done."""

from datetime import datetime
from decimal import Decimal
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
from keelstore_conformance.lab import Lab, Mismatch, expect, refused
from keelstore_conformance.tables import (
    COUNTERS,
    ORDERED,
    RUNS,
    SAMPLES,
    STEPS,
    Counter,
    Level,
    Point,
    Run,
    Sample,
    at,
)


def _things(name: str = "things", options: Any = None, /, **fields: Any) -> Table:
    """A table with an `id`, and fields given as a type or as a type and a default."""
    pairs = {
        k: v if isinstance(v, tuple) else (v, attrs.NOTHING)
        for k, v in {"id": int, **fields}.items()
    }
    made = {k: attrs.field(type=hint, default=default) for k, (hint, default) in pairs.items()}
    entity = attrs.make_class("Thing", made, slots=True, frozen=True, kw_only=True)
    return Table(entity, name, **{"key": "id", **(options(entity) if options else {})})


def _begin(lab: Lab, table: Table, *rows: dict[str, Any], **settings: Any) -> None:
    lab.repo(table, *(table.entity(id=n, **row) for n, row in enumerate(rows)), **settings)


def _upgrade(lab: Lab, *tables: Table, steps: Any = (), version: int = 2) -> Any:
    """Returns the first table's repository."""
    store = lab.reopen(
        Schema("lab", version=version, tables=tables, upgrades={version: steps}), migrate=True
    )
    expect([status.drift for status in store.status()], [[]])
    return store.repo(tables[0].entity)


def _rows(repo: Any) -> list[tuple[Any, ...]]:
    return [attrs.astuple(row, recurse=False)[1:] for row in repo.where().all()]


def _is_refused(lab: Lab, message: str, *tables: Table, steps: Any = ()) -> None:
    before = lab.store.status()
    try:
        _upgrade(lab, *tables, steps=steps)
    except SchemaError as error:
        if message not in str(error):
            raise Mismatch(f"a message with {message!r}", str(error)) from error
    else:
        raise Mismatch("SchemaError", "no error")
    expect(lab.reopen(*lab.store.schemas).status(), before)


def a_fresh_install_of_every_type_has_no_drift(lab: Lab) -> None:
    rule = (
        col(Sample.text).in_(["it's", "é\\"])
        | (col(Sample.time) > at(0))
        | (col(Sample.real) * 2 > -1)
    )
    table = Table(
        Sample,
        "samples",
        key="id",
        indexes=[Index("-" + name) for name in ORDERED],
        checks={"rule": rule},
    )
    (status,) = lab.open(table, RUNS, STEPS, clock=lambda: at(1)).status()
    expect((status.drift, status.history, status.pending, status.ok), ([], {1: at(1)}, [], True))


def new_optional_and_defaulted_fields_need_no_step(lab: Lab) -> None:
    _begin(lab, _things(), {}, clock=lambda: at(5))
    hints = {name: SAMPLES.fields[name].hint for name in ORDERED} | {
        "price": Annotated[Decimal, Digits(18, 2)]
    }
    for version in (2, 3, 4):
        fields = {
            f"{n}_{e}".replace("-", "").lower(): (hints[n] | None, None)
            if e is None
            else (hints[n], v[e])
            for e in [None, 0, -1][: version - 1]
            for n, v in ORDERED.items()
        }
        expect(
            _rows(_upgrade(lab, _things(**fields), version=version)),
            [tuple(d for _, d in fields.values())],
        )


def a_factory_or_auto_default_fills_the_stored_rows(lab: Lab) -> None:
    _begin(lab, _things(), {}, {}, clock=lambda: at(5))
    repo = _upgrade(lab, _things(tags=(list[str], attrs.Factory(list)), seen=(datetime, AUTO)))
    expect(_rows(repo), [([], at(5))] * 2)


def limits_can_grow_and_an_enum_gain_a_value(lab: Lab) -> None:
    old = {
        "a": Annotated[str, MaxLen(3)],
        "b": Annotated[str, MaxLen(3)],
        "c": Literal["x"],
        "d": Annotated[Decimal, Digits(2, 1)],
        "e": int,
    }
    new = {
        "a": Annotated[str, MaxLen(300)],
        "b": str,
        "c": Literal["x", "y" * 99],
        "d": Annotated[Decimal, Digits(9, 1)],
        "e": int | None,
    }

    def indexed(_: type) -> dict[str, Any]:
        return {"indexes": [Index("a", unique=True), Index("b")]}

    _begin(
        lab,
        _things("things", indexed, **old),
        {"a": "a", "b": "b", "c": "x", "d": Decimal("1.5"), "e": 1},
    )
    repo, wide = (
        _upgrade(lab, table := _things("things", indexed, **new)),
        ("a" * 300, "b" * 9_000, "y" * 99, Decimal("12345678.9"), None),
    )
    repo.add(table.entity(id=1, **dict(zip(new, wide, strict=True))))
    expect(_rows(repo), [("a", "b", "x", Decimal("1.5"), 1), wide])


def a_key_can_grow_under_the_rows_that_refer_to_it(lab: Lab) -> None:
    def tables(length: int) -> list[Table]:
        parent = _things("parents", id=Annotated[str, MaxLen(length)])
        ref = Ref("parent", parent.entity, on_delete="cascade")
        return [
            parent,
            _things("children", lambda _: {"refs": [ref]}, parent=Annotated[str, MaxLen(length)]),
        ]

    parent, child = tables(3)
    store = lab.open(parent, child)
    store.repo(parent.entity).add(parent.entity(id="a"))
    store.repo(child.entity).add(child.entity(id=1, parent="a"))
    parent, child = tables(500)
    parents = _upgrade(lab, parent, child)
    parents.add(parent.entity(id="b" * 500))
    expect(_rows(children := lab.store.repo(child.entity)), [("a",)])
    parents.delete("a")
    expect(_rows(children), [])


def constraints_can_be_added_and_dropped(lab: Lab) -> None:
    plain = _things(n=int, run=int)
    store = lab.open(plain, RUNS)
    store.repo(Run).add(Run("a", id=1))
    store.repo(plain.entity).add_many(plain.entity(id=n, n=n, run=1) for n in range(2))
    strict = _things(
        "things",
        lambda _: {"indexes": [Index("n", unique=True)], "refs": [Ref("run", Run)]},
        n=Annotated[int, Ge(0)],
        run=int,
    )
    repo = _upgrade(lab, strict, RUNS, COUNTERS)
    breaches = [
        (CheckViolation, {"n": -1}),
        (UniqueViolation, {"n": 1}),
        (ForeignKeyViolation, {"run": 404}),
    ]
    for error, change in breaches:
        with refused(error):
            repo.update(0, **change)
    lab.store.repo(Counter).add(Counter("new table"))
    repo = _upgrade(lab, plain, RUNS, COUNTERS, version=3)
    expect([repo.update(0, **change) for _, change in breaches], [True] * 3)


def a_new_constraint_is_first_tried_on_the_stored_rows(lab: Lab) -> None:
    _begin(
        lab,
        _things(n=int | None, s=str),
        *({"n": -n // 2 if n else None, "s": "x" * n} for n in range(9)),
    )
    cases: list[tuple[str, Table]] = [
        (
            "8 rows of `things` would fail the check `n_ge`. Keys: 1, 2, 3, 4, 5, ...",
            _things(n=Annotated[int, Ge(0)] | None, s=str, more=(int, 0)),
        ),
        (
            "4 rows of `things` would repeat another's `n`. Keys: 2, 4, 6, 8",
            _things(
                "things", lambda _: {"indexes": [Index("n", unique=True)]}, n=int | None, s=str
            ),
        ),
        (
            "8 rows of `things` would refer to no row by `n`",
            _things("things", lambda _: {"refs": [Ref("n", Run)]}, n=int | None, s=str),
        ),
        ("1 row of `things` would not fit `n`. Keys: 0", _things(n=int, s=str)),
        (
            "2 rows of `things` would not fit `s`. Keys: 7, 8",
            _things(n=int | None, s=Annotated[str, MaxLen(6)]),
        ),
        ("7 rows of `things` would not fit `s`", _things(n=int | None, s=Literal["x", "xx"])),
        (
            "8 rows of `things` would repeat",
            _things(
                "things",
                lambda _: {"indexes": [Index("k", unique=True)]},
                n=int | None,
                s=str,
                k=(int, 0),
            ),
        ),
    ]
    for message, table in cases:
        _is_refused(lab, message, table, RUNS)
    step = ConvertField("things", "n", lambda n: 6 // (n + 1))
    _is_refused(
        lab,
        "3 rows of `things` cannot be converted. Keys: 0 (TypeError",
        _things(n=int, s=str),
        steps=[step],
    )


def a_change_that_could_lose_data_is_refused_with_the_step_to_write(lab: Lab) -> None:
    _begin(lab, _things(n=int), {"n": 1})
    _is_refused(lab, 'DropField("things", "n")', _things())
    _is_refused(lab, 'RenameField("things", "n", ', _things(m=(int, 0)))
    _is_refused(lab, 'ConvertField("things", "n", ', _things(n=float))
    _is_refused(lab, 'AddField("things", "m", ', _things(n=int, m=int))
    _is_refused(lab, 'RenameTable("things", ', _things("others", n=int))
    _is_refused(lab, "keys never do", _things("things", lambda _: {"key": "n"}, n=int))
    _is_refused(lab, "no field `m`", _things(n=int), steps=[ConvertField("things", "m", abs)])
    _is_refused(lab, "would overwrite", _things(n=int), steps=[AddField("things", "n", len)])


def fields_can_swap_names_or_be_dropped_and_begun_afresh(lab: Lab) -> None:
    _begin(lab, _things(a=int, b=int, c=int), {"a": 1, "b": 2, "c": 3})
    swap = [RenameField("things", *names) for names in (("a", "x"), ("b", "a"), ("x", "b"))]
    expect(
        _rows(
            _upgrade(
                lab, _things(a=int, b=int, c=(int, 0)), steps=[*swap, DropField("things", "c")]
            )
        ),
        [(2, 1, 0)],
    )


def a_conversion_sees_plain_values_and_may_return_typed_ones(lab: Lab) -> None:
    _begin(lab, _things(level=Level, data=dict), *[{"level": Level.LOW, "data": {"x": 7}}] * 2_100)
    steps = [
        AddField(
            "things", "label", lambda row: f"{row['id'] > 0} {row['level']} {row['data']['x']}"
        ),
        ConvertField("things", "level", {"low": Level.HIGH}.get),
        ConvertField("things", "data", lambda data: Point(data["x"] + 1)),
    ]
    rows = _rows(_upgrade(lab, _things(level=Level, data=Point, label=str), steps=steps))
    expect(rows, [(Level.HIGH, Point(8), f"{n > 0} low 7") for n in range(2_100)])


def a_table_can_take_the_name_that_another_gives_up(lab: Lab) -> None:
    _begin(lab, _things(n=Annotated[int, Ge(0)]), {"n": 1})
    kept, fresh = _things("older", n=Annotated[int, Ge(0)]), _things(n=Annotated[int, Ge(0)])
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
    new = Schema(
        "lab",
        version=2,
        tables=[_things(b=int, c=(int, 0)), COUNTERS],
        upgrades={2: [RenameField("things", "a", "b")]},
    )
    store, prefix = lab.store, lab.store.config.prefix
    steps = [
        f"create table {prefix}counters",
        f"{prefix}things: rename column a to b",
        f"{prefix}things: add column c",
    ]
    expect(store.migrate(new, dry_run=True), steps)
    (status,) = store.status(new)
    expect(
        (status.found, status.pending, status.rows, status.ok),
        (1, steps, {f"{prefix}things": 1}, False),
    )
    expect((store.migrate(new), store.migrate(new)), (steps, []))


def schemas_upgrade_in_the_order_of_their_references(lab: Lab) -> None:
    lab.open()
    child = _things("children", run=(int | None, None))
    lab.reopen(
        Schema("child", version=1, tables=[child]), Schema("parent", version=1, tables=[])
    ).repo(child.entity).add(child.entity(id=1))
    child = _things(
        "children",
        lambda _: {"refs": [Ref("run", Run, on_delete="cascade")]},
        run=(int | None, None),
    )
    store = lab.reopen(
        Schema("child", version=2, tables=[child]),
        Schema("parent", version=2, tables=[RUNS]),
        migrate=True,
    )
    store.repo(child.entity).update(1, run=store.repo(Run).add(Run("a")).id)
    with refused(SchemaError):
        lab.reopen(
            Schema("parent", version=3, tables=[], upgrades={3: [DropTable("runs")]}), migrate=True
        )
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
    _is_refused(
        lab,
        "not there at that point",
        _things(b=(int, 0)),
        steps=[RenameField("things", "aa", "b"), DropField("things", "a")],
    )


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
        lab.reopen(Schema("lab", version=1, tables=[_things(data=large)]))
    expect(_rows(_upgrade(lab, _things(data=large))), [(large(id=1, x=7),)])


def a_table_that_refers_to_itself_can_be_renamed_and_converted(lab: Lab) -> None:
    def tree(name: str, hint: Any) -> Table:
        def options(entity: type) -> dict[str, Any]:
            return {"indexes": [Index("code", unique=True)], "refs": [Ref("up", entity, to="code")]}

        return _things(name, options, code=hint, up=hint | None)

    _begin(lab, tree("things", int), {"code": 1, "up": None}, {"code": 2, "up": 1})
    steps = [ConvertField("things", name, lambda n: n and f"#{n}") for name in ("code", "up")]
    repo = _upgrade(lab, tree("nodes", str), steps=[*steps, RenameTable("things", "nodes")])
    expect(_rows(repo), [("#1", None), ("#2", "#1")])
    with refused(ForeignKeyViolation):
        repo.delete(0)


def an_indexs_name_can_pass_to_another_table(lab: Lab) -> None:
    def tables(owner: str) -> list[Table]:
        named = {"indexes": [Index("n", name="by_n")]}
        return [_things(name, (lambda _: named) if name == owner else None, n=int) for name in "ab"]

    lab.open(*tables("b"))
    _upgrade(lab, *tables("a"))
    _upgrade(lab, *tables("b"), version=3)
