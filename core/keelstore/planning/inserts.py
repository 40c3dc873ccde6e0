"""Plans for adding entities."""

from typing import NamedTuple

from keelstore.entities.fields import Field, Slot
from keelstore.errors import UsageError
from keelstore.planning.model import Model, Prepared
from keelstore.planning.support import require
from keelstore.query.bind import Binder
from keelstore.query.terms import Term
from keelstore.spi import plans
from keelstore.spi.functions import NUMBERS
from keelstore.spi.tables import IndexSpec


class Overwrite(NamedTuple):
    """What an upsert does to a stored row."""

    only: tuple[str, ...] | None
    increment: tuple[str, ...]
    where: Term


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
    require(model.backend, (changes, where), "an upsert")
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
            sides: list[plans.Value] = [plans.Stored(column), plans.Incoming(column)]
            total = plans.call("+", sides, column.type)
            if column.nullable:
                # A None on one side adds nothing, where plain addition would wipe the count.
                total = plans.call("coalesce", [total, *sides], column.type)
            changes.append(plans.Change(column, total))
        elif wanted and name != table.touch:
            changes.append(plans.Change(column, plans.Incoming(column)))
    if table.touch:
        touched = model.fields[table.touch]
        changes.append(plans.Change(touched.column, binder.param(Slot(touched, touched.storable))))
    return tuple(changes)
