"""The one implementation of `Groups`."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Any, Self

import attrs

from keelstore.errors import InvalidValue, UsageError
from keelstore.planning.aggregates import summary
from keelstore.query.expressions import Col, Expr, Measure, Node
from keelstore.runtime.sending import Rows, out_of_range, send
from keelstore.spi.backend import Row, Session
from keelstore.spi.evaluate import sort_rows
from keelstore.spi.tables import MAX_INT


def whole_number(value: int, what: str, lowest: int = 0) -> int:
    if type(value) is not int or not lowest <= value < MAX_INT:
        raise InvalidValue(what, f"`{what}` takes a whole number from {lowest} up, got {value!r}.")
    return value


@attrs.define(eq=False, repr=False)
class StoreGroups(Rows):
    _groups: tuple[tuple[str, Node], ...] = ()
    _measures: tuple[tuple[str, Node], ...] = ()
    _order: tuple[str, ...] = ()
    _limit: int | None = None

    def by(self, columns: Sequence[Col[Any]], named: Mapping[str, Expr[Any]]) -> Self:
        groups = [(getattr(getattr(c, "term", None), "__name__", ""), c) for c in columns]
        groups += named.items()  # type: ignore[arg-type]
        if not groups or not all(name and isinstance(value, Expr) for name, value in groups):
            raise UsageError(
                "`group_by` takes fields such as `col(Run.agent)`, and named expressions "
                "such as `day=col(Run.started_at).day()`."
            )
        return attrs.evolve(self, groups=tuple(groups))

    def aggregate(self, **named: Measure[Any]) -> Self:
        if not named or not all(isinstance(measure, Measure) for measure in named.values()):
            raise UsageError(
                "`aggregate` takes named aggregates, "
                "such as `n=count()` or `total=col(Run.items).sum()`."
            )
        return attrs.evolve(self, measures=(*self._measures, *named.items()))

    def order_by(self, *names: str) -> Self:
        if not all(isinstance(name, str) for name in names):
            raise UsageError('Groups are ordered by name, such as "agent" or "-total".')
        return attrs.evolve(self, order=names)

    def limit(self, count: int) -> Self:
        return attrs.evolve(self, limit=whole_number(count, "limit"))

    def all(self) -> list[Any]:
        return self.read("aggregate")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.all())

    def read(self, operation: str) -> list[Any]:
        parts = self._groups, self._measures
        terms = [tuple((name, node.term) for name, node in part) for part in parts]
        constants = [value for part in parts for _, node in part for value in node.values]
        prepared, present, order = self.model.planned(
            summary, self.selection, *terms, self._order, self._limit
        )
        params = prepared.bind((*self.constants, *constants))

        def work(session: Session) -> list[Row]:
            rows = list(send(session, "aggregate", prepared, params))
            if any(type(value) is float and not isfinite(value) for row in rows for value in row):
                raise out_of_range(prepared)
            return rows

        rows = self.runner.run(self.model.operations[operation], work)
        sort_rows(rows, order)
        return [present(row) for row in rows[: self._limit]]
