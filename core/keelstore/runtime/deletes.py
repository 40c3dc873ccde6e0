"""Deleting rows, with the cascades that the engine is not left to do."""

from collections.abc import Sequence
from typing import Any

from keelstore.errors import ForeignKeyViolation
from keelstore.planning import deletes, selects
from keelstore.planning.model import Model, Prepared
from keelstore.runtime import sending
from keelstore.spi import plans
from keelstore.spi.attempts import atomic
from keelstore.spi.backend import Session


def delete_key(session: Session, model: Model, key: Any) -> int:
    if model.planned(deletes.needs_steps):
        with atomic(session):
            return _delete_keys(session, model, [key])
    prepared: Prepared[plans.Delete] = model.planned(deletes.by_key)
    return session.delete(prepared.plan, prepared.bind(model.key_parts(key)))


def delete_matching(
    session: Session, model: Model, selection: selects.Selection, values: tuple[Any, ...]
) -> int:
    keys: Prepared[plans.Select] = model.planned(selects.keys_to_change, selection)
    params = keys.bind(values)
    # Some engines run a subquery midway through a write, so its rows are found first.
    if not (
        selection.is_cut
        or plans.has_subquery(keys.plan.where)
        or model.planned(deletes.needs_steps)
    ):
        return sending.delete(session, model.planned(deletes.by_condition, selection), params)
    with atomic(session):
        found = model.read_values(model.spec.key, sending.select(session, (keys, params)))
        return _delete_keys(session, model, found) if found else 0


def _delete_keys(session: Session, model: Model, keys: Sequence[Any]) -> int:
    clears, removals = model.planned(deletes.steps)
    encoded = model.encode_keys(keys)
    for clear in clears:
        last = clear.changes[-1]
        encode = model.codec(last.column).encode or (lambda time: time)
        touched = isinstance(last.value, plans.Param)
        session.update(clear, (encoded, encode(model.now())) if touched else (encoded,))
    try:
        counts = [session.delete(plan, (encoded,)) for plan in removals]
    except ForeignKeyViolation as error:
        # As with the engine's own cascade, the error names the table that the caller did.
        raise ForeignKeyViolation(model.spec.label) from error.__cause__
    return counts[-1]
