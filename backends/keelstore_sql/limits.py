"""Stopping at a limit, on an engine that would join another table first and sort every match.

Walking the order's index is far quicker if matches are common, and far slower if they are rare.
So a short stretch of the index is tried, then a longer one, and only then the join.
"""

from typing import NamedTuple

import attrs

from keelstore.spi import MAX_INT, Column, access, conjuncts, pinned, plans
from keelstore_sql.dialect import Dialect

_SHORTEST_STRETCH = 256
_ROWS_PER_MATCH = 8
#: How many times longer the second stretch is.
GROWTH = 16


class Walk(NamedTuple):
    #: The first column of the order.
    column: Column
    #: For each stretch, a plan that gives that column's value at its end, or None if there is none.
    ends: list[plans.Aggregate]
    #: The plan for the whole index, and for the rows before a value that is bound last.
    whole: plans.Select
    until: plans.Select


def walk(dialect: Dialect, plan: plans.Select, params: int) -> Walk | None:
    """None if the plan is best sent as it is."""
    parts, fixed, table = conjuncts(plan.where), pinned(plan.where), plan.table
    joins = {p: test for p in parts if isinstance(p, dialect.joins_first) and (test := _per_row(p))}
    term = next((each for each in plan.order if each.value.column not in fixed), None)
    if not (plan.limit and joins and term) or plan.claim_by or term.value.type.nullable:
        return None
    if not (index := access.serving_index(plan)):
        return None
    column, hidden = term.value.column, access.hidden(table, plans.And(tuple(joins.values())))
    rest = (*[part for part in parts if part not in joins], hidden)
    columns = [each.column for each in index.ending_with(table.key)]
    walked = columns[: columns.index(column) + 1]
    ranges = plans.And(tuple(part for part in parts if access.bounded_column(part) in walked))

    def end(rows: int) -> plans.Aggregate:
        key = plans.Select(table, table.key, ranges, plan.order, limit=1, offset=rows)
        where = plans.In(tuple(map(plans.Stored, table.key)), key)
        return plans.Aggregate(table, where, (), (plans.call("min", [term.value], column.type),))

    rows = max(_ROWS_PER_MATCH * (plan.limit + plan.offset), _SHORTEST_STRETCH)
    before = plans.Compare(">" if term.descending else "<", term.value, plans.Param(column, params))
    return Walk(
        column,
        [end(each) for each in (rows, rows * GROWTH) if each <= MAX_INT],
        attrs.evolve(plan, where=plans.And(rest)),
        attrs.evolve(plan, where=plans.And((before, *rest))),
    )


def _per_row(part: plans.Predicate) -> plans.Predicate | None:
    """The same test as one lookup for each row, if an index serves that."""
    match part:
        case plans.Exists(_, False):
            return part
        case plans.In([plans.Stored(own)], plans.Select(limit=None, offset=0) as rows, False):
            if rows.columns[0] in access.leading_columns(rows.table):
                link = plans.Compare("==", plans.Stored(rows.columns[0]), plans.Stored(own, 1))
                return plans.Exists(attrs.evolve(rows, where=plans.And((link, rows.where))))
    return None
