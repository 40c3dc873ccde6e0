"""Writes of several statements, with the outcome of writing the rows one by one."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import groupby
from typing import Any, Protocol, TypeGuard

from keelstore.entities.codegen import BATCH_ROWS
from keelstore.entities.fields import Field
from keelstore.errors import ForeignKeyViolation, UsageError
from keelstore.planning import cascades, selects, writes
from keelstore.planning.model import Model, Prepared, zipped
from keelstore.planning.writes import Changes, Overwrite
from keelstore.query.nodes import Node
from keelstore.query.terms import CONSTANT, Term, reads_related
from keelstore.runtime.sending import Rows, send
from keelstore.spi import plans
from keelstore.spi.attempts import atomic, in_order
from keelstore.spi.backend import Params, Session
from keelstore.spi.derived import unique_columns


def is_in_hand(entities: object) -> TypeGuard[Sequence[Any]]:
    """If so, going through them runs none of the caller's code, which might use the store."""
    return type(entities) in (list, tuple)


def can_replay(items: object) -> bool:
    return isinstance(items, Collection) and not isinstance(items, Iterator)


class Batches(Protocol):
    """Another way to encode each batch of an insert, and then to send it."""

    def encode(self, entities: Iterable[Any], now: datetime | None) -> list[Params]: ...

    def insert(self, session: Session, prepared: Prepared[plans.Insert], extra: Params) -> int: ...


def insert_all(
    session: Session,
    model: Model,
    batches: Batches | None,
    entities: Iterable[Any],
    on: tuple[str, ...] | None = None,
    overwrite: Overwrite | None = None,
    constants: tuple[Any, ...] = (),
) -> int:
    """Insert entities, and return how many were new.

    Those in hand get a transaction only if they make several batches. Others must be in one.
    """
    if not isinstance(entities, Iterable):
        raise UsageError(
            f"Expected entities in a list or other iterable, got {type(entities).__name__}."
        )
    model.updates += overwrite is not None
    touch = overwrite is not None and model.table.touch is not None
    now = model.now() if model.needs_time or touch else None
    constants += (now,) if touch else ()
    # Bad arguments are refused even if there turn out to be no entities.
    model.planned(writes.insert, (), on, overwrite).bind(constants)
    runs: Iterable[tuple[tuple[Field, ...], Iterator[Any]]] = [((), iter(entities))]
    if model.auto:
        runs = groupby(entities, model.still_auto)
    count, is_first = 0, True
    with ExitStack() as stack:
        for auto, run in runs:
            prepared = model.planned(writes.insert, auto, on, overwrite)
            extra = prepared.bind(constants)
            while rows := (batches or model).encode(run, now):
                if is_first and is_in_hand(entities) and len(rows) < len(entities):
                    stack.enter_context(atomic(session))
                is_first = False
                if batches:
                    count += batches.insert(session, prepared, extra)
                else:
                    count += send(session, "insert_many", prepared, rows, extra)
    return count


def split(model: Model, changes: Mapping[str, Any]) -> tuple[Changes, tuple[Any, ...]]:
    """The terms and the constants of some changes, with the `touch` field among them."""
    if not changes:
        raise UsageError("There is nothing to change. Give at least one `field=value`.")
    model.updates += 1
    terms: list[tuple[str, Term]] = []
    constants: list[Any] = []
    for name, value in changes.items():
        if isinstance(value, Node):
            terms.append((name, value.term))
            constants += value.values
        else:
            terms.append((name, CONSTANT))
            constants.append(value)
    if (touch := model.table.touch) and touch not in changes:
        terms.append((touch, CONSTANT))
        constants.append(model.now())
    return tuple(terms), tuple(constants)


def update_keys(
    session: Session, model: Model, terms: Changes, constants: tuple[Any, ...], keys: Sequence[Any]
) -> int:
    prepared = model.planned(writes.update, terms, "keys")
    params = prepared.bind(constants)

    def apply(some: Sequence[Any]) -> Any:
        return send(session, "update", prepared, (*params, model.encode_keys(some)))

    step = 1 if writes.depends_on_order(prepared.plan) else BATCH_ROWS
    return sum(in_order(session, keys[at : at + step], apply) for at in range(0, len(keys), step))


def update_each(session: Session, model: Model, changes: Mapping[Any, Mapping[str, Any]]) -> int:
    """Give each key its own changes, in one statement for each run of like changes."""
    if not isinstance(changes, Mapping) or not all(
        isinstance(c, Mapping) for c in changes.values()
    ):
        raise UsageError("`update_many` takes a dict of the form `{key: {field: value}}`.")
    unique = {column.field for column in unique_columns(model.spec)}
    independent = all(map(unique.isdisjoint, changes.values()))
    runs: list[tuple[Prepared[plans.Update], list[Any]]] = []
    joinable: dict[Changes, tuple[Prepared[plans.Update], list[Any]]] = {}
    for key, own in changes.items():
        terms, constants = split(model, own)
        if terms not in joinable:
            if not independent:
                joinable.clear()
            joinable[terms] = model.planned(writes.update, terms, "key"), []
            runs.append(joinable[terms])
        prepared, rows = joinable[terms]
        rows.append(prepared.bind(constants + model.key_parts(key)))
    if len(runs) > 1 or len(changes) > BATCH_ROWS:
        # Each statement locks its own rows in key order, so rivals could cross between two.
        locks = model.planned(selects.keys_in_order)
        send(session, "select", locks, (model.encode_keys(list(changes)),))
    return sum(
        send(session, "update_many", prepared, rows[at : at + BATCH_ROWS])
        for prepared, rows in runs
        for at in range(0, len(rows), BATCH_ROWS)
    )


def reads_other_rows(changes: Mapping[str, Any]) -> bool:
    terms = tuple([value.term for value in changes.values() if isinstance(value, Node)])
    return bool(terms) and reads_related(terms)


def new_values(session: Session, rows: Rows, changes: Mapping[str, Any]) -> dict[Any, Any]:
    """For changes that read other rows, what each key is to get."""
    model, width = rows.model, len(rows.model.key)
    terms, _ = split(model, changes)
    select, places, fields = model.planned(writes.new_values, terms, rows.selection)
    worked_out = {name: value for name, value in changes.items() if isinstance(value, Node)}
    constants = [constant for value in worked_out.values() for constant in value.values]
    found = send(session, "select", select, select.bind((*rows.constants, *constants)))
    lists = [select.read(found, *each) for each in zip(places, fields, strict=True)]
    each_row = [
        {**changes, **dict(zip(worked_out, values, strict=True))}
        for values in zip(*lists[width:], strict=True)
    ]
    return dict(zip(zipped(lists[:width]), each_row, strict=True))


def delete_keys(session: Session, model: Model, keys: Sequence[Any]) -> int:
    """Delete rows, with the cascades that the engine is not left to do."""
    clears, removals = model.planned(cascades.steps)
    encoded = model.encode_keys(keys)
    for clear in clears:
        last = clear.changes[-1]
        encode = model.codec(last.column).encode or (lambda time: time)
        touched = isinstance(last.value, plans.Param)
        session.update(clear, (encoded, encode(model.now())) if touched else (encoded,))
    try:
        counts = [session.delete(plan, (encoded,)) for plan in removals]
    except ForeignKeyViolation as error:
        # As with the engine's own cascade, the error names the table that the caller did.
        raise ForeignKeyViolation(model.spec.label) from error.__cause__
    return counts[-1]
