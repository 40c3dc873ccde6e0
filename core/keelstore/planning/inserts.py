"""Plans for adding entities, and the batches that feed them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import Any, NamedTuple, TypeGuard

from keelstore.entities.fields import Field, Slot
from keelstore.errors import UsageError
from keelstore.planning.model import Model, Prepared
from keelstore.query.bind import NUMBERS, Binder
from keelstore.query.expressions import Shape
from keelstore.spi import plans
from keelstore.spi.attempts import atomic
from keelstore.spi.backend import Params, Session
from keelstore.spi.tables import IndexSpec


class Overwrite(NamedTuple):
    """The shape of an upsert."""

    only: tuple[str, ...] | None
    increment: tuple[str, ...]
    where: Shape


def insert(
    model: Model,
    auto: tuple[Field, ...],
    on: tuple[str, ...] | None = None,
    overwrite: Overwrite | None = None,
) -> Prepared[plans.Insert]:
    """The plan for entities whose `auto` fields are still `AUTO`."""
    binder = Binder(model.fields, first=len(model.fields), allow_incoming=True, writes=True)
    index = None if on is None else _unique_index(model, on, auto)
    changes: tuple[plans.Change, ...] = ()
    where: plans.Predicate = plans.TRUE
    if overwrite and on:
        if overwrite.where is not None:
            where = binder.condition(overwrite.where)
        for field in auto:
            if field.column.generated and plans.Incoming(field.column) in plans.walk(where):
                raise field.invalid("is still `AUTO`, so `incoming` has no value for it")
        changes = _overwrites(model, auto, on, overwrite, binder)
    generate = any(field.column.generated for field in auto)
    return model.prepare(plans.Insert(model.spec, generate, index, changes, where), binder)


def _unique_index(model: Model, on: tuple[str, ...], auto: tuple[Field, ...]) -> IndexSpec:
    fields = [model.fields.named(name) for name in on]
    for field in fields:
        if field in auto:
            raise field.invalid(
                "is still `AUTO`, so it matches no row. Set it, or match `on` a unique field"
            )
    for index in model.spec.uniques:
        if set(index.columns) == {field.column for field in fields}:
            return index
    raise UsageError(
        f"`on` must name the key of `{model.table.name}` or a unique index, and ({', '.join(on)}) "
        "is neither. Add `Index(..., unique=True)`."
    )


def _overwrites(
    model: Model, auto: tuple[Field, ...], on: tuple[str, ...], overwrite: Overwrite, binder: Binder
) -> tuple[plans.Change, ...]:
    only, increment, _ = overwrite
    table, kept = model.table, {*model.table.key, *on}
    for name in (*(only or ()), *increment):
        field = model.fields.named(name)
        if name in kept:
            raise field.invalid("identifies the row, so `upsert` never changes it")
        if name in increment and (field.column.kind not in NUMBERS or field.column.choices):
            raise field.invalid("is not a number, so it cannot be in `increment`")
    changes = []
    for name, field in model.fields.items():
        column = field.column
        # A time that is still `AUTO` is that of the insert, which a stored row already has.
        wanted = field not in auto and (name not in kept if only is None else name in only)
        if name in increment:
            binder.calculated.append(field)
            total = plans.Arithmetic(column, "+", plans.Stored(column), plans.Incoming(column))
            changes.append(
                plans.Change(column, _skipping_none(total) if column.nullable else total)
            )
        elif wanted and name != table.touch:
            changes.append(plans.Change(column, plans.Incoming(column)))
    if table.touch:
        touched = model.fields[table.touch]
        changes.append(plans.Change(touched.column, binder.param(Slot(touched, touched.storable))))
    return tuple(changes)


def _skipping_none(total: plans.Arithmetic) -> plans.Value:
    """A None on one side adds nothing, where plain addition would wipe the count."""
    return plans.Coalesce(total.column, (total, total.left, total.right))


def is_in_hand(entities: object) -> TypeGuard[Sequence[Any]]:
    """If so, going through them runs none of the caller's code, which might use the store."""
    return type(entities) in (list, tuple)


def write_all(
    session: Session,
    model: Model,
    entities: Iterable[Any],
    on: tuple[str, ...] | None = None,
    overwrite: Overwrite | None = None,
    constants: tuple[Any, ...] = (),
) -> int:
    """Insert entities, and return how many were new.

    Those in hand get a transaction only if they make several batches. Others must be in one.
    """
    count, batches = 0, _batches(model, entities, on, overwrite, constants)
    with ExitStack() as stack:
        for number, (prepared, rows, extra) in enumerate(batches):
            if number == 0 and is_in_hand(entities) and len(rows) < len(entities):
                stack.enter_context(atomic(session))
            count += prepared.apply(session.insert_many, rows, extra)
    return count


def _batches(
    model: Model,
    entities: Iterable[Any],
    on: tuple[str, ...] | None,
    overwrite: Overwrite | None,
    constants: tuple[Any, ...],
) -> Iterator[tuple[Prepared[plans.Insert], list[Params], Params]]:
    if not isinstance(entities, Iterable):
        raise UsageError(
            f"Expected entities in a list or other iterable, got {type(entities).__name__}."
        )
    model.updates += overwrite is not None
    touch = overwrite is not None and model.table.touch is not None
    now = model.now() if model.needs_time or touch else None
    constants += (now,) if touch else ()
    # Bad arguments are refused even if there turn out to be no entities.
    model.planned(insert, (), on, overwrite).bind(constants)
    runs: Iterable[tuple[tuple[Field, ...], Iterator[Any]]] = [((), iter(entities))]
    if model.auto:
        runs = groupby(entities, model.still_auto)
    for auto, run in runs:
        prepared: Prepared[plans.Insert] = model.planned(insert, auto, on, overwrite)
        extra = prepared.bind(constants)
        while rows := model.encode(run, now):
            yield prepared, rows, extra
