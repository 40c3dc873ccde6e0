"""The meaning of values, predicates and aggregates, in Python."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import localcontext
from functools import lru_cache
from itertools import count, islice
from math import isfinite
from typing import Any, cast

import attrs

from keelstore.errors import InvalidValue
from keelstore.spi import plans
from keelstore.spi.backend import Row
from keelstore.spi.functions import NUMBERS, Fold, Getter, Lazy, function_named
from keelstore.spi.tables import EXACT, MAX_INT, Column, Kind

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FOLDED_AT_ONCE = 1_000


@attrs.frozen
class Evaluator:
    """Turns nodes into functions of a row whose values have been through no codec."""

    #: Read when a function is called, so a list can be refilled for each row of a batch.
    params: Sequence[Any] = ()
    subquery: Callable[[plans.Select], Iterable[Row]] = lambda select: ()
    #: Runs a plan that has more parameters: these columns' values in the row round it.
    related: Callable[[Any, Sequence[Column], Sequence[Any]], Iterable[Row]] = lambda *_: ()
    #: The rows of subqueries, to be shared with the evaluators that `related` makes.
    known: dict[plans.Select, set[tuple[Any, ...]]] = attrs.Factory(dict)
    #: Where a group's row has each aggregate.
    _totals: Sequence[plans.Call] = ()

    def value(self, node: plans.Value) -> Callable[[Row], Any]:
        params = self.params
        match node:
            case plans.Stored(column, 0):
                return operator.itemgetter(column.position)
            case plans.Incoming(column):
                return lambda row: params[column.position]
            case plans.Param(_, index):
                return lambda row: params[index]
            case plans.Const(_, constant):
                return lambda row: constant
            case plans.Subquery(source):
                rows, check = self._related(source), _checked(lambda value: value, node)
                return _unless_none(check, [lambda row: next(iter(rows(row)), [None])[0]], None)
            case plans.Call() if node in self._totals:
                total = operator.itemgetter(self._totals.index(node))
                return _unless_none(_checked(lambda value: value, node), [total], None)
            case plans.Call(name, arguments):
                meaning = function_named(name).meaning
                getters = [
                    self.predicate(a) if isinstance(a, plans.Predicate) else self.value(a)
                    for a in arguments
                ]
                if isinstance(meaning, Lazy):
                    return meaning.combine(*getters)
                if not isinstance(meaning, Fold):
                    return _unless_none(_checked(meaning, node), getters, None)
        raise plans.unknown(node)

    def predicate(self, node: plans.Predicate) -> Callable[[Row], bool]:
        match node:
            case plans.Compare(symbol, left, right) if symbol in _COMPARISONS:
                sides = [self.value(left), self.value(right)]
                return _unless_none(_COMPARISONS[symbol], sides, False)
            case plans.Contains(value, needle, negated):
                sides = [self.value(value), self.value(needle)]
                return _unless_none(lambda text, part: (part in text) != negated, sides, False)
            case plans.IsNull(value, negated):
                get = self.value(value)
                return lambda row: (get(row) is None) != negated
            case plans.Exists(source, negated):
                rows = self._related(source)
                return lambda row: any(True for _ in rows(row)) != negated
            case plans.HasNull(source, negated):
                found = any(row[0] is None for row in self.subquery(source))
                return lambda row: found != negated
            case plans.In(values, _, negated):
                members, getters = self.members(node), [self.value(value) for value in values]
                return _unless_none(lambda *item: (item in members) != negated, getters, False)
            case plans.And(parts) | plans.Or(parts):
                tests, decisive = [self.predicate(p) for p in parts], isinstance(node, plans.Or)

                def combined(row: Row) -> bool:
                    for test in tests:
                        if test(row) is decisive:
                            return decisive
                    return not decisive

                return combined
        raise plans.unknown(node)

    def members(self, node: plans.In) -> set[tuple[Any, ...]]:
        if isinstance(source := node.source, plans.Param):
            items = self.params[source.index]
            return set(items if len(node.values) > 1 else zip(items))
        if source not in self.known:
            self.known[source] = {tuple(row) for row in self.subquery(source) if None not in row}
        return self.known[source]

    def _related(self, source: plans.Select | plans.Aggregate) -> Callable[[Row], Iterable[Row]]:
        plan, columns = _with_parameters(source, len(self.params))

        def rows(row: Row) -> Iterable[Row]:
            if None not in (values := [row[column.position] for column in columns]):
                return self.related(plan, columns, values)
            return self.aggregate(plan, ()) if isinstance(plan, plans.Aggregate) else ()

        return rows

    def cut(self, plan: plans.Select, rows: Iterable[Row]) -> Iterator[Row]:
        """Of rows that are in the plan's order, those within its offset and limit."""
        if not plan.per:
            return islice(islice(rows, plan.offset, None), plan.limit)
        getters = [self.value(value) for value in plan.per]
        places: dict[tuple[Any, ...], Iterator[int]] = defaultdict(count)
        wanted = range(plan.offset, plan.offset + (plan.limit or 0))
        return (row for row in rows if next(places[tuple(g(row) for g in getters)]) in wanted)

    def aggregate(self, plan: plans.Aggregate, matching: Iterable[Row]) -> list[Row]:
        """The plan's result, from the rows that satisfy its `where`."""
        calls = [
            *dict.fromkeys(filter(plans.is_aggregate, plans.walk((plan.measures, plan.having))))
        ]
        grouped = attrs.evolve(self, totals=calls)
        is_kept = grouped.predicate(plan.having)
        getters = [
            operator.itemgetter(calls.index(value)) if value in calls else grouped.value(value)
            for value in plan.measures
        ]
        results: list[Row] = [
            (*group, *[get(totals) for get in getters])
            for group, totals in self._folded(plan.groups, calls, iter(matching))
            if is_kept(totals)
        ]
        sort_rows(results, [(operator.itemgetter(at), descending) for at, descending in plan.order])
        return results[plan.offset :][: plan.limit]

    def _folded(
        self, values: Sequence[plans.Value], calls: Sequence[plans.Call], rows: Iterator[Row]
    ) -> Iterator[tuple[tuple[Any, ...], Row]]:
        """Each group, and its aggregates. It keeps none of the rows."""
        getters = [self.value(value) for value in values]
        measures = [self._measure(call) for call in calls]
        totals: dict[tuple[Any, ...], list[Any]] = defaultdict(
            lambda: [fold.start(call.type.kind.type) for call, fold, _ in measures]
        )
        if not getters:
            totals[()] = totals[()]
        while batch := list(islice(rows, _FOLDED_AT_ONCE)):
            groups = defaultdict(list)
            for row in batch:
                groups[tuple([get(row) for get in getters])].append(row)
            with localcontext(EXACT):
                for group, members in groups.items():
                    own = totals[group]
                    for at, (_, fold, values_in) in enumerate(measures):
                        if present := values_in(members):
                            own[at] = fold.add(own[at], present)
        finishers = [
            (fold.finish, [a.value for a in call.arguments[1:] if isinstance(a, plans.Const)])
            for call, fold, _ in measures
        ]
        for group, own in totals.items():
            yield group, [f(total, *more) for (f, more), total in zip(finishers, own, strict=True)]

    def _measure(self, call: plans.Call) -> tuple[plans.Call, Fold, Getter]:
        """An aggregate, its meaning, and a function from some rows to its values in them."""
        fold = cast(Fold, function_named(call.function).meaning)
        get, test = self.value(call.value) if call.value else bool, self.predicate(call.where)
        return call, fold, lambda rows: [v for v in map(get, filter(test, rows)) if v is not None]


@lru_cache(512)
def _with_parameters(source: Any, first: int) -> tuple[Any, list[Column]]:
    """A subquery with parameters in place of the outer row's columns, and those columns."""
    where, columns = source.where, []
    for index, link in enumerate(plans.links(where), first):
        param = plans.Param(link.left.column, index)
        where = plans.substituted(where, link, plans.Compare("==", link.left, param))
        columns.append(link.right.column)
    return attrs.evolve(source, where=where), columns


def _unless_none(function: Callable[..., Any], getters: Sequence[Getter], absent: Any) -> Getter:
    """`function` of the getters' values, or `absent` if one is None."""
    if len(getters) != 2:
        return lambda row: absent if None in (v := [g(row) for g in getters]) else function(*v)
    get_left, get_right = getters

    # Most are comparisons, which this makes twice as quick.
    def of_two(row: Row) -> Any:
        left, right = get_left(row), get_right(row)
        return absent if left is None or right is None else function(left, right)

    return of_two


def _checked(meaning: Callable[..., Any], node: plans.Value) -> Callable[..., Any]:
    kind = node.type.kind

    def overflow() -> InvalidValue:
        field = next((column.field for column in plans.columns_in(node)), "")
        return InvalidValue(field, f"Arithmetic on `{field}` overflows. Use smaller values.")

    def number(*arguments: Any) -> Any:
        # Adding zero turns a negative zero into the plain one.
        if kind is Kind.DECIMAL:
            with localcontext(EXACT):
                size = (result := meaning(*arguments) + 0).scaleb(node.type.scale)
        elif (result := meaning(*arguments)) is None:
            return None
        else:
            size = result = result + 0
        if isfinite(size) if kind is Kind.FLOAT else -MAX_INT - 1 <= size <= MAX_INT:
            return result
        raise overflow()

    def time(*arguments: Any) -> Any:
        try:
            return meaning(*arguments)
        except OverflowError:
            raise overflow() from None

    return number if kind in NUMBERS else time if kind is Kind.DATETIME else meaning


def sort_rows(rows: list[Any], order: Sequence[tuple[Callable[[Any], Any], bool]]) -> None:
    """Sort in place by (getter, descending) terms, with None before every value."""
    for get, descending in reversed(order):
        absent = [row for row in rows if get(row) is None]
        present = [row for row in rows if get(row) is not None] if absent else rows
        present.sort(key=get, reverse=descending)
        rows[:] = present + absent if descending else absent + present
