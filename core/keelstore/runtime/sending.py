"""Sending a prepared plan to a session, or to the fallback if the backend lacks a function."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs
from msgspec.structs import replace

from keelstore.errors import InvalidValue
from keelstore.planning import paging
from keelstore.planning.model import Model, Prepared
from keelstore.query.terms import Selection
from keelstore.runtime.runner import Runner
from keelstore.spi import plans
from keelstore.spi.backend import Row, Session
from keelstore.spi.tables import Column

Method = Literal[
    "select",
    "aggregate",
    "explain",
    "insert",
    "insert_many",
    "update",
    "update_many",
    "delete",
    "write_for_keys",
]


def send(
    session: Session, method: Method, prepared: Prepared[Any], params: Any, extra: Any = None
) -> Any:
    target: object = session
    if not prepared.is_native:
        # Imported late, since the built-in backends never need it.
        from keelstore.runtime.fallback import Fallback

        target = Fallback(session, prepared)
    try:
        run = getattr(target, method)
        return run(prepared.plan, params) if extra is None else run(prepared.plan, params, extra)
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


@attrs.define(eq=False, repr=False)
class Rows:
    """Some rows of one store's table: what a query, its groups and its stream all start from."""

    model: Model
    runner: Runner
    selection: Selection
    constants: tuple[Any, ...]

    def fetch(self, operation: str, select: Prepared[plans.Select], *more: Any) -> Sequence[Row]:
        """`more` has the parameters that follow the constants, in the backend's form."""
        params = select.bind(self.constants) + more
        return self.runner.run(  # type: ignore[no-any-return]
            self.model.operations[operation], lambda s: send(s, "select", select, params)
        )

    def fetch_after(
        self,
        operation: str,
        position: paging.Position,
        limit: int,
        walk: bool = False,
        columns: tuple[Column, ...] = (),
    ) -> list[Row]:
        later = replace(self.selection, limit=limit, offset=0)
        absent = tuple(value is None for value in position)
        ranges = self.model.planned(paging.after, later, absent, walk, columns)
        marks = [value for value in position if value is not None]
        params = ranges[0].bind((*self.constants, *marks)) if ranges else ()
        return self.runner.run(
            self.model.operations[operation],
            lambda s: paging.first_rows((send(s, "select", r, params) for r in ranges), limit),
        )
