"""Checks the shape of an expression against an entity, and turns it into plan nodes."""

from collections.abc import Callable, Iterator
from datetime import date
from types import MemberDescriptorType
from typing import Any

import attrs

from keelstore.entities.fields import Field, Fields, Slot
from keelstore.entities.slots import Inherited
from keelstore.errors import UsageError
from keelstore.query import logic
from keelstore.query.expressions import CONSTANT, Shape, as_condition
from keelstore.spi import plans
from keelstore.spi.tables import Column, Kind

#: Beyond these, SQLite's parser gives up.
MAX_NESTING = 20
MAX_CONSTANTS = 10_000
NUMBERS = (Kind.INT, Kind.FLOAT, Kind.DECIMAL)


@attrs.define
class Binder:
    """Binds the parts of one call. They must come in the order of their constants."""

    fields: Fields
    slots: list[Slot] = attrs.Factory(list)
    #: The index of the first parameter.
    first: int = 0
    #: Plans the shape of a subquery. Without it they are refused.
    subquery: "Callable[[Shape, Binder], tuple[plans.Select, Field]] | None" = None
    allow_incoming: bool = False
    #: Whether the expressions decide what is written, and so must leave no doubt of their entity.
    writes: bool = False
    #: The fields whose expressions may fail only once the engine works them out.
    calculated: list[Field] = attrs.Factory(list)
    _constants: Iterator[Any] | None = None
    _depth: int = 0

    def check(self, condition: object) -> plans.Predicate:
        """Bind a table's check, with its constants in place."""
        self._constants = iter(as_condition(condition).values)
        return self.condition(as_condition(condition).shape, in_check=True)

    def condition(
        self, shape: Shape, negated: bool = False, in_check: bool = False
    ) -> plans.Predicate:
        while shape[0] == "~":
            shape, negated = shape[1], not negated
        self._descend()
        predicate = self._condition(shape, negated, in_check)
        self._depth -= 1
        return predicate

    def _condition(self, shape: Shape, negated: bool, in_check: bool) -> plans.Predicate:
        match shape:
            case ("&" | "|" as symbol, *parts):
                join = logic.all_of if (symbol == "&") != negated else logic.any_of
                return join(*[self.condition(part, negated, in_check) for part in parts])
            case ("startswith", subject, within):
                self._text(subject, "startswith")
                return self._condition(within, negated, in_check)
            case ("contains", subject, part):
                field = self._text(subject, "contains")
                text, needle = self.value(subject, field), self.value(part, field)
                test, holds = plans.Contains(text, needle, negated), negated or in_check
                return logic.with_none(test, text, needle, holds=holds, spelled_out=in_check)
            case ("in", subject, members):
                return self._in_list(subject, members, negated, in_check)
            case ("in_query", subject, query):
                if self.subquery is None:
                    raise UsageError("A subquery can be used only in a query's `where`.")
                field = self.comparable(subject)
                value = self.value(subject, field)
                select, selected = self.subquery(query, self)
                _require_alike(field, selected)
                return logic.among(value, select, negated)
            case (symbol, left, right):
                is_none_test = right is None and symbol in ("==", "!=")
                field = self.typed(left) if is_none_test else self.comparable(left, right)
                sides = self.value(left, field), self.value(right, field)
                return logic.compare(symbol, *sides, negated=negated, in_check=in_check)
        raise AssertionError(shape)

    def _in_list(
        self, subject: Shape, members: Shape, negated: bool, in_check: bool
    ) -> plans.Predicate:
        field = self.comparable(subject)
        value = self.value(subject, field)
        if members is None:
            return plans.TRUE if negated else plans.FALSE
        if self._constants is None:
            return logic.among(value, self.param(Slot(field, field.operand, is_list=True)), negated)
        constants = [plans.Const(field.column, field.operand(v)) for v in next(self._constants)]
        tests = [
            logic.compare("==", value, c, negated=negated, in_check=in_check) for c in constants
        ]
        return logic.all_of(*tests) if negated else logic.any_of(*tests)

    def change(self, field: Field, shape: Shape) -> plans.Change:
        if shape == CONSTANT:
            return plans.Change(field.column, self.param(Slot(field, field.storable)))
        self.calculated.append(field)
        return plans.Change(field.column, self.value(shape, field))

    def param(self, slot: Slot) -> plans.Param:
        if len(self.slots) == MAX_CONSTANTS:
            raise UsageError(
                f"A call takes {MAX_CONSTANTS:,} constants. Use `in_`, which takes any number."
            )
        self.slots.append(slot)
        return plans.Param(slot.field.column, self.first + len(self.slots) - 1)

    def value(self, shape: Shape, field: Field) -> plans.Value:
        """Bind a value that must have the type of `field`."""
        own = self._infer(shape)
        if own and (own.hint, field.hint) == (int, float):
            return plans.ToFloat(field.column, self.value(shape, own))
        if own:
            _require_alike(field, own)
        self._descend()
        value = self._value(shape, own or field)
        self._depth -= 1
        return value

    def _value(self, shape: Shape, field: Field) -> plans.Value:
        column = field.column
        match shape:
            case MemberDescriptorType() | Inherited():
                return plans.Stored(column)
            case None:
                return plans.Const(column, None)
            case str() if self._constants is not None:
                return plans.Const(column, field.operand(next(self._constants)))
            case str():
                return self.param(Slot(field, field.operand))
            case ("incoming", _):
                if not self.allow_incoming:
                    raise UsageError("`incoming` can be used only in the `where` of `upsert`.")
                return plans.Incoming(column)
            case ("hour" | "day" as unit, time):
                return plans.Bucket(column, self.value(time, self.typed(time)), unit)
            case ("coalesce", *options):
                return plans.Coalesce(
                    column, tuple(self.value(option, field) for option in options)
                )
            case ("when", condition, then, otherwise):
                test = self.condition(condition)
                return plans.When(
                    column, test, self.value(then, field), self.value(otherwise, field)
                )
            case (symbol, left, right):
                if column.kind not in NUMBERS or column.choices:
                    raise field.invalid(f"is not a number, so it takes no `{symbol}`")
                self.calculated.append(field)
                types = self._operand_types(symbol, left, field)
                operands = self.value(left, types[0]), self.value(right, types[1])
                return plans.Arithmetic(column, symbol, *operands)
        raise AssertionError(shape)

    def _operand_types(self, symbol: str, left: Shape, field: Field) -> tuple[Field, Field]:
        if symbol != "*" or field.column.kind is not Kind.DECIMAL:
            return field, field
        # A product of two decimals would have to be rounded.
        factor = _derived(field, Kind.INT, int, f"a factor of {field.label}")
        own = self._infer(left)
        return (factor, field) if own and own.hint is int else (field, factor)

    def typed(self, *shapes: Shape) -> Field:
        """The field whose type the values share."""
        if field := self._widest(shapes):
            return field
        raise UsageError("An expression of constants alone has no type here. Use a field in it.")

    def comparable(self, *shapes: Shape) -> Field:
        field = self.typed(*shapes)
        if field.column.kind is Kind.JSON:
            raise field.invalid("is a document, which can only be compared with None")
        return field

    def _text(self, shape: Shape, method: str) -> Field:
        field = self.typed(shape)
        if field.hint is not str:
            raise field.invalid(f"is not a `str`, so it has no `{method}`")
        return field

    def _widest(self, shapes: Any, depth: int = 0) -> Field | None:
        found = [field for shape in shapes if (field := self._infer(shape, depth + 1))]
        return next(
            (field for field in found if field.hint is not int), found[0] if found else None
        )

    def _infer(self, shape: Shape, depth: int = 0) -> Field | None:
        _check_depth(depth)
        match shape:
            case ((MemberDescriptorType() | Inherited()) as slot) | ("incoming", slot):
                return self.fields.in_slot(slot, self.writes)
            case None | str():
                return None
            case ("hour" | "day" as unit, time):
                field = self.typed(time)
                if field.column.kind is not Kind.DATETIME:
                    raise field.invalid(f"is not a `datetime`, so it has no `{unit}`")
                return field if unit == "hour" else _derived(field, Kind.DATE, date, field.label)
            case ("when", _, *operands) | ("coalesce" | "+" | "-" | "*", *operands):
                return self._widest(operands, depth)
        raise UsageError("Expected a value here. To make one of a condition, use `when`.")

    def _descend(self) -> None:
        self._depth += 1
        _check_depth(self._depth)


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UsageError(f"An expression nests at most {MAX_NESTING} deep. Split the call.")


def _derived(field: Field, kind: Kind, hint: type, label: str) -> Field:
    own = field.column
    column = Column(field=own.field, name=own.name, position=own.position, kind=kind)
    return Field(column, label, hint)


def _require_alike(field: Field, other: Field) -> None:
    if (field.hint, field.column.scale) != (other.hint, other.column.scale):
        raise field.invalid(
            f"and `{other.label}` differ in type or decimal places, so they do not mix"
        )
