"""The one implementation of `Groups`."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from operator import itemgetter
from typing import Any, Self

import attrs
from msgspec.structs import replace

from keelstore.errors import UsageError
from keelstore.planning.aggregates import Grouping, Summary, summary
from keelstore.planning.paging import Position
from keelstore.query.arguments import whole_number
from keelstore.query.expressions import Col, Expr
from keelstore.query.nodes import Condition, gathered
from keelstore.runtime.protocols import Page
from keelstore.runtime.sending import Rows, out_of_range, send
from keelstore.spi.backend import Row, Session
from keelstore.spi.evaluate import sort_rows


@attrs.define(eq=False, repr=False)
class StoreGroups(Rows):
    _grouping: Grouping = attrs.Factory(Grouping)
    #: Those of the groups and the measures, and then those of `having`.
    _constants: tuple[Any, ...] = attrs.field(default=(), alias="own_constants")
    _having_constants: tuple[Any, ...] = ()

    def _with(self, **changes: Any) -> Self:
        return attrs.evolve(self, grouping=replace(self._grouping, **changes))

    def _adding(self, part: str, named: Sequence[tuple[str, Expr[Any]]]) -> Self:
        terms = (*getattr(self._grouping, part), *[(name, value.term) for name, value in named])
        constants = (*self._constants, *[each for _, value in named for each in value.values])
        grouping = replace(self._grouping, **{part: terms})
        return attrs.evolve(self, grouping=grouping, own_constants=constants)

    def by(self, columns: Sequence[Expr[Any]], named: Mapping[str, Expr[Any]]) -> Self:
        groups: list[tuple[str, Expr[Any]]] = [(_name_of(column), column) for column in columns]
        groups += named.items()
        if not groups or not all(name and isinstance(value, Expr) for name, value in groups):
            raise UsageError(
                "`group_by` takes fields such as `col(Run.agent)`, and named expressions "
                "such as `day=col(Run.started_at).day()`."
            )
        return self._adding("groups", groups)

    def aggregate(self, /, **named: Expr[Any]) -> Self:
        if not named or not all(isinstance(m, Expr) and type(m) is not Col for m in named.values()):
            raise UsageError(
                "`aggregate` takes named aggregates, "
                "such as `n=count()` or `total=col(Run.items).sum()`."
            )
        return self._adding("measures", [*named.items()])

    def having(self, *conditions: Condition) -> Self:
        terms, constants = gathered(self._grouping.having, self._having_constants, conditions)
        return attrs.evolve(self._with(having=terms), having_constants=constants)

    def order_by(self, *names: str) -> Self:
        if not all(isinstance(name, str) for name in names):
            raise UsageError('Groups are ordered by name, such as "agent" or "-total".')
        return self._with(order=names)

    def limit(self, count: int) -> Self:
        return self._with(limit=whole_number(count, "limit"))

    def offset(self, count: int) -> Self:
        return self._with(offset=whole_number(count, "offset"))

    def all(self) -> list[Any]:
        return self.read("aggregate")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.all())

    def read(self, operation: str) -> list[Any]:
        planned = self.model.planned(summary, self.selection, self._grouping)
        return [*map(planned.present, self._rows(operation, planned, self._grouping))]

    def page(self, size: int, after: str | None = None) -> Page[Any]:
        if self._grouping.limit is not None or self._grouping.offset:
            raise UsageError("`page` takes the place of `limit` and `offset`. Remove them.")
        limit = whole_number(size, "size", lowest=1) + 1
        grouping = replace(self._grouping, limit=limit, is_paged=True)
        planned, position = self.model.planned(summary, self.selection, grouping), None
        if after is not None:
            position = planned.cursors.read(after)
            grouping = replace(grouping, after=tuple(value is None for value in position))
            planned = self.model.planned(summary, self.selection, grouping)
        rows = self._rows("page", planned, grouping, position)
        items = [*map(planned.present, rows[:size])]
        if len(rows) <= size:
            return Page(items, None)
        return Page(items, planned.cursors.write(get(rows[size - 1]) for get, _ in planned.order))

    def _rows(
        self, operation: str, planned: Summary, grouping: Grouping, position: Position | None = None
    ) -> list[Row]:
        prepared = planned.prepared
        marks = [value for value in position or () if value is not None] * planned.engine_sorts
        params = prepared.bind((*self.constants, *self._constants, *self._having_constants, *marks))

        def work(session: Session) -> list[Row]:
            rows = list(send(session, "aggregate", prepared, params))
            if any(type(value) is float and not isfinite(value) for row in rows for value in row):
                raise out_of_range(prepared)
            return rows

        rows = self.runner.run(self.model.operations[operation], work)
        if planned.engine_sorts:
            return rows
        return _sorted_after(rows, planned, position)[grouping.offset :][: grouping.limit]


def _name_of(column: object) -> str:
    """That of a field, the row's own or its parent's."""
    term = getattr(column, "term", None)
    return getattr(getattr(term, "value", term), "__name__", "")


def _sorted_after(rows: list[Row], planned: Summary, position: Position | None) -> list[Row]:
    keyed: list[Any] = [(*[get(row) for get, _ in planned.order], row) for row in rows]
    if position is not None:
        # The order ends with the groups. The position's own has been given, wherever it now is.
        width = len(planned.prepared.plan.groups)
        keyed = [each for each in keyed if each[-1 - width : -1] != position[-width:]]
        keyed.append((*position, None))
    sort_rows(keyed, [(itemgetter(at), down) for at, (_, down) in enumerate(planned.order)])
    rows = [each[-1] for each in keyed]
    return rows if position is None else rows[rows.index(None) + 1 :]  # type: ignore[arg-type]
