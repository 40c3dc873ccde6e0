"""Sending a prepared plan to a session, or to the fallback if the backend lacks a function."""

from collections.abc import Sequence
from typing import Any, Literal

from keelstore.errors import InvalidValue
from keelstore.planning.model import Prepared
from keelstore.planning.paging import first_rows
from keelstore.spi import plans
from keelstore.spi.backend import Params, Row, Session

Method = Literal[
    "select", "aggregate", "explain", "insert", "insert_many", "update", "update_many", "delete"
]


def send(session: Session, method: Method, prepared: Prepared[Any], *arguments: Any) -> Any:
    target: object = session
    if not prepared.is_native:
        # Imported late, since the built-in backends never need it.
        from keelstore.runtime.fallback import Fallback

        target = Fallback(session, prepared)
    try:
        return getattr(target, method)(prepared.plan, *arguments)
    except InvalidValue as error:
        if isinstance(error.__cause__, ValueError):
            # Not the engine's refusal, but a stored value that a codec could not read.
            raise
        raise out_of_range(prepared) from (error.__cause__ or error)


def out_of_range(prepared: Prepared[Any]) -> InvalidValue:
    labels = " or ".join(dict.fromkeys(f"`{field.label}`" for field in prepared.suspects))
    return InvalidValue(
        prepared.suspects[0].name,
        f"A value worked out for {labels} is out of range, too long, or None where one "
        "is required. Guard the expression with a condition, `when` or `coalesce`.",
    )


def select(session: Session, call: tuple[Prepared[plans.Select], Params]) -> Sequence[Row]:
    return send(session, "select", *call)  # type: ignore[no-any-return]


def update(session: Session, prepared: Prepared[plans.Update], params: Params) -> int:
    return send(session, "update", prepared, params)  # type: ignore[no-any-return]


def delete(session: Session, prepared: Prepared[plans.Delete], params: Params) -> int:
    return send(session, "delete", prepared, params)  # type: ignore[no-any-return]


def select_ranges(session: Session, call: tuple[list[Prepared[plans.Select]], Params]) -> list[Row]:
    """The rows for what `paging.after` gives."""
    ranges, params = call
    limit = (ranges[0].plan.limit or 0) if ranges else 0
    return first_rows((send(session, "select", each, params) for each in ranges), limit)
