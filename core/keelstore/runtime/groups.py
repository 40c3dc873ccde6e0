"""The one implementation of `Groups`."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Any, Self

import attrs

from keelstore.errors import InvalidValue, UsageError
from keelstore.planning import aggregates
from keelstore.planning.aggregates import Summary
from keelstore.planning.model import Model, Prepared
from keelstore.query.expressions import Col, Expr, Measure, Node
from keelstore.query.terms import Selection
from keelstore.runtime import sending
from keelstore.runtime.runner import Runner
from keelstore.spi import plans
from keelstore.spi.backend import Params, Row, Session
from keelstore.spi.evaluate import sort_rows
from keelstore.spi.tables import MAX_INT


def whole_number(value: int, what: str, lowest: int = 0) -> int:
    if type(value) is not int or not lowest <= value < MAX_INT:
        raise InvalidValue(what, f"`{what}` takes a whole number from {lowest} up, got {value!r}.")
    return value


def _read(session: Session, call: tuple[Prepared[plans.Aggregate], Params]) -> list[Row]:
    rows = list(sending.send(session, "aggregate", *call))
    if any(type(value) is float and not isfinite(value) for row in rows for value in row):
        raise sending.out_of_range(call[0])
    return rows


@attrs.frozen(eq=False, repr=False)
class StoreGroups:
    """Implements `Groups`."""

    _model: Model
    _runner: Runner
    _selection: Selection
    _values: tuple[Any, ...]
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
        model, parts = self._model, (self._groups, self._measures)
        terms = [tuple((name, node.term) for name, node in part) for part in parts]
        values = self._values + tuple(v for part in parts for _, node in part for v in node.values)
        summary: Summary = model.planned(
            aggregates.summary, self._selection, *terms, self._order, self._limit
        )
        rows = self._runner.run(
            model.operations[operation], _read, (summary.prepared, summary.prepared.bind(values))
        )
        sort_rows(rows, summary.order)
        return [summary.present(row) for row in rows[: self._limit]]
