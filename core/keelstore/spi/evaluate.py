"""The meaning of values and predicates, in Python."""

import operator
from collections.abc import Callable, Iterable, Sequence
from math import isfinite
from typing import Any

import attrs

from keelstore.errors import InvalidValue
from keelstore.spi import plans
from keelstore.spi.backend import Row
from keelstore.spi.tables import EXACT, MAX_INT, Kind

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_DECIMAL_ARITHMETIC = {"+": EXACT.add, "-": EXACT.subtract, "*": EXACT.multiply}


@attrs.frozen
class Evaluator:
    """Turns nodes into functions of a row whose values have been through no codec."""

    #: Read when a function is called, so a list can be refilled for each row of a batch.
    params: Sequence[Any] = ()
    subquery: Callable[[plans.Select], Iterable[Row]] = lambda select: ()

    def value(self, node: plans.Value) -> Callable[[Row], Any]:
        params = self.params
        match node:
            case plans.Stored(column):
                return operator.itemgetter(column.position)
            case plans.Incoming(column):
                return lambda row: params[column.position]
            case plans.Param(_, index):
                return lambda row: params[index]
            case plans.Const(_, constant):
                return lambda row: constant
            case plans.Arithmetic(_, _, left, right):
                return self._pair(_checked(node), left, right, None)
            case plans.ToFloat(_, value):
                return self._unless_none(float, value)
            case plans.Prefix(_, value, length):
                return self._unless_none(lambda text: text[:length], value)
            case plans.Bucket(_, value, "day"):
                return self._unless_none(lambda time: time.date(), value)
            case plans.Bucket(_, value):
                return self._unless_none(
                    lambda time: time.replace(minute=0, second=0, microsecond=0), value
                )
            case plans.Coalesce(_, values):
                options = [self.value(value) for value in values]
                return lambda row: next((v for f in options if (v := f(row)) is not None), None)
            case plans.When(_, condition, then, otherwise):
                test, yes, no = self.predicate(condition), self.value(then), self.value(otherwise)
                return lambda row: yes(row) if test(row) else no(row)

    def predicate(self, node: plans.Predicate) -> Callable[[Row], bool]:
        match node:
            case plans.Compare(symbol, left, right):
                return self._pair(_COMPARISONS[symbol], left, right, False)
            case plans.Contains(value, needle, negated):
                return self._pair(
                    lambda text, part: (part in text) != negated, value, needle, False
                )
            case plans.IsNull(value, negated):
                get = self.value(value)
                return lambda row: (get(row) is None) != negated
            case plans.HasNull(source, negated):
                found = any(row[0] is None for row in self.subquery(source))
                return lambda row: found != negated
            case plans.In(values, _, negated):
                members, getters = self.members(node), [self.value(value) for value in values]

                def among(row: Row) -> bool:
                    item = tuple([get(row) for get in getters])
                    return None not in item and (item in members) != negated

                return among
            case plans.And(parts) | plans.Or(parts):
                tests, decisive = [self.predicate(p) for p in parts], isinstance(node, plans.Or)

                def combined(row: Row) -> bool:
                    for test in tests:
                        if test(row) is decisive:
                            return decisive
                    return not decisive

                return combined

    def members(self, node: plans.In) -> set[tuple[Any, ...]]:
        if isinstance(node.source, plans.Select):
            return {tuple(row) for row in self.subquery(node.source) if None not in row}
        items = self.params[node.source.index]
        return set(items if len(node.values) > 1 else zip(items))

    def _unless_none(self, change: Callable[[Any], Any], node: plans.Value) -> Callable[[Row], Any]:
        get = self.value(node)
        return lambda row: None if (value := get(row)) is None else change(value)

    def _pair(
        self, combine: Callable[[Any, Any], Any], left: plans.Value, right: plans.Value, absent: Any
    ) -> Callable[[Row], Any]:
        get_left, get_right = self.value(left), self.value(right)

        def evaluate(row: Row) -> Any:
            a, b = get_left(row), get_right(row)
            return absent if a is None or b is None else combine(a, b)

        return evaluate


def _checked(node: plans.Arithmetic) -> Callable[[Any, Any], Any]:
    kind, field = node.column.kind, node.column.field
    combine = (_DECIMAL_ARITHMETIC if kind is Kind.DECIMAL else _ARITHMETIC)[node.operator]

    def calculate(a: Any, b: Any) -> Any:
        # Adding zero turns a negative zero into the plain one.
        if kind is Kind.DECIMAL:
            size = EXACT.scaleb(result := EXACT.add(combine(a, b), 0), node.column.scale)
        else:
            size = result = combine(a, b) + 0
        if isfinite(size) if kind is Kind.FLOAT else -MAX_INT - 1 <= size <= MAX_INT:
            return result
        raise InvalidValue(field, f"Arithmetic on `{field}` overflows. Use smaller values.")

    return calculate


def sort_rows(rows: list[Any], order: Sequence[tuple[Callable[[Any], Any], bool]]) -> None:
    """Sort in place by (getter, descending) terms, with None before every value."""
    for get, descending in reversed(order):
        absent = [row for row in rows if get(row) is None]
        present = [row for row in rows if get(row) is not None] if absent else rows
        present.sort(key=get, reverse=descending)
        rows[:] = present + absent if descending else absent + present
