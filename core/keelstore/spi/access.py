"""What an index can do for a plan."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

from keelstore.spi import plans
from keelstore.spi.tables import Column, IndexSpec, IndexTerm, TableSpec


def conjuncts(where: plans.Predicate) -> tuple[plans.Predicate, ...]:
    """The predicates that must all hold."""
    return where.parts if isinstance(where, plans.And) else (where,)


def pinned(where: plans.Predicate) -> dict[Column, plans.Value]:
    """The columns that have one and the same value in every matching row."""
    values: dict[Column, plans.Value] = {}
    for part in conjuncts(where):
        match part:
            case plans.Compare("==", plans.Stored(column, 0), plans.Param() | plans.Const() as v):
                values[column] = v
            case plans.IsNull(plans.Stored(column, 0), False):
                values[column] = plans.Const(column, None)
    return values


def bounded_column(part: plans.Predicate) -> Column | None:
    """The column that a predicate holds to one range of an index, if it does."""
    match part:
        case plans.Compare(operator, plans.Stored(column, 0), plans.Param()) if operator != "!=":
            return column
        case plans.IsNull(plans.Stored(column, 0), False):
            return column
    return None


def leading_columns(table: TableSpec) -> set[Column]:
    """Those that an index starts with."""
    return {index.columns[0] for index in (table.primary, *table.indexes)}


def hidden(table: TableSpec, where: plans.Predicate) -> plans.Predicate:
    """The same test, in a form that no index or join can answer."""
    key = table.key[0]
    # No planner looks inside a `when`, and each takes "is not None" to hold for most rows.
    if_matched = plans.call("when", [where, plans.Stored(key), plans.Const(key, None)], key.type)
    return plans.IsNull(if_matched, negated=True)


def walk_direction(
    terms: Sequence[IndexTerm], order: Sequence[plans.Order], fixed: Collection[Column]
) -> int:
    """1 if walking an index forwards gives the order, -1 if backwards does, else 0."""
    walked = list(terms)
    while walked and walked[0].column in fixed:
        del walked[0]
    free = [term for term in walked if term.column not in fixed]
    wanted = [term for term in order if term.value not in [*map(plans.Stored, fixed)]]
    if [term.value for term in wanted] != [plans.Stored(t.column) for t in free[: len(wanted)]]:
        return 0
    flipped = {a.descending != b.descending for a, b in zip(wanted, free, strict=False)}
    return 0 if len(flipped) > 1 else -1 if True in flipped else 1


def serving_index(plan: plans.Select) -> IndexSpec | None:
    """The index that yields the plan's rows in order, and passes over the fewest others."""
    table, fixed = plan.table, pinned(plan.where)
    serving = [
        index
        for index in (table.primary, *table.indexes)
        if not any(term.prefix for term in index.terms)
        and walk_direction(index.ending_with(table.key), plan.order, fixed)
    ]
    return max(
        serving, key=lambda i: (i.columns[0] in fixed, len(fixed.keys() & i.columns)), default=None
    )


def listed_index(plan: plans.Select | plans.Update | plans.Delete) -> IndexSpec | None:
    """The index in which a plan only looks a list up. A scan would wait for any locked row."""
    match plan.where:
        case plans.In(values, plans.Param(), False):
            for index in (plan.table.primary, *plan.table.indexes):
                if values == tuple(map(plans.Stored, index.columns[: len(values)])):
                    return index
    return None


def among(columns: Sequence[Column]) -> plans.In:
    """Whether a row's values in some columns are in the list that is the first parameter."""
    return plans.In(tuple(map(plans.Stored, columns)), plans.Param(columns[0], 0))


def values_of(columns: Sequence[Column]) -> Callable[[Sequence[Any]], Any]:
    """Picks some columns from a whole row: one bare, or several as a tuple."""
    return itemgetter(*(column.position for column in columns))


def has_none(values: Any) -> bool:
    return None in values if type(values) is tuple else values is None
