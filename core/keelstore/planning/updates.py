"""Plans for changing rows, and the order in which rows are changed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs

from keelstore.entities.codegen import BATCH_ROWS
from keelstore.errors import UsageError
from keelstore.planning import selects
from keelstore.planning.model import Model, Prepared
from keelstore.query.bind import Binder
from keelstore.query.expressions import CONSTANT, Node, Shape
from keelstore.spi import plans
from keelstore.spi.access import pinned
from keelstore.spi.attempts import VIOLATIONS, atomic, in_order
from keelstore.spi.backend import Session

#: The shape of a call's changes: each field's name, and the shape of its new value.
Changes = tuple[tuple[str, Shape], ...]


def split(model: Model, changes: Mapping[str, Any]) -> tuple[Changes, tuple[Any, ...]]:
    """The shape and the constants of some changes, with the `touch` field among them."""
    if not changes:
        raise UsageError("There is nothing to change. Give at least one `field=value`.")
    model.updates += 1
    shapes: list[tuple[str, Shape]] = []
    constants: list[Any] = []
    for name, value in changes.items():
        if isinstance(value, Node):
            shapes.append((name, value.shape))
            constants += value.values
        else:
            shapes.append((name, CONSTANT))
            constants.append(value)
    if (touch := model.table.touch) and touch not in changes:
        shapes.append((touch, CONSTANT))
        constants.append(model.now())
    return tuple(shapes), tuple(constants)


def _bind(model: Model, changes: Changes, binder: Binder) -> tuple[plans.Change, ...]:
    for name, _ in changes:
        if name in model.table.key:
            raise model.fields[name].invalid(
                "is part of the key, which never changes. Add a new row"
            )
    # A subquery could see some of the changes on one engine and none on another.
    plain = attrs.evolve(binder, subquery=None, writes=True)
    return tuple(plain.change(model.fields.named(name), shape) for name, shape in changes)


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


def _depends_on_order(plan: plans.Update) -> bool:
    """Whether one row may take a unique value, or a reference, that another gives up."""
    table = plan.table
    shared = {column for index in table.uniques for column in index.columns}
    shared.update(*(ref.columns for ref in table.self_refs))
    return any(c.column in shared and not isinstance(c.value, plans.Param) for c in plan.changes)


def _matches_one_row_at_most(plan: plans.Update) -> bool:
    known = {c for c, value in pinned(plan.where).items() if isinstance(value, plans.Param)}
    return any(known.issuperset(index.columns) for index in plan.table.uniques)


def update_matching(
    session: Session,
    model: Model,
    changes: Mapping[str, Any],
    selection: selects.Selection,
    values: tuple[Any, ...],
) -> int:
    """Change a query's rows, with the outcome of changing them one by one in its order."""
    shape, constants = split(model, changes)
    prepared: Prepared[plans.Update] = model.planned(by_condition, shape, selection)
    params = prepared.bind(constants + values)
    keys: Prepared[plans.Select] = model.planned(selects.keys_to_change, selection)
    if not selection.is_cut:
        if _matches_one_row_at_most(prepared.plan):
            return prepared.apply(session.update, params)
        if not (_depends_on_order(prepared.plan) or selects.has_subquery(keys.plan.where)):
            with suppress(*VIOLATIONS), atomic(session):
                return prepared.apply(session.update, params)
    with atomic(session):
        found = model.read_values(model.spec.key, keys.select(session, keys.bind(values)))
        return update_keys(session, model, shape, constants, found)


def update_keys(
    session: Session, model: Model, shape: Changes, constants: tuple[Any, ...], keys: Sequence[Any]
) -> int:
    prepared: Prepared[plans.Update] = model.planned(by_keys, shape)
    params = prepared.bind(constants)

    def apply(some: Sequence[Any]) -> int:
        return prepared.apply(session.update, (*params, model.encode_keys(some)))

    step = 1 if _depends_on_order(prepared.plan) else BATCH_ROWS
    return sum(in_order(session, keys[at : at + step], apply) for at in range(0, len(keys), step))


def _keys_in_order(model: Model) -> Prepared[plans.Select]:
    key = model.spec.key
    order = tuple(plans.Order(plans.Stored(column)) for column in key)
    return model.prepare(
        plans.Select(model.spec, key, model.key_among(0), order), Binder(model.fields)
    )


def update_each(session: Session, model: Model, changes: Mapping[Any, Mapping[str, Any]]) -> int:
    """Give each key its own changes, in one statement for each run of like changes."""
    if not isinstance(changes, Mapping) or not all(
        isinstance(c, Mapping) for c in changes.values()
    ):
        raise UsageError("`update_many` takes a dict of the form `{key: {field: value}}`.")
    unique = {column.field for index in model.spec.uniques for column in index.columns}
    independent = all(map(unique.isdisjoint, changes.values()))
    runs: list[tuple[Prepared[plans.Update], list[Any]]] = []
    joinable: dict[Changes, tuple[Prepared[plans.Update], list[Any]]] = {}
    for key, own in changes.items():
        shape, constants = split(model, own)
        if shape not in joinable:
            if not independent:
                joinable.clear()
            runs.append(joinable.setdefault(shape, (model.planned(by_key, shape), [])))
        prepared, rows = joinable[shape]
        rows.append(prepared.bind(constants + model.key_parts(key)))
    if len(runs) > 1 or len(changes) > BATCH_ROWS:
        # Each statement locks its own rows in key order, so rivals could cross between two.
        model.planned(_keys_in_order).select(session, (model.encode_keys(list(changes)),))
    return sum(
        prepared.apply(session.update_many, rows[at : at + BATCH_ROWS])
        for prepared, rows in runs
        for at in range(0, len(rows), BATCH_ROWS)
    )
