"""Making an engine walk the index that serves an order.

Where another index serves the filter, a planner may prefer it, and then sorts every match. That
is right for one batch, but over a whole stream it takes quadratic time.
"""

import attrs

from keelstore.query import logic
from keelstore.spi import plans
from keelstore.spi.access import conjuncts, pinned
from keelstore.store import selects


def detours(plan: plans.Select) -> list[plans.Predicate]:
    """The conditions that could draw a planner away from the serving index."""
    if not plan.order or not (serving := selects.serving_index(plan)):
        return []
    on_the_way = {plan.order[0].value.column, *(pinned(plan.where).keys() & serving.columns)}
    leading = {index.columns[0] for index in (plan.table.primary, *plan.table.indexes)}
    others = leading - on_the_way
    return [
        part
        for part in conjuncts(plan.where)
        if not others.isdisjoint(plans.columns_in(part)) and not selects.has_subquery(part)
    ]


def without_detours(plan: plans.Select) -> plans.Select:
    """The same rows, asked for in a way that no other index can answer."""
    key, hidden = plan.table.key[0], detours(plan)
    if_matched = plans.When(key, logic.all_of(*hidden), plans.Stored(key), plans.Const(key, None))
    rest = [part for part in conjuncts(plan.where) if part not in hidden]
    return attrs.evolve(plan, where=logic.all_of(*rest, plans.IsNull(if_matched, negated=True)))
