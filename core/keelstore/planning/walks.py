"""Making an engine walk the index that serves an order.

Where another index serves the filter, a planner may prefer it, and then sorts every match. That
is right for one batch, but over a whole stream it takes quadratic time.
"""

from collections.abc import Collection

import attrs

from keelstore.query import logic
from keelstore.spi import access, plans
from keelstore.spi.access import conjuncts, pinned, serving_index, walk_direction
from keelstore.spi.tables import Column


def competing_conditions(plan: plans.Select) -> list[plans.Predicate]:
    """The conditions that could draw a planner away from the serving index."""
    if not plan.order or not (serving := serving_index(plan)):
        return []
    on_the_way = {plan.order[0].value.column, *(pinned(plan.where).keys() & serving.columns)}
    others = access.leading_columns(plan.table) - on_the_way
    return [
        part
        for part in conjuncts(plan.where)
        if not others.isdisjoint(plans.columns_in(part)) and not plans.has_subquery(part)
    ]


def along_the_index(plan: plans.Select) -> plans.Select:
    """The same rows in the same order, asked for in a way that no other index can answer."""
    where = hiding(plan, competing_conditions(plan))
    return attrs.evolve(plan, where=where, order=_index_order(plan, pinned(where)))


def hiding(plan: plans.Select, hidden: Collection[plans.Predicate]) -> plans.Predicate:
    """The plan's `where`, with some of its parts in a form that no index can answer."""
    if not hidden:
        return plan.where
    rest = [part for part in conjuncts(plan.where) if part not in hidden]
    return logic.all_of(*rest, access.hidden(plan.table, logic.all_of(*hidden)))


def _index_order(plan: plans.Select, fixed: Collection[Column]) -> tuple[plans.Order, ...]:
    """The plan's order, with the terms that it left out because a hidden condition pins them."""
    serving = serving_index(plan)
    assert serving
    terms = serving.ending_with(plan.table.key)
    backwards = walk_direction(terms, plan.order, pinned(plan.where)) < 0
    last = [term.column for term in terms].index(plan.order[-1].value.column)
    return tuple(
        plans.Order(plans.Stored(term.column), term.descending != backwards)
        for term in terms[: last + 1]
        if term.column not in fixed
    )
