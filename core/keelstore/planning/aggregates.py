"""Plans for aggregates, and the named rows that they give."""

from collections import namedtuple
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, cast

import attrs
import msgspec

from keelstore.entities.fields import Field, Slot
from keelstore.errors import UsageError, suggest
from keelstore.planning import paging
from keelstore.planning.binding import among, bind_select, bind_where, binder_for
from keelstore.planning.model import Model, Prepared, with_places
from keelstore.query import logic
from keelstore.query.bind import Binder
from keelstore.query.terms import Measured, Selection, Term
from keelstore.spi import plans
from keelstore.spi.backend import Row
from keelstore.spi.tables import EXACT, Kind

Named = tuple[tuple[str, Term], ...]
Getter = Callable[[Row], Any]


class Grouping(msgspec.Struct, frozen=True):
    """What is asked of some rows. Its constants come in the order of its first three members."""

    groups: Named = ()
    measures: Named = ()
    having: tuple[Term, ...] = ()
    order: tuple[str, ...] = ()
    limit: int | None = None
    offset: int = 0
    is_paged: bool = False
    #: To read on from a position, whether each of its values is None. The others are bound last.
    after: tuple[bool, ...] | None = None


class Summary(NamedTuple):
    prepared: Prepared[plans.Aggregate]
    #: Makes a named row from one of the backend's.
    present: Callable[[Row], Any]
    #: The total order of the backend's rows.
    order: list[tuple[Getter, bool]]
    #: If not, the order, the position, the offset and the limit are left to the core.
    engine_sorts: bool
    cursors: paging.Cursors


class _Output(NamedTuple):
    """One named value of a result row."""

    position: int
    get: Getter
    value: plans.Value
    field: Field
    engine_sorts: bool

    def present(self, model: Model, row: Row) -> Any:
        value = self.get(row)
        if self.field.column.kind is Kind.DECIMAL:
            return with_places(value, self.field.column)
        return model.loaded(self.field, [value], None)[0] if self.field.read else value


def summary(model: Model, selection: Selection, grouping: Grouping) -> Summary:
    binder = binder_for(model)
    where = _rows_in(model, selection, binder)
    grouped = attrs.evolve(binder, grouped=True)
    outputs: list[_Output] = []
    for _, term in grouping.groups:
        value = binder.value(term, field := binder.comparable(term))
        outputs.append(_plain_output(len(outputs), value, field))
    groups = tuple(output.value for output in outputs)
    measures: list[plans.Value] = []
    for _, term in grouping.measures:
        output, needed = _bind_measure(term, grouped, len(groups) + len(measures))
        outputs.append(output)
        measures += needed
    having = logic.all_of(*map(grouped.condition, grouping.having))
    plan = plans.Aggregate(model.spec, where, groups, tuple(measures), having=having)
    names = [name for name, _ in grouping.groups + grouping.measures]
    try:
        named: Any = namedtuple("Row", names)  # type: ignore[misc]
    except ValueError as error:
        raise UsageError(f"Groups and aggregates need different, plain names: {error}.") from None
    terms = _total_order(
        grouping, names, [*map(_steady, outputs)] if grouping.is_paged else outputs
    )
    if engine_sorts := all(output.engine_sorts for output, _ in terms):
        order = tuple((output.position, descending) for output, descending in terms)
        plan = attrs.evolve(plan, order=order, limit=grouping.limit, offset=grouping.offset)
        if grouping.after is not None:
            plan = _after(plan, terms, grouping.after, binder)
    described = [(paging.described(output.value), descending) for output, descending in terms]
    return Summary(
        model.prepare(plan, binder),
        lambda row: named._make([output.present(model, row) for output in outputs]),
        [(output.get, descending) for output, descending in terms],
        engine_sorts,
        paging.Cursors(
            [paging.plain_field(o.value) for o, _ in terms], (model.spec.label, described)
        ),
    )


def _rows_in(model: Model, selection: Selection, binder: Binder) -> plans.Predicate:
    if not selection.is_cut:
        return bind_where(model, selection, binder)
    return among(bind_select(model, selection, model.spec.key, binder))


def _total_order(
    grouping: Grouping, names: list[str], outputs: list[_Output]
) -> list[tuple[_Output, bool]]:
    terms = []
    for name in grouping.order:
        if name.removeprefix("-") not in names:
            raise UsageError(f"These groups have no `{name}` to order by. {suggest(name, names)}")
        terms.append((outputs[names.index(name.removeprefix("-"))], name.startswith("-")))
    last = bool(terms) and terms[-1][1]
    return terms + [(output, last) for output in outputs[: len(grouping.groups)]]


def _steady(output: _Output) -> _Output:
    """A sum of floats varies in its last digits between statements, so pages go by the first."""
    calls = filter(plans.is_aggregate, plans.walk(output.value))
    adds_floats = any((call.function, call.type.kind) == ("sum", Kind.FLOAT) for call in calls)
    if not (adds_floats and output.value.type.kind is Kind.FLOAT):
        return output

    def rounded(row: Row) -> float | None:
        return (value := output.get(row)) and float(f"{value:.9e}")

    return output._replace(get=rounded, engine_sorts=False)


def _after(
    plan: plans.Aggregate,
    terms: list[tuple[_Output, bool]],
    absent: tuple[bool, ...],
    binder: Binder,
) -> plans.Aggregate:
    """The plan, for the groups past a position."""
    by_groups = all(output.position < len(plan.groups) for output, _ in terms)
    first, order = len(binder.slots), []
    for (output, descending), is_none in zip(terms, absent, strict=True):
        value = output.value
        if not is_none:
            binder.param(Slot(field := paging.plain_field(value), field.operand))
        if output.position < len(plan.groups) and not by_groups:
            # Not every engine lets HAVING name a group's own value.
            value = plans.call("min", [value], value.type)
        order.append(plans.Order(value, descending))
    later = logic.any_of(*paging.beyond(order, absent, first))
    if by_groups:
        return attrs.evolve(plan, where=logic.all_of(plan.where, later))
    return attrs.evolve(plan, having=logic.all_of(plan.having, later))


def _plain_output(position: int, value: plans.Value, field: Field) -> _Output:
    chosen = value.value if plans.is_aggregate(value) and value.column.is_long else value
    return _Output(
        position, itemgetter(position), value, field, not (chosen or value).column.is_long
    )


def _bind_measure(term: Term, binder: Binder, position: int) -> tuple[_Output, list[plans.Value]]:
    """A measure's place in the result, and the values that the backend must give for it."""
    value = binder.aggregated(term, field := binder.comparable(term))
    output = _plain_output(position, value, field)

    def average(row: Row) -> float | None:
        if not (count := row[position + 1]):
            return None
        total = row[position]
        return float(
            total / count if isinstance(total, int | float) else EXACT.divide(total, count)
        )

    if isinstance(term, Measured) and term.name == "avg":
        # By itself, an average is exact even if its sum passes 64 bits.
        parts = cast(list[plans.Value], [*cast(plans.Call, value).arguments])
        return output._replace(get=average, engine_sorts=False), parts
    return output, [value]
