"""Plans for reading rows."""

from collections.abc import Sequence
from typing import cast

import attrs

from keelstore.entities.fields import Field, Slot
from keelstore.errors import UsageError
from keelstore.planning import walks
from keelstore.planning.model import Model, Prepared, require
from keelstore.query import logic
from keelstore.query.bind import Binder
from keelstore.query.terms import Selected
from keelstore.query.terms import Selection as Selection
from keelstore.spi import plans
from keelstore.spi.access import conjuncts, pinned, serving_index
from keelstore.spi.tables import Column


def binder_for(model: Model, writes: bool = False) -> Binder:
    def subquery(term: Selected, outer: Binder) -> tuple[plans.Select, Field]:
        other, selection, slot = cast(Model, term.model), term.selection, term.slot
        if other.backend is not model.backend:
            raise UsageError("A subquery must come from the same store. Pass its `values` instead.")
        field = other.fields.in_slot(slot, writes)
        inner = attrs.evolve(outer, fields=other.fields)
        return bind_select(other, selection, (field.column,), inner, selection.is_cut), field

    return Binder(model.fields, subquery=subquery, writes=writes)


def bind_where(selection: Selection, binder: Binder) -> plans.Predicate:
    return logic.all_of(*map(binder.condition, selection.where))


def bind_select(
    model: Model,
    selection: Selection,
    columns: tuple[Column, ...],
    binder: Binder,
    ordered: bool = True,
) -> plans.Select:
    where = bind_where(selection, binder)
    order = _total_order(model, selection, binder, where) if ordered else ()
    columns = columns or model.spec.columns
    return plans.Select(model.spec, columns, where, order, selection.limit, selection.offset)


def _total_order(
    model: Model, selection: Selection, binder: Binder, where: plans.Predicate
) -> tuple[plans.Order, ...]:
    terms = [(binder.comparable(term.slot).column, term.descending) for term in selection.order]
    terms += [(column, bool(terms) and terms[-1][1]) for column in model.spec.key]
    deciding = [i.columns for i in model.spec.uniques if not any(c.nullable for c in i.columns)]
    seen, order = set(pinned(where)), []
    for column, descending in terms:
        # A term that cannot decide anything would only keep an index from serving the order.
        if column not in seen and not any(map(seen.issuperset, deciding)):
            value: plans.Value = plans.Stored(column)
            if column.is_long:
                value = plans.call("prefix", [value], column.type)
            order.append(plans.Order(value, descending))
            seen.add(column)
    return tuple(order)


def equal_to_params(fields: Sequence[Field], binder: Binder) -> plans.Predicate:
    params = [binder.param(Slot(field, field.operand)) for field in fields]
    return logic.all_of(*(plans.Compare("==", plans.Stored(p.column), p) for p in params))


# Planners, for `Model.planned`


def rows(
    model: Model, selection: Selection, columns: tuple[Column, ...] = ()
) -> Prepared[plans.Select]:
    binder = binder_for(model)
    return model.prepare(bind_select(model, selection, columns, binder), binder)


def keys_to_change(model: Model, selection: Selection) -> Prepared[plans.Select]:
    binder = binder_for(model, writes=True)
    return model.prepare(bind_select(model, selection, model.spec.key, binder), binder)


def any_row(model: Model, selection: Selection) -> Prepared[plans.Select]:
    binder = binder_for(model)
    plan = bind_select(model, selection, model.spec.key, binder, ordered=False)
    return model.prepare(plan, binder)


def by_unique(model: Model, names: tuple[str, ...]) -> Prepared[plans.Select]:
    binder = Binder(model.fields)
    where = equal_to_params([model.fields[name] for name in names], binder)
    return model.prepare(plans.Select(model.spec, model.spec.columns, where), binder)


def by_keys(model: Model, selection: Selection) -> Prepared[plans.Select]:
    """The rows that match and have one of the keys, which follow the bound parameters."""
    binder = binder_for(model)
    parts = conjuncts(bind_where(selection, binder))
    plan = plans.Select(model.spec, model.spec.columns, logic.all_of(*parts))
    # No index on the filter may draw a planner away from the keys.
    where = walks.hiding(plan, [part for part in parts if not plans.has_subquery(part)])
    where = logic.all_of(model.key_among(len(binder.slots)), where)
    return model.prepare(attrs.evolve(plan, where=where), binder)


def keys_in_order(model: Model) -> Prepared[plans.Select]:
    order = tuple(plans.Order(plans.Stored(column)) for column in model.spec.key)
    plan = plans.Select(model.spec, model.spec.key, model.key_among(0), order)
    return model.prepare(plan, Binder(model.fields))


def keys_to_claim(model: Model, selection: Selection) -> Prepared[plans.Select]:
    if selection.limit is None or selection.offset:
        raise UsageError("`claim` needs a `limit`, and takes no `offset`.")
    prepared = keys_to_change(model, selection)
    plan = prepared.plan
    require(model.backend, plan.where, "a claim")
    # An empty `in_` leaves no conditions to choose an index by, and no row to take.
    if plan.where == plans.FALSE:
        return prepared
    if index := serving_index(plan):
        return attrs.evolve(prepared, plan=attrs.evolve(plan, claim_by=index))
    names = [column.field for column in pinned(plan.where)]
    names += ["-" * term.descending + term.slot.__name__ for term in selection.order]
    raise UsageError(
        "`claim` needs an index that serves its order, or workers would lock each other out. "
        f"Add `Index({', '.join(map(repr, names))})`, with a `MaxLen` on any text in it."
    )
