"""Changing rows, with the outcome of changing them one by one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from keelstore.entities.codegen import BATCH_ROWS
from keelstore.errors import UsageError
from keelstore.planning import selects, updates
from keelstore.planning.model import Model, Prepared
from keelstore.planning.updates import Changes
from keelstore.query.expressions import Node
from keelstore.query.terms import CONSTANT, Term
from keelstore.runtime import sending
from keelstore.spi import plans
from keelstore.spi.attempts import VIOLATIONS, atomic, in_order
from keelstore.spi.backend import Session


def split(model: Model, changes: Mapping[str, Any]) -> tuple[Changes, tuple[Any, ...]]:
    """The terms and the constants of some changes, with the `touch` field among them."""
    if not changes:
        raise UsageError("There is nothing to change. Give at least one `field=value`.")
    model.updates += 1
    terms: list[tuple[str, Term]] = []
    constants: list[Any] = []
    for name, value in changes.items():
        if isinstance(value, Node):
            terms.append((name, value.term))
            constants += value.values
        else:
            terms.append((name, CONSTANT))
            constants.append(value)
    if (touch := model.table.touch) and touch not in changes:
        terms.append((touch, CONSTANT))
        constants.append(model.now())
    return tuple(terms), tuple(constants)


def update_matching(
    session: Session,
    model: Model,
    changes: Mapping[str, Any],
    selection: selects.Selection,
    values: tuple[Any, ...],
) -> int:
    """Change a query's rows, with the outcome of changing them one by one in its order."""
    terms, constants = split(model, changes)
    prepared: Prepared[plans.Update] = model.planned(updates.by_condition, terms, selection)
    params = prepared.bind(constants + values)
    keys: Prepared[plans.Select] = model.planned(selects.keys_to_change, selection)
    if not selection.is_cut:
        if updates.matches_one_row_at_most(prepared.plan):
            return sending.update(session, prepared, params)
        if not (updates.depends_on_order(prepared.plan) or plans.has_subquery(keys.plan.where)):
            with suppress(*VIOLATIONS), atomic(session):
                return sending.update(session, prepared, params)
    with atomic(session):
        found = model.read_values(
            model.spec.key, sending.select(session, (keys, keys.bind(values)))
        )
        return update_keys(session, model, terms, constants, found)


def update_keys(
    session: Session, model: Model, terms: Changes, constants: tuple[Any, ...], keys: Sequence[Any]
) -> int:
    prepared: Prepared[plans.Update] = model.planned(updates.by_keys, terms)
    params = prepared.bind(constants)

    def apply(some: Sequence[Any]) -> int:
        return sending.update(session, prepared, (*params, model.encode_keys(some)))

    step = 1 if updates.depends_on_order(prepared.plan) else BATCH_ROWS
    return sum(in_order(session, keys[at : at + step], apply) for at in range(0, len(keys), step))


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
        terms, constants = split(model, own)
        if terms not in joinable:
            if not independent:
                joinable.clear()
            runs.append(joinable.setdefault(terms, (model.planned(updates.by_key, terms), [])))
        prepared, rows = joinable[terms]
        rows.append(prepared.bind(constants + model.key_parts(key)))
    if len(runs) > 1 or len(changes) > BATCH_ROWS:
        # Each statement locks its own rows in key order, so rivals could cross between two.
        locks = model.planned(updates.keys_in_order)
        sending.select(session, (locks, (model.encode_keys(list(changes)),)))
    return sum(
        sending.send(session, "update_many", prepared, rows[at : at + BATCH_ROWS])
        for prepared, rows in runs
        for at in range(0, len(rows), BATCH_ROWS)
    )
