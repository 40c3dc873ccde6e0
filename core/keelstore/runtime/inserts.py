"""Adding entities, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import Any, TypeGuard

from keelstore.entities.fields import Field
from keelstore.errors import UsageError
from keelstore.planning.inserts import Overwrite, insert
from keelstore.planning.model import Model, Prepared
from keelstore.runtime import sending
from keelstore.spi import plans
from keelstore.spi.attempts import atomic
from keelstore.spi.backend import Params, Session


def is_in_hand(entities: object) -> TypeGuard[Sequence[Any]]:
    """If so, going through them runs none of the caller's code, which might use the store."""
    return type(entities) in (list, tuple)


def write_all(
    session: Session,
    model: Model,
    entities: Iterable[Any],
    on: tuple[str, ...] | None = None,
    overwrite: Overwrite | None = None,
    constants: tuple[Any, ...] = (),
) -> int:
    """Insert entities, and return how many were new.

    Those in hand get a transaction only if they make several batches. Others must be in one.
    """
    count, batches = 0, _batches(model, entities, on, overwrite, constants)
    with ExitStack() as stack:
        for number, (prepared, rows, extra) in enumerate(batches):
            if number == 0 and is_in_hand(entities) and len(rows) < len(entities):
                stack.enter_context(atomic(session))
            count += sending.send(session, "insert_many", prepared, rows, extra)
    return count


def _batches(
    model: Model,
    entities: Iterable[Any],
    on: tuple[str, ...] | None,
    overwrite: Overwrite | None,
    constants: tuple[Any, ...],
) -> Iterator[tuple[Prepared[plans.Insert], list[Params], Params]]:
    if not isinstance(entities, Iterable):
        raise UsageError(
            f"Expected entities in a list or other iterable, got {type(entities).__name__}."
        )
    model.updates += overwrite is not None
    touch = overwrite is not None and model.table.touch is not None
    now = model.now() if model.needs_time or touch else None
    constants += (now,) if touch else ()
    # Bad arguments are refused even if there turn out to be no entities.
    model.planned(insert, (), on, overwrite).bind(constants)
    runs: Iterable[tuple[tuple[Field, ...], Iterator[Any]]] = [((), iter(entities))]
    if model.auto:
        runs = groupby(entities, model.still_auto)
    for auto, run in runs:
        prepared: Prepared[plans.Insert] = model.planned(insert, auto, on, overwrite)
        extra = prepared.bind(constants)
        while rows := model.encode(run, now):
            yield prepared, rows, extra
