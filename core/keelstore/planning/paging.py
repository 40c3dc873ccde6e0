"""Keyset paging: the rows that follow a position in an order, and cursors that name one."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import attrs
import msgspec

from keelstore.entities.fields import Slot
from keelstore.errors import InvalidValue
from keelstore.planning import selects, walks
from keelstore.planning.model import Model, Prepared
from keelstore.query import logic
from keelstore.spi import plans
from keelstore.spi.backend import Params, Row, Session
from keelstore.spi.tables import MAX_SORTED_LENGTH, Column

Position = tuple[Any, ...]


def position_of(entity: object, order: Sequence[plans.Order]) -> Position:
    values = [(getattr(entity, term.value.column.field), term.value.column) for term in order]
    return tuple(v[:MAX_SORTED_LENGTH] if v and column.is_long else v for v, column in values)


def after(
    model: Model,
    selection: selects.Selection,
    values: tuple[Any, ...],
    position: Position,
    walk: bool = False,
    columns: tuple[Column, ...] = (),
) -> tuple[list[Prepared[plans.Select]], Params]:
    """The call to `read_ranges` that reads on from a position."""
    absent = tuple(value is None for value in position)
    ranges = model.planned(_ranges_after, selection, absent, walk, columns)
    marks = [value for value in position if value is not None]
    return ranges, ranges[0].bind((*values, *marks)) if ranges else ()


def _ranges_after(
    model: Model,
    selection: selects.Selection,
    absent: tuple[bool, ...],
    walk: bool,
    columns: tuple[Column, ...],
) -> list[Prepared[plans.Select]]:
    """Plans whose rows, one plan after another, are those past a position.

    No single predicate is an index range on every engine. Each of these is one, whatever the
    directions and wherever the position holds None: tie on the first terms, pass on the next.
    """
    binder = selects.binder_for(model)
    whole = selects.bind_select(model, selection, columns or model.spec.columns, binder)
    if walk:
        whole = walks.along_the_index(whole)
    ties: list[plans.Predicate] = []
    ranges: list[plans.Predicate] = []
    for term, is_none in zip(whole.order, absent, strict=True):
        value, field = term.value, model.fields[term.value.column.field]
        if is_none:
            tie: plans.Predicate = plans.IsNull(value)
            beyond = [] if term.descending else [logic.is_none(value, negated=True)]
        else:
            mark = binder.param(Slot(field, field.operand))
            tie = plans.Compare("==", value, mark)
            beyond = [plans.Compare("<" if term.descending else ">", value, mark)]
            beyond += [plans.IsNull(value)] if term.descending and field.column.nullable else []
        ranges[:0] = [logic.all_of(*ties, step, whole.where) for step in beyond]
        ties.append(tie)
    prepared = model.prepare(whole, binder)
    return [attrs.evolve(prepared, plan=attrs.evolve(whole, where=where)) for where in ranges]


def read_ranges(session: Session, call: tuple[list[Prepared[plans.Select]], Params]) -> list[Row]:
    ranges, params = call
    rows: list[Row] = []
    for prepared in ranges:
        rows += prepared.select(session, params)
        if len(rows) >= (limit := prepared.plan.limit or 0):
            return rows[:limit]
    return rows


def _fingerprint(plan: plans.Select) -> int:
    terms = [(term.value.column.field, term.descending) for term in plan.order]
    return zlib.crc32(repr((plan.table.label, terms)).encode())


def write_cursor(model: Model, plan: plans.Select, position: Position) -> str:
    fields = [model.fields[term.value.column.field] for term in plan.order]
    values = [None if v is None else f.operand(v) for f, v in zip(fields, position, strict=True)]
    return (
        base64.urlsafe_b64encode(msgspec.json.encode([_fingerprint(plan), *values]))
        .decode()
        .rstrip("=")
    )


def read_cursor(model: Model, plan: plans.Select, cursor: str) -> Position:
    try:
        fingerprint, *values = msgspec.json.decode(
            base64.urlsafe_b64decode(cursor + "=="), type=list
        )
        position = []
        for term, value in zip(plan.order, values, strict=True):
            field = model.fields[term.value.column.field]
            if value is not None:
                value = msgspec.convert(value, field.column.kind.type)
                value = field.read(value) if field.read else value
            field.storable(value)
            position.append(value)
        if fingerprint == _fingerprint(plan):
            return tuple(position)
    except (ValueError, TypeError, KeyError, RecursionError, msgspec.MsgspecError, InvalidValue):
        pass
    raise InvalidValue(
        "after", "`after` is not a cursor of this query. Pass a page's `next` unchanged."
    )
