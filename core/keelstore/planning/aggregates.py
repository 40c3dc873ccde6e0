"""Plans for aggregates, and the named rows that they give."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import isfinite
from operator import itemgetter
from typing import Any, NamedTuple, Self

import attrs

from keelstore.entities.fields import Field
from keelstore.errors import InvalidValue, UsageError, suggest
from keelstore.planning import selects
from keelstore.planning.model import Model, Prepared
from keelstore.query.bind import NUMBERS, Binder
from keelstore.query.expressions import Col, Expr, Measure, Node, Shape
from keelstore.runtime.runner import Runner
from keelstore.spi import plans
from keelstore.spi.backend import Params, Row, Session
from keelstore.spi.evaluate import sort_rows
from keelstore.spi.tables import EXACT, MAX_INT, Kind

Named = tuple[tuple[str, Shape], ...]
Getter = Callable[[Row], Any]


def whole_number(value: int, what: str, lowest: int = 0) -> int:
    if type(value) is not int or not lowest <= value < MAX_INT:
        raise InvalidValue(what, f"`{what}` takes a whole number from {lowest} up, got {value!r}.")
    return value


class _Summary(NamedTuple):
    prepared: Prepared[plans.Aggregate]
    #: Makes a named row from one of the backend's.
    present: Callable[[Row], Any]
    #: The order that is left to do here, because not every engine could.
    order: list[tuple[Getter, bool]]

    def read(self, session: Session, params: Params) -> list[Row]:
        def finite(plan: plans.Aggregate) -> list[Row]:
            rows = list(session.aggregate(plan, params))
            if any(type(value) is float and not isfinite(value) for row in rows for value in row):
                raise InvalidValue("", "A sum overflows.")
            return rows

        return self.prepared.apply(finite)


def _summary(
    model: Model,
    selection: selects.Selection,
    groups: Named,
    measures: Named,
    order: tuple[str, ...],
    limit: int | None,
) -> _Summary:
    binder = selects.binder_for(model)
    where = _rows_in(model, selection, binder)
    values: list[plans.Value] = []
    bound: list[plans.Measure] = []
    outputs: list[_Output] = []
    for _, shape in groups:
        field = binder.comparable(shape)
        outputs.append(_Output.of(len(values), field))
        values.append(binder.value(shape, field))
    for _, shape in measures:
        output, needed = _bind_measure(shape, binder, len(values) + len(bound))
        outputs.append(output)
        bound += needed
    names = [name for name, _ in groups + measures]
    try:
        named: Any = namedtuple("Row", names)  # type: ignore[misc]
    except ValueError as error:
        raise UsageError(f"Groups and aggregates need different, plain names: {error}.") from None
    terms = []
    for term in order:
        if term.removeprefix("-") not in names:
            raise UsageError(f"These groups have no `{term}` to order by. {suggest(term, names)}")
        terms.append((outputs[names.index(term.removeprefix("-"))], term.startswith("-")))
    terms += [(output, bool(terms) and terms[-1][1]) for output in outputs[: len(groups)]]
    plan = plans.Aggregate(model.spec, where, tuple(values), tuple(bound))
    if all(output.engine_sorts for output, _ in terms):
        plan = attrs.evolve(plan, order=tuple((o.position, down) for o, down in terms), limit=limit)
        terms = []
    return _Summary(
        model.prepare(plan, binder),
        lambda row: named._make([output.present(row) for output in outputs]),
        [(output.get, descending) for output, descending in terms],
    )


def _rows_in(model: Model, selection: selects.Selection, binder: Binder) -> plans.Predicate:
    if not selection.is_cut:
        return selects.bind_where(selection, binder)
    key = model.spec.key
    return plans.In(
        tuple(map(plans.Stored, key)), selects.bind_select(model, selection, key, binder)
    )


class _Output(NamedTuple):
    """One named value of a result row."""

    position: int
    get: Getter
    field: Field | None = None
    engine_sorts: bool = True

    @classmethod
    def of(cls, position: int, field: Field) -> "_Output":
        return cls(
            position, itemgetter(position), field if field.read else None, not field.column.is_long
        )

    def present(self, row: Row) -> Any:
        value = self.get(row)
        return self.field.loaded([value], None)[0] if self.field else value


def _bind_measure(
    shape: Shape, binder: Binder, position: int
) -> tuple[_Output, list[plans.Measure]]:
    function, subject, condition = shape
    value = None
    if subject is not None:
        field = binder.typed(subject) if function == "count" else binder.comparable(subject)
        value = binder.value(subject, field)
    where = plans.TRUE if condition is None else binder.condition(condition)
    if function in ("count", "distinct"):
        return _Output(position, itemgetter(position)), [plans.Measure(function, value, where)]
    if function in ("min", "max"):
        return _Output.of(position, field), [plans.Measure(function, value, where)]
    if field.column.kind not in NUMBERS or field.column.choices:
        raise field.invalid(f"is not a number, so it has no `{function}`")
    binder.calculated.append(field)

    def total(row: Row) -> Any:
        if field.column.kind is Kind.DECIMAL:
            return EXACT.quantize(row[position], EXACT.scaleb(1, -field.column.scale))
        return row[position]

    def average(row: Row) -> float | None:
        if not (count := row[position + 1]):
            return None
        exact = field.column.kind is Kind.DECIMAL
        return float(EXACT.divide(row[position], count) if exact else row[position] / count)

    summed = plans.Measure("sum", value, where)
    if function == "sum":
        return _Output(position, total), [summed]
    return _Output(position, average, engine_sorts=False), [
        summed,
        plans.Measure("count", value, where),
    ]


@attrs.frozen(eq=False, repr=False)
class StoreGroups:
    """Implements `Groups`."""

    _model: Model
    _runner: Runner
    _selection: selects.Selection
    _values: tuple[Any, ...]
    _groups: tuple[tuple[str, Node], ...] = ()
    _measures: tuple[tuple[str, Node], ...] = ()
    _order: tuple[str, ...] = ()
    _limit: int | None = None

    def by(self, columns: Sequence[Col[Any]], named: Mapping[str, Expr[Any]]) -> Self:
        groups = [(getattr(getattr(c, "shape", None), "__name__", ""), c) for c in columns]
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
        shapes = [tuple((name, node.shape) for name, node in part) for part in parts]
        values = self._values + tuple(v for part in parts for _, node in part for v in node.values)
        summary: _Summary = model.planned(
            _summary, self._selection, *shapes, self._order, self._limit
        )
        rows = self._runner.run(
            model.operations[operation], summary.read, summary.prepared.bind(values)
        )
        sort_rows(rows, summary.order)
        return [summary.present(row) for row in rows[: self._limit]]
