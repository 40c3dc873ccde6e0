"""An index that is partial or holds a path changes no answer, unless it is unique."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Annotated, Any

import attrs
from annotated_types import MaxLen

from keelstore import (
    ConvertField,
    DropField,
    Index,
    Ref,
    RenameField,
    RenameTable,
    SchemaError,
    SchemaVersionMismatch,
    Table,
    UniqueViolation,
    Unsupported,
    UsageError,
    col,
    count,
)
from keelstore_conformance.lab import Lab, expect, ids, matches, refused, schema_of, table_of
from keelstore_conformance.tables import ORDERED, Sample, field, varied


@attrs.frozen
class Task:
    id: int
    owner: Annotated[str, MaxLen(20)] | None = None
    state: Annotated[str, MaxLen(20)] = "open"
    rank: int | None = None
    data: dict[str, Any] | None = None


_STATE, _OWNER, _RANK = col(Task.state), col(Task.owner), col(Task.rank)
_OPEN = _STATE == "open"
_MODEL, _SIZE = col(Task.data).at("model").as_(str), col(Task.data).at("sizes", 0).as_(int)
_ONE_OPEN = Index("owner", unique=True, where=_OPEN)
_ONE_MODEL = Index(_MODEL, unique=True, name="model")
_repeating = partial(refused, UniqueViolation, table="tasks")


def _tasks(*indexes: Index) -> Table:
    return Table(Task, "tasks", key="id", indexes=indexes)


def _no_drift(lab: Lab) -> None:
    expect([status.drift for status in lab.store.status()], [[]])


def _or_unsupported(check: Callable[[Lab], None]) -> Callable[[Lab], None]:
    """Only an engine can keep values unique. A backend that cannot must say so."""

    @wraps(check)
    def run(lab: Lab) -> None:
        with suppress(Unsupported):
            check(lab)

    return run


def a_partial_index_hides_no_row(lab: Lab) -> None:
    table = _tasks(
        Index("-rank", where=_OPEN),
        Index("owner", where=_STATE.in_(["open", "it's {0} %s \\"]) & (_RANK > 1)),
        Index("state", where=_OWNER == None),
    )
    states = ["open", "done", "open", "it's {0} %s \\", "open"]
    repo = lab.repo(table, *(Task(n, "a" * n or None, s, n or None) for n, s in enumerate(states)))
    matches(repo, _RANK >= 1, [1, 2, 3, 4])
    matches(repo, _STATE == "done", [1])
    for state, found in [("open", [4, 2, 0]), ("done", [1]), ("open", [4, 2, 0])]:
        expect(ids(repo.where(col(Task.state) == state).order_by(_RANK.desc())), found)
    for listed, least, found in [(states[3:], 1, [2, 3, 4]), (states, 0, [1, 2, 3, 4])]:
        matches(repo, _STATE.in_(listed) & (col(Task.rank) > least), found)
    expect(repo.where(_OPEN, _RANK < 3).update(state="done"), 1)
    repo.update(1, state="open")
    expect(ids(repo.where(_OPEN).order_by(_RANK.desc())), [4, 1, 0])
    expect(repo.where(_OPEN, _RANK > 0).delete(), 2)
    expect(repo.where(_OPEN).count(), 1)
    _no_drift(lab)


def an_index_on_a_path_limits_no_document(lab: Lab) -> None:
    odd = col(Task.data).at('it\'s "{0}" %s $.\\ é')
    table = _tasks(
        Index(_MODEL, name="model"),
        Index("state", _SIZE.desc(), name="size"),
        Index(odd.as_(float), odd.as_(bool), name="odd", where=odd.exists()),
    )
    long = "".join(chr(0x10000 + n * n % 50_000) for n in range(3_000))
    documents: list[Any] = [
        {"model": "a", "sizes": [2**62]},
        {"model": "A", "sizes": [1.5], 'it\'s "{0}" %s $.\\ é': 2},
        {"model": long + "x", "sizes": ["1"], 'it\'s "{0}" %s $.\\ é': True},
        {"model": long + "y", "sizes": [-1]},
        {"model": 1, "sizes": [10**30]},
        {"model": "a\0", "sizes": {"0": 1}, "other": "\0"},
        None,
    ]
    repo = lab.repo(table, *(Task(n, data=data) for n, data in enumerate(documents)))
    matches(repo, _MODEL == "a", [0])
    matches(repo, _MODEL.in_(["A", long + "y"]), [1, 3])
    matches(repo, _MODEL == None, [4, 5, 6])
    matches(repo, _OPEN & (_SIZE < 5), [3])
    matches(repo, odd.exists() & (odd.as_(float) == 2), [1])
    expect(ids(repo.where(_OPEN).order_by(_SIZE.desc()).limit(2)), [0, 3])
    repo.where(_MODEL == "a").update(data={"model": "A"}, rank=_SIZE)
    expect(repo.get(0), Task(0, rank=2**62, data={"model": "A"}))
    groups = repo.where(_MODEL < "b").group_by(model=_MODEL).aggregate(n=count())
    expect([*map(tuple, groups)], [("A", 2)])
    expect(tuple(repo.where().aggregate(low=_SIZE.min(), middle=_SIZE.median())), (-1, -1.0))
    _no_drift(lab)


@_or_unsupported
def a_partial_unique_index_binds_only_its_rows(lab: Lab) -> None:
    repo = lab.repo(_tasks(_ONE_OPEN), Task(0, "a"), Task(1, "a", "done"), Task(2), Task(3))
    repo.add(Task(4, "a", "done"))
    for write in (
        lambda: repo.add(Task(5, "a")),
        lambda: repo.add_many([Task(5, "b"), Task(6, "b")]),
        lambda: repo.add_missing([Task(5, "b"), Task(6, "a")]),
        lambda: repo.upsert([Task(5, "a", rank=1)]),
        lambda: repo.upsert([Task(2, "b"), Task(1, "a")]),
        lambda: repo.update(1, state="open"),
        lambda: repo.where(_OWNER == None).update(owner="b"),
    ):
        with _repeating(fields=("owner",)):
            write()
    expect(repo.where().values(_RANK), [None] * 5)
    # A batch acts as its rows in order, so one may take what an earlier one gave up.
    repo.upsert([Task(0, "a", "done"), Task(4, "a")])
    repo.upsert([Task(4, "a", "done"), Task(1, "a")])
    repo.update_many({1: {"state": "done"}, 0: {"state": "open"}})
    with _repeating(fields=("owner",)):
        repo.update_many({4: {"state": "open"}, 0: {"state": "done"}})
    expect(ids(repo.where(_OPEN, _OWNER == "a")), [0])
    _no_drift(lab)


@_or_unsupported
def a_condition_may_test_a_field_of_any_type(lab: Lab) -> None:
    chosen = {name: values[-1] for name, values in ORDERED.items()}
    indexes = [
        Index("id", "number", unique=True, name=f"by_{name}", where=field(name) == value)
        for name, value in chosen.items()
    ]
    repo = lab.repo(varied(Sample, indexes=indexes), Sample(0, **chosen), Sample(1))
    for name, value in chosen.items():
        matches(repo, field(name) == value, [0])
    _no_drift(lab)


@_or_unsupported
def one_of_several_rivals_gets_into_a_partial_unique_index(lab: Lab) -> None:
    repo = lab.repo(_tasks(_ONE_OPEN), *(Task(n, "a", "done") for n in range(4)))

    def reopen(number: int) -> None:
        with suppress(UniqueViolation):
            repo.update(number, state="open")

    lab.in_threads(4, reopen)
    expect(repo.where(_OPEN).count(), 1)


@_or_unsupported
def such_indexes_outlast_cascades_and_changes_to_other_fields(lab: Lab) -> None:
    parents, odd = table_of("parents"), "it's \\ é \U0001f600"

    def children(**more: Any) -> Table:
        fields = {"parent": int, "other": int | None, "state": str, "data": dict[str, Any]}
        entity = table_of("children", **fields, **more).entity
        is_chosen = (col(entity.state) == odd) & (col(entity.parent) > 0)
        indexes = [
            Index("parent", unique=True, where=is_chosen),
            Index("other", where=col(entity.other) != None),
            Index(col(entity.data).at(odd).as_(str), unique=True, name="odd"),
        ]
        refs = [
            Ref("parent", parents.entity, on_delete="cascade"),
            Ref("other", parents.entity, on_delete="set_null"),
        ]
        return Table(entity, "children", key="id", indexes=indexes, refs=refs)

    first, second = children(gone=int), children(added=(bool, True))
    owners, repo = lab.repos(parents, first)
    owners.add_many(map(parents.entity, [1, 2, 3]))
    repo.add_many(first.entity(n, n, 3 - n, odd, {odd: str(n)}, 0) for n in (1, 2))
    store = lab.upgrade(parents, second, steps=[DropField("children", "gone")])
    repo, child = store.repo(second.entity), second.entity
    with refused(UniqueViolation, fields=("parent",)):
        repo.add(child(3, 1, None, odd, {}))
    with refused(UniqueViolation, fields=(f"data.{odd}",)):
        repo.add(child(3, 3, None, odd, {odd: "1"}))
    store.repo(parents.entity).delete(1)
    repo.add(child(3, 3, 3, odd, {odd: "1"}))
    matches(repo, col(child.other) != None, [3])
    matches(repo, col(child.data).at(odd).as_(str) == "2", [2])
    _no_drift(lab)


@_or_unsupported
def an_update_moves_rows_in_and_out_of_an_index_in_key_order(lab: Lab) -> None:
    table = _tasks(Index("rank", unique=True, where=_STATE == _OWNER))
    repo = lab.repo(table, Task(1, "a", "a", 7))
    # Added last, so that an engine's own order is not the key's.
    repo.add(Task(0, "b", "a", 7))
    with _repeating(fields=("rank",)):
        repo.where().update(state="b")
    repo.update_many({1: {"owner": "b"}, 0: {"owner": "a"}})
    expect(repo.where().update(state="b"), 2)


@_or_unsupported
def a_unique_path_compares_whole_values_of_its_type(lab: Lab) -> None:
    table = _tasks(_ONE_MODEL, Index("owner", _SIZE, unique=True, name="size", where=_OPEN))
    models = ["a", "A", "a ", "\\141", "x" * 5_000, "x" * 5_000 + "y", 1, 1, None, None]
    repo = lab.repo(table, *(Task(n, data={"model": model}) for n, model in enumerate(models)))
    for model in ("a", "\\141", "x" * 5_000):
        with _repeating(fields=("data.model",)):
            repo.add(Task(20, data={"other": 1, "model": model}))
    repo.add_many(Task(30 + n, "a", data={"sizes": [v]}) for n, v in enumerate([1, "1", True, 2]))
    repo.add(Task(40, "a", "done", data={"sizes": [1]}))
    with _repeating(fields=("owner", "data.sizes.0")):
        repo.update(33, data={"sizes": [1, 2]})
    repo.upsert([Task(1, data={"model": "b"}), Task(0, data={"model": "A"})])
    matches(repo, _MODEL == "A", [0])
    _no_drift(lab)


def _reports_in_order(lab: Lab) -> None:
    repo, data = lab.store.repo(Task), {"model": "m", "sizes": [1]}
    repo.add(Task(0, "a", rank=1, data=data))
    for task, fields in [
        (Task(0, "a", rank=1, data=data), ("id",)),
        (Task(1, "a", rank=1, data=data), ("rank",)),
        (Task(1, "a", data=data), ("owner",)),
        (Task(1, data=data), ("data.sizes.0",)),
    ]:
        with _repeating(fields=fields):
            repo.add(task)


_IN_ANY_ORDER = [_ONE_MODEL, _ONE_OPEN, Index(_SIZE, unique=True, name="size")]


@_or_unsupported
def plain_unique_indexes_are_reported_first_and_text_paths_last(lab: Lab) -> None:
    lab.open(_tasks(*_IN_ANY_ORDER, Index("rank", unique=True)))
    _reports_in_order(lab)


@_or_unsupported
def that_order_holds_whichever_index_came_first(lab: Lab) -> None:
    lab.open(_tasks(_IN_ANY_ORDER[2]))
    lab.upgrade(_tasks(_IN_ANY_ORDER[2], Index("rank", unique=True)))
    lab.upgrade(_tasks(*_IN_ANY_ORDER, Index("rank", unique=True)), version=3)
    _reports_in_order(lab)


@_or_unsupported
def a_partial_unique_index_identifies_no_row(lab: Lab) -> None:
    table = _tasks(Index("rank", unique=True, where=_OPEN))
    repo = lab.repo(table, *(Task(n, None, "done", 1) for n in range(3)), Task(3, rank=1))
    with refused(UsageError, "`on` must name"):
        repo.upsert([Task(5, rank=1)], on="rank")
    with refused(UsageError, "`claim` needs an index"), lab.store.transaction():
        repo.where().order_by(_RANK).limit(1).claim(owner="a")
    first = repo.where().order_by(_RANK).page(2)
    second = repo.where().order_by(_RANK).page(2, first.next)
    expect([task.id for task in (*first.items, *second.items)], [0, 1, 2, 3])
    expect(repo.where(_RANK == 1).update(owner="a"), 4)


def an_upgrade_adds_changes_and_drops_such_indexes(lab: Lab) -> None:
    lab.repo(_tasks(), Task(0, rank=1, data={"model": "a", "sizes": [3]}), Task(1, None, "done", 1))
    versions = [
        [Index("rank", where=_OPEN), Index(_MODEL, name="path")],
        [Index("rank", where=~_OPEN), Index(_SIZE, name="path")],
        [Index("rank", name="path")],
    ]
    for version, indexes in enumerate(versions, 2):
        with refused(SchemaError, "Raise that"):
            lab.reopen(schema_of(_tasks(*indexes), version=version - 1))
        repo = lab.upgrade(_tasks(*indexes), version=version).repo(Task)
        matches(repo, _OPEN & (_RANK == 1), [0])
        matches(repo, (_MODEL == "a") & (_SIZE == 3), [0])
        _no_drift(lab)


def an_index_whose_terms_change_places_is_the_same_index(lab: Lab) -> None:
    lab.open(_tasks(Index("rank", where=_STATE.in_(["a", "b"]) & (_OWNER != None))))
    lab.reopen(schema_of(_tasks(Index("rank", where=(_OWNER != None) & _STATE.in_(["b", "a"])))))
    _no_drift(lab)


def a_running_store_stops_only_when_a_path_loses_its_index(lab: Lab) -> None:
    by_model = Index(_MODEL, name="model")
    running = lab.repo(_tasks(by_model, Index("rank", where=_OPEN)), Task(0, data={"model": "a"}))
    lab.upgrade(_tasks(by_model, Index("rank", where=~_OPEN), Index(_SIZE, name="size")))
    running.add(Task(1, rank=1, data={"model": "a", "sizes": [2]}))
    matches(running, _OPEN & (_RANK == 1), [1])
    matches(lab.store.repo(Task), _SIZE == 2, [1])
    lab.upgrade(_tasks(), version=3)
    with refused(SchemaVersionMismatch):
        running.where(_MODEL == "a").all()


@_or_unsupported
def a_new_unique_index_is_tried_on_the_rows_that_it_would_hold(lab: Lab) -> None:
    same = {"model": "m"}
    lab.repo(_tasks(), Task(0, "a", data=same), Task(1, "a", "done", data=same), Task(2, "a", "x"))
    lab.upgrade(_tasks(_ONE_OPEN, Index(_SIZE, unique=True, name="size")))
    with refused(SchemaError, "1 row of `tasks` would repeat another's `data.model`. Keys: 1"):
        lab.upgrade(_tasks(_ONE_MODEL), version=3)
    problem = "1 row of `tasks` would repeat another's `owner`. Keys: 2"
    with refused(SchemaError, problem):
        lab.upgrade(_tasks(Index("owner", unique=True, where=_STATE != "done")), version=3)
    reopened = ConvertField("tasks", "state", lambda state: state.replace("x", "open"))
    with refused(SchemaError, problem):
        lab.upgrade(_tasks(_ONE_OPEN), steps=[reopened], version=3)
    with _repeating(fields=("owner",)):
        lab.store.repo(Task).update(1, state="open")


@_or_unsupported
def such_an_index_follows_renamed_and_converted_fields(lab: Lab) -> None:
    def version(name: str, flag: str, document: str) -> Table:
        entity = table_of(name, **{flag: bool, document: dict[str, Any]}).entity
        path = col(getattr(entity, document)).at("n").as_(int)
        index = Index(path, unique=True, name="n", where=col(getattr(entity, flag)) == True)
        return Table(entity, name, key="id", indexes=[index])

    first = version("things", "live", "data")
    lab.repo(first, first.entity(0, True, {"n": 1}))
    renames = [RenameField("things", "live", "shown"), RenameField("things", "data", "body")]
    upgrades: list[tuple[str, list[Any], int]] = [
        ("things", renames, 1),
        ("things", [ConvertField("things", "body", lambda body: {"n": body["n"] + 1})], 2),
        ("items", [RenameTable("things", "items")], 2),
    ]
    for number, (name, steps, taken) in enumerate(upgrades, 2):
        table = version(name, "shown", "body")
        repo = lab.upgrade(table, steps=steps, version=number).repo(table.entity)
        repo.add(table.entity(number, False, {"n": taken}))
        with refused(UniqueViolation, fields=("body.n",)):
            repo.update(number, shown=True)
        _no_drift(lab)
