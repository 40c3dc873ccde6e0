"""Plans for aggregates, and the named rows that they give."""

from collections import namedtuple
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import attrs

from keelstore.entities.fields import Field
from keelstore.errors import UsageError, suggest
from keelstore.planning import selects
from keelstore.planning.model import Model, Prepared
from keelstore.query.bind import Binder
from keelstore.query.terms import Apply, Term
from keelstore.spi import plans
from keelstore.spi.backend import Row
from keelstore.spi.tables import EXACT, Kind, Type

Named = tuple[tuple[str, Term], ...]
Getter = Callable[[Row], Any]
_COUNT = Type(Kind.INT)


class Summary(NamedTuple):
    prepared: Prepared[plans.Aggregate]
    #: Makes a named row from one of the backend's.
    present: Callable[[Row], Any]
    #: The order that is left to do here, because not every engine could.
    order: list[tuple[Getter, bool]]


def summary(
    model: Model,
    selection: selects.Selection,
    groups: Named,
    measures: Named,
    order: tuple[str, ...],
    limit: int | None,
) -> Summary:
    binder = selects.binder_for(model)
    where = _rows_in(model, selection, binder)
    values: list[plans.Value] = []
    bound: list[plans.Call] = []
    outputs: list[_Output] = []
    for _, term in groups:
        value = binder.value(term, field := binder.comparable(term))
        outputs.append(_Output.of(len(values), field, value))
        values.append(value)
    for _, term in measures:
        output, needed = _bind_measure(term, binder, len(values) + len(bound))
        outputs.append(output)
        bound += needed
    names = [name for name, _ in groups + measures]
    try:
        named: Any = namedtuple("Row", names)  # type: ignore[misc]
    except ValueError as error:
        raise UsageError(f"Groups and aggregates need different, plain names: {error}.") from None
    terms = []
    for name in order:
        if name.removeprefix("-") not in names:
            raise UsageError(f"These groups have no `{name}` to order by. {suggest(name, names)}")
        terms.append((outputs[names.index(name.removeprefix("-"))], name.startswith("-")))
    terms += [(output, bool(terms) and terms[-1][1]) for output in outputs[: len(groups)]]
    plan = plans.Aggregate(model.spec, where, tuple(values), tuple(bound))
    if all(output.engine_sorts for output, _ in terms):
        plan = attrs.evolve(plan, order=tuple((o.position, down) for o, down in terms), limit=limit)
        terms = []
    return Summary(
        model.prepare(plan, binder),
        lambda row: named._make([output.present(row) for output in outputs]),
        [(output.get, descending) for output, descending in terms],
    )


def _rows_in(model: Model, selection: selects.Selection, binder: Binder) -> plans.Predicate:
    if not selection.is_cut:
        return selects.bind_where(selection, binder)
    keys = selects.bind_select(model, selection, model.spec.key, binder)
    return plans.In(tuple(map(plans.Stored, keys.columns)), keys)


class _Output(NamedTuple):
    """One named value of a result row."""

    position: int
    get: Getter
    field: Field | None = None
    engine_sorts: bool = True

    @classmethod
    def of(cls, position: int, field: Field, sorted_as: plans.Value) -> "_Output":
        engine_sorts = not sorted_as.column.is_long
        return cls(position, itemgetter(position), field if field.read else None, engine_sorts)

    def present(self, row: Row) -> Any:
        value = self.get(row)
        return self.field.loaded([value], None)[0] if self.field else value


def _bind_measure(term: Term, binder: Binder, position: int) -> tuple[_Output, list[plans.Call]]:
    """A measure's place in the result, and the aggregates that the backend must give for it."""
    assert isinstance(term, Apply)
    subject, condition = term.operands
    if subject is None:
        call, field = plans.call("count", (), _COUNT), None
    else:
        call, field = binder.call(Apply("sum" if term.name == "avg" else term.name, (subject,)))
    where = plans.TRUE if condition is None else binder.condition(condition)
    call = plans.call(call.function, call.arguments, call.type, where)
    is_decimal = call.type.kind is Kind.DECIMAL

    def with_its_places(row: Row) -> Any:
        return EXACT.quantize(row[position], EXACT.scaleb(1, -call.type.scale))

    def average(row: Row) -> float | None:
        if not (count := row[position + 1]):
            return None
        return float(EXACT.divide(row[position], count) if is_decimal else row[position] / count)

    if term.name == "avg":
        # Engines round an average each in its own way.
        counted = plans.call("count", call.arguments, _COUNT, where)
        return _Output(position, average, engine_sorts=False), [call, counted]
    if term.name == "sum" and is_decimal:
        return _Output(position, with_its_places), [call]
    if field and call.value and call.type.kind is call.value.type.kind:
        return _Output.of(position, field, call.value), [call]
    return _Output(position, itemgetter(position)), [call]
