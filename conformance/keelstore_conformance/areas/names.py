"""Any name that can be declared works, with no prefix to hide behind."""

from datetime import date
from typing import Annotated

import attrs
from annotated_types import Ge, MaxLen

from keelstore import (
    AUTO,
    CheckViolation,
    ConvertField,
    Index,
    InvalidValue,
    Ref,
    RenameField,
    Schema,
    Store,
    Table,
    UniqueViolation,
    col,
    count,
    incoming,
    when,
)
from keelstore_conformance.lab import Lab, expect, ids, matches, refused, schema_of, table_of
from keelstore_conformance.tables import BATCH_SIZES, varied

#: Words that an engine gives a meaning, or that a statement might take for an alias.
_TABLES = (
    *("excluded", "batch", "found", "inner_row", "old_row", "packed", "v0", "new", "old"),
    *("dual", "temp", "unnest", "text", "select", "keelstore_rebuilt"),
)
_COLUMNS = (
    *("p0", "p1", "v0", "v", "value", "key", "json", "rowid", "oid", "true", "false", "null"),
    *("excluded", "batch", "packed", "count", "check", "collate", "autoincrement", "row_end"),
    *("keelstore_moving_0", "keelstore_moving_1"),
)
_COUNT = Annotated[int, Ge(0)]
_NOTE = Annotated[str, MaxLen(9)] | None


@attrs.frozen
class _Thing:
    id: int
    n: _COUNT = 0
    m: int = 0
    note: _NOTE = None


def _use_every_statement(store: Store) -> None:
    repo, id_, n, m = store.repo(_Thing), col(_Thing.id), col(_Thing.n), col(_Thing.m)
    for size in BATCH_SIZES:
        keys = range(size)
        repo.where().delete()
        expect(repo.add_missing([_Thing(key, 5, key) for key in keys]), size)
        repo.upsert([_Thing(key, 1) for key in keys], only=(), increment="n")
        repo.upsert([_Thing(key, 7) for key in keys], only="n", where=n < incoming(_Thing.n))
        expect(repo.update_many({key: {"n": m, "m": n + key} for key in keys}), size)
        expect(repo.get_many(keys), {key: _Thing(key, key, 7 + key) for key in keys})
    expect(repo.where(id_ > 3).update(n=m, m=n), size - 4)
    expect(repo.where(n.in_(repo.where(id_ > 3).select(n))).delete(), size - 4)
    matches(repo, n.in_(repo.where(id_ < 2).select(id_)), [0, 1])
    expect(ids(repo.where().order_by(m.desc()).limit(2)), [3, 2])
    expect(repo.where().limit(3).group_by(col(_Thing.note)).aggregate(k=count()).all()[0].k, 3)
    expect([thing.id for thing in repo.where().limit(1).claim(note="taken")], [0])
    expect([status.drift for status in store.status()], [[]])


def _holds_up(lab: Lab, name: str, columns: dict[str, str] | None = None) -> None:
    """Use a table. If a name is like those of an upgrade's stand-ins, rename its columns too."""
    with lab.unprefixed(Table(_Thing, name, key="id", columns=columns)) as store:
        if store is None:
            return
        _use_every_statement(store)
        if not any(each.startswith("keelstore_") for each in (name, *(columns or {}).values())):
            return
        swap = [RenameField(name, *pair) for pair in (("n", "x"), ("m", "n"), ("x", "m"))]
        swapped = table_of(name, m=(_COUNT, 0), n=(int, 0), note=(_NOTE, None))
        table = varied(swapped, columns=columns)
        later = Schema(store.schemas[0].name, version=2, tables=[table], upgrades={2: swap})
        upgraded = store.with_schemas(later, migrate=True)
        expect(upgraded.repo(table.entity).get(3), table.entity(3, m=3, n=10))


def a_table_may_have_a_name_that_sql_uses(lab: Lab) -> None:
    for name in _TABLES:
        _holds_up(lab, name)


def a_column_may_have_a_name_that_sql_uses(lab: Lab) -> None:
    names = _COLUMNS * 2
    for at in range(0, len(_COLUMNS), 2):
        columns = dict(zip(("id", "n", "m", "note"), names[at : at + 4], strict=True))
        _holds_up(lab, "kc_columns", columns)


def a_table_or_an_index_may_have_a_name_that_an_engine_would_make_up(lab: Lab) -> None:
    runs = table_of("kc_runs", id=(int, AUTO), day=(date | None, None))
    for name, index in (("kc_runs_id_seq", "fts_doc_id_index"), ("kc_more", "kc_runs_id_seq")):
        things = Table(_Thing, name, key="id", indexes=[Index("m", unique=True, name=index)])
        with lab.unprefixed(runs, things) as store:
            if store is None:
                continue
            repo = store.repo(run := runs.entity)
            first = repo.add(run())
            repo.add(run(first.id + 10))
            expect(repo.add(run()).id > first.id + 10, True)
            with refused(UniqueViolation, fields=("m",)):
                store.repo(_Thing).add_many([_Thing(1), _Thing(2)])


_OWNERS = Table(_Thing, "owners", key="id")
_JOB, _JOB_RUN = (
    varied(table_of(name, **{f: _COUNT}), indexes=[Index(f, unique=True)], refs=[Ref(f, _Thing)])
    for name, f in (("job", "run_owner"), ("job_run", "owner"))
)


def _keeps_them_apart(store: Store) -> None:
    store.repo(_Thing).add(_Thing(1))
    for entity, field in ((_JOB.entity, "run_owner"), (_JOB_RUN.entity, "owner")):
        store.repo(entity).add(entity(1, 1))
        with refused(UniqueViolation, fields=(field,)):
            store.repo(entity).add(entity(2, 1))
    expect([status.drift for status in store.status()], [[]] * len(store.schemas))


def tables_and_fields_may_join_into_the_same_words(lab: Lab) -> None:
    names = ("job_pkey", "job_run_owner_key", "job_run_owner_fkey")
    namesakes = [table_of(name, x=_COUNT) for name in names]
    _keeps_them_apart(lab.open(_OWNERS, _JOB_RUN, _JOB, *namesakes))
    lab.reopen(schema_of(*namesakes, _JOB, _JOB_RUN, _OWNERS))


def schemas_that_are_opened_apart_may_join_into_the_same_words(lab: Lab) -> None:
    (owners,) = lab.open(_OWNERS).schemas
    runs, jobs = (Schema(table.name, version=1, tables=[table]) for table in (_JOB_RUN, _JOB))
    for schema in (runs, jobs, runs, jobs):
        lab.reopen(owners, schema)
    _keeps_them_apart(lab.reopen(owners, jobs, runs))


def a_later_version_leaves_the_stored_names_as_they_are(lab: Lab) -> None:
    name = f"{lab.open(_OWNERS, _JOB_RUN).config.prefix}job_run"
    before = lab.store.live_tables()[name]
    later = lab.upgrade(_OWNERS, _JOB, _JOB_RUN).schemas
    expect(lab.store.live_tables()[name], before)
    _keeps_them_apart(lab.reopen(*later))


def the_checks_on_columns_types_may_join_into_the_same_words(lab: Lab) -> None:
    short = (Annotated[str, MaxLen(1)], "")
    tables = [
        table_of("a", b__c=short),
        table_of("a__b", c=short),
        Table(_Thing, "a_", key="id", checks={"b__c": col(_Thing.m) < 1}),
    ]
    store, entity = lab.reopen(*lab.open(*tables).schemas), tables[1].entity
    store.repo(entity).add(entity(1))
    with refused(InvalidValue, field="c"):
        store.repo(entity).update(1, c=when(col(entity.id) == 1, "long", col(entity.c)))
    store.repo(_Thing).add(_Thing(1))
    with refused(CheckViolation, constraint="b__c"):
        store.repo(_Thing).update(1, m=1)
    expect([status.drift for status in store.status()], [[]])


def a_column_may_have_the_name_of_an_upgrades_spare_one(lab: Lab) -> None:
    table = Table(_Thing, "things", key="id", columns={"m": "keelstore_spare_0"})
    lab.repo(table, _Thing(1, 2, 3))
    store = lab.upgrade(table, steps=[ConvertField("things", "n", lambda n: 2 * n)])
    expect(store.repo(_Thing).get(1), _Thing(1, 4, 3))
