"""Keyset paging: the rows that follow a position in an order, and cursors that name one."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import attrs
import msgspec
from msgspec import MsgspecError

from keelstore.entities.fields import Slot
from keelstore.errors import InvalidValue
from keelstore.planning import selects, walks
from keelstore.planning.model import Model, Prepared
from keelstore.query import logic
from keelstore.spi import plans
from keelstore.spi.backend import Row
from keelstore.spi.tables import MAX_SORTED_LENGTH, Column

Position = tuple[Any, ...]


def sort_columns(order: Sequence[plans.Order]) -> list[Column]:
    """The column behind each term of an order, which is one or the start of one."""
    return [column for term in order for column in plans.columns_in(term.value)]


def position_of(entity: object, columns: Sequence[Column]) -> Position:
    values = [(getattr(entity, column.field), column) for column in columns]
    return tuple(v[:MAX_SORTED_LENGTH] if v and column.is_long else v for v, column in values)


def after(
    model: Model,
    selection: selects.Selection,
    absent: tuple[bool, ...],
    walk: bool,
    columns: tuple[Column, ...],
) -> list[Prepared[plans.Select]]:
    """The plans that read on from a position. Its values other than None are bound last."""
    binder = selects.binder_for(model)
    whole = selects.bind_select(model, selection, columns, binder)
    if walk:
        whole = walks.along_the_index(whole)
    ranges = ranges_after(whole, absent, len(binder.slots))
    for column, is_none in zip(sort_columns(whole.order), absent, strict=True):
        if not is_none:
            binder.param(Slot(field := model.fields[column.field], field.operand))
    prepared = model.prepare(whole, binder)
    return [attrs.evolve(prepared, plan=plan) for plan in ranges]


def ranges_after(whole: plans.Select, absent: Sequence[bool], first: int) -> list[plans.Select]:
    """Plans whose rows, one plan after another, are those past a position.

    No single predicate is an index range on every engine. Each of these is one, whatever the
    directions and wherever the position holds None: tie on the first terms, pass on the next.
    The position's other values are the parameters from `first` on.
    """
    ties: list[plans.Predicate] = []
    ranges: list[plans.Predicate] = []
    indexes = count(first)
    for term, is_none in zip(whole.order, absent, strict=True):
        value = term.value
        if is_none:
            tie: plans.Predicate = plans.IsNull(value)
            beyond = [] if term.descending else [logic.is_none(value, negated=True)]
        else:
            mark = plans.Param(value.column, next(indexes))
            tie = plans.Compare("==", value, mark)
            beyond = [plans.Compare("<" if term.descending else ">", value, mark)]
            beyond += [plans.IsNull(value)] if term.descending and value.type.nullable else []
        ranges[:0] = [logic.all_of(*ties, step, whole.where) for step in beyond]
        ties.append(tie)
    return [attrs.evolve(whole, where=where) for where in ranges]


def first_rows(ranges: Iterable[Sequence[Row]], limit: int) -> list[Row]:
    """Draws on only as many of the ranges as it needs."""
    rows: list[Row] = []
    for some in ranges:
        rows += some
        if len(rows) >= limit:
            return rows[:limit]
    return rows


class Cursors:
    """Writes and reads the positions in one order."""

    def __init__(self, model: Model, plan: plans.Select) -> None:
        self._columns = sort_columns(plan.order)
        self._fields = [model.fields[column.field] for column in self._columns]
        terms = [(c.field, t.descending) for c, t in zip(self._columns, plan.order, strict=True)]
        self._fingerprint = zlib.crc32(repr((plan.table.label, terms)).encode())

    def write(self, entity: object) -> str:
        position = zip(self._fields, position_of(entity, self._columns), strict=True)
        values = [None if value is None else field.operand(value) for field, value in position]
        text = base64.urlsafe_b64encode(msgspec.json.encode([self._fingerprint, *values]))
        return text.decode().rstrip("=")

    def read(self, cursor: str) -> Position:
        with suppress(ValueError, TypeError, KeyError, RecursionError, MsgspecError, InvalidValue):
            data = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=list)
            fingerprint, *values = data
            position = []
            for field, value in zip(self._fields, values, strict=True):
                if value is not None:
                    value = msgspec.convert(value, field.column.kind.type)
                    value = field.read(value) if field.read else value
                field.storable(value)
                position.append(value)
            if fingerprint == self._fingerprint:
                return tuple(position)
        raise InvalidValue(
            "after", "`after` is not a cursor of this query. Pass a page's `next` unchanged."
        )
