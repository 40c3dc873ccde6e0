"""Plans for changing rows."""

import attrs

from keelstore.planning import selects
from keelstore.planning.model import Model, Prepared
from keelstore.query.bind import Binder
from keelstore.query.terms import Term
from keelstore.spi import plans
from keelstore.spi.access import pinned

#: Each field's name, and the term of its new value.
Changes = tuple[tuple[str, Term], ...]


def _bind(model: Model, changes: Changes, binder: Binder) -> tuple[plans.Change, ...]:
    for name, _ in changes:
        if name in model.table.key:
            raise model.fields[name].invalid(
                "is part of the key, which never changes. Add a new row"
            )
    # A subquery could see some of the changes on one engine and none on another.
    plain = attrs.evolve(binder, subquery=None, writes=True)
    return tuple(plain.change(model.fields.named(name), term) for name, term in changes)


def by_key(model: Model, changes: Changes) -> Prepared[plans.Update]:
    binder = Binder(model.fields)
    bound = _bind(model, changes, binder)
    where = selects.equal_to_params(model.key, binder)
    return model.prepare(plans.Update(model.spec, bound, where), binder)


def by_keys(model: Model, changes: Changes) -> Prepared[plans.Update]:
    binder = Binder(model.fields)
    bound = _bind(model, changes, binder)
    return model.prepare(
        plans.Update(model.spec, bound, model.key_among(len(binder.slots))), binder
    )


def by_condition(
    model: Model, changes: Changes, selection: selects.Selection
) -> Prepared[plans.Update]:
    binder = selects.binder_for(model)
    bound = _bind(model, changes, binder)
    return model.prepare(
        plans.Update(model.spec, bound, selects.bind_where(selection, binder)), binder
    )


def depends_on_order(plan: plans.Update) -> bool:
    """Whether one row may take a unique value, or a reference, that another gives up."""
    table = plan.table
    shared = {column for index in table.uniques for column in index.columns}
    shared.update(*(ref.columns for ref in table.self_refs))
    return any(c.column in shared and not isinstance(c.value, plans.Param) for c in plan.changes)


def matches_one_row_at_most(plan: plans.Update) -> bool:
    known = {c for c, value in pinned(plan.where).items() if isinstance(value, plans.Param)}
    return any(known.issuperset(index.columns) for index in plan.table.uniques)


def keys_in_order(model: Model) -> Prepared[plans.Select]:
    key = model.spec.key
    order = tuple(plans.Order(plans.Stored(column)) for column in key)
    return model.prepare(
        plans.Select(model.spec, key, model.key_among(0), order), Binder(model.fields)
    )
