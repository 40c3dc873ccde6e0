"""What an index can do for a plan."""

from collections.abc import Collection, Sequence

from keelstore.spi import plans
from keelstore.spi.tables import Column, IndexSpec, IndexTerm


def conjuncts(where: plans.Predicate) -> tuple[plans.Predicate, ...]:
    """The predicates that must all hold."""
    return where.parts if isinstance(where, plans.And) else (where,)


def pinned(where: plans.Predicate) -> dict[Column, plans.Value]:
    """The columns that have one and the same value in every matching row."""
    values: dict[Column, plans.Value] = {}
    for part in conjuncts(where):
        match part:
            case plans.Compare("==", plans.Stored(column, 0), plans.Param() as param):
                values[column] = param
            case plans.IsNull(plans.Stored(column, 0), False):
                values[column] = plans.Const(column, None)
    return values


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
