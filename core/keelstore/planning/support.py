"""Which functions a backend has, and how a plan is divided between it and the core."""

from typing import NamedTuple

import attrs

from keelstore.errors import Unsupported
from keelstore.query import logic
from keelstore.spi import plans
from keelstore.spi.access import conjuncts, serving_index
from keelstore.spi.backend import Backend
from keelstore.spi.functions import FUNCTIONS

SCAN_BATCH = 1_000


def lacking(backend: Backend, node: object) -> list[str]:
    """The functions in a plan, or in a part of one, that the backend cannot be sent."""
    version, supports = getattr(backend, "spi_version", 1), getattr(backend, "supports", bool)
    return [
        call.function
        for call, _ in plans.walk_deep(_parts(node))
        if isinstance(call, plans.Call)
        and not (FUNCTIONS[call.function].since <= version and supports(call))
    ]


def require(backend: Backend, node: object, place: str) -> None:
    """For what only the engine can get right, since it must hold while others write."""
    for name in lacking(backend, node):
        raise Unsupported(
            f"This backend has no `{name}`, and keelstore cannot work it out for {place}. "
            "Store the value in a field, or write the condition without it."
        )


def _parts(node: object) -> object:
    return attrs.astuple(node, recurse=False) if attrs.has(type(node)) else node  # type: ignore[arg-type]


class Scan(NamedTuple):
    """How to get a plan's rows, a batch at a time."""

    #: The first batch of candidates, with every column that the plan reads.
    batch: plans.Select
    #: What the core must still test.
    rest: plans.Predicate
    #: Whether the candidates come in the plan's order.
    is_in_order: bool


def scan(
    backend: Backend, plan: plans.Select | plans.Aggregate | plans.Update | plans.Delete
) -> Scan:
    table, parts = plan.table, conjuncts(plan.where)
    rest = [part for part in parts if lacking(backend, part)]
    where = logic.all_of(*(part for part in parts if part not in rest))
    selected, order = (plan.columns, plan.order) if isinstance(plan, plans.Select) else ((), ())
    columns = tuple(dict.fromkeys([*selected, *table.key, *plans.columns_in(_parts(plan))]))
    batch = plans.Select(table, columns, where, order, SCAN_BATCH)
    if order and serving_index(batch):
        return Scan(batch, logic.all_of(*rest), is_in_order=True)
    # In an order that no index serves, the engine would sort again for each batch.
    by_key = tuple(plans.Order(plans.Stored(column)) for column in table.key)
    return Scan(attrs.evolve(batch, order=by_key), logic.all_of(*rest), is_in_order=not order)
