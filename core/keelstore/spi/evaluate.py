"""The meaning of values, predicates and aggregates, in Python."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import localcontext
from itertools import islice
from math import isfinite
from typing import Any

import attrs

from keelstore.errors import InvalidValue
from keelstore.spi import plans
from keelstore.spi.backend import Row
from keelstore.spi.functions import NUMBERS, Fold, Getter, Lazy, function_named
from keelstore.spi.tables import EXACT, MAX_INT, Kind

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
            case plans.HasNull() | plans.In() if plans.is_correlated(node):
                return lambda row: self.predicate(plans.with_outer_row(node, row))(row)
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
        if isinstance(node.source, plans.Select):
            return {tuple(row) for row in self.subquery(node.source) if None not in row}
        items = self.params[node.source.index]
        return set(items if len(node.values) > 1 else zip(items))

    def aggregate(self, plan: plans.Aggregate, matching: Iterable[Row]) -> list[Row]:
        """The plan's result, from the rows that satisfy its `where`. It keeps none of them."""
        getters = [self.value(value) for value in plan.groups]
        measures = [self._measure(call) for call in plan.measures]
        totals: dict[tuple[Any, ...], list[Any]] = defaultdict(
            lambda: [fold.start(call.type.kind.type) for call, fold, _ in measures]
        )
        if not getters:
            totals[()] = totals[()]
        rows = iter(matching)
        while batch := list(islice(rows, _FOLDED_AT_ONCE)):
            groups = defaultdict(list)
            for row in batch:
                groups[tuple([get(row) for get in getters])].append(row)
            with localcontext(EXACT):
                for group, members in groups.items():
                    own = totals[group]
                    for at, (_, fold, values_in) in enumerate(measures):
                        if values := values_in(members):
                            own[at] = fold.add(own[at], values)
        results: list[Row] = [
            (*group, *(m[1].finish(total) for m, total in zip(measures, own, strict=True)))
            for group, own in totals.items()
        ]
        sort_rows(results, [(operator.itemgetter(at), descending) for at, descending in plan.order])
        return results[: plan.limit]

    def _measure(self, call: plans.Call) -> tuple[plans.Call, Fold, Getter]:
        """An aggregate, its meaning, and a function from some rows to its values in them."""
        if not isinstance(fold := function_named(call.function).meaning, Fold):
            raise plans.unknown(call)
        get, test = self.value(call.value) if call.value else bool, self.predicate(call.where)
        return call, fold, lambda rows: [v for v in map(get, filter(test, rows)) if v is not None]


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


def _checked(meaning: Callable[..., Any], call: plans.Call) -> Callable[..., Any]:
    kind = call.type.kind

    def calculate(*arguments: Any) -> Any:
        # Adding zero turns a negative zero into the plain one.
        if kind is Kind.DECIMAL:
            with localcontext(EXACT):
                size = (result := meaning(*arguments) + 0).scaleb(call.type.scale)
        else:
            size = result = meaning(*arguments) + 0
        if isfinite(size) if kind is Kind.FLOAT else -MAX_INT - 1 <= size <= MAX_INT:
            return result
        field = next((column.field for column in plans.columns_in(call)), "")
        raise InvalidValue(field, f"Arithmetic on `{field}` overflows. Use smaller values.")

    return calculate if kind in NUMBERS else meaning


def sort_rows(rows: list[Any], order: Sequence[tuple[Callable[[Any], Any], bool]]) -> None:
    """Sort in place by (getter, descending) terms, with None before every value."""
    for get, descending in reversed(order):
        absent = [row for row in rows if get(row) is None]
        present = [row for row in rows if get(row) is not None] if absent else rows
        present.sort(key=get, reverse=descending)
        rows[:] = present + absent if descending else absent + present
