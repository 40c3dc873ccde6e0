"""Checks a term against an entity, and turns it into plan nodes."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from types import MemberDescriptorType
from typing import Any, NoReturn, Protocol, cast

import attrs
from msgspec.structs import replace

from keelstore.entities.fields import Field, Fields, Slot
from keelstore.entities.slots import Inherited
from keelstore.errors import UsageError
from keelstore.query import logic
from keelstore.query.inference import COUNT, Inference, check_depth, no_type
from keelstore.query.nodes import as_condition
from keelstore.query.terms import (
    Apply,
    Constant,
    FirstPer,
    Inline,
    Measured,
    Related,
    Selected,
    Term,
)
from keelstore.spi import plans
from keelstore.spi.functions import FUNCTIONS, NUMBERS, Lazy
from keelstore.spi.tables import Kind, Type

#: Beyond this, SQLite's parser gives up.
MAX_CONSTANTS = 10_000
_WIDENINGS = ((int, float), (timedelta, timedelta))
_MAY_OVERFLOW = NUMBERS | {Kind.DATETIME}


class Tables(Protocol):
    """The other tables, as seen from the one whose terms are being bound."""

    def nested(self, term: Selected | FirstPer | Related, binder: "Binder") -> tuple[Any, Field]:
        """The plan of a `Selected`, the predicate or value of the others, and its type."""

    def type_of(self, term: Related) -> Field: ...


class _NoTables:
    def nested(self, term: object, binder: object = None) -> NoReturn:
        raise UsageError(
            "Other rows cannot be read here: a subquery serves only in a query, and `parent` and "
            "`children` also in the changes of `update`."
        )

    type_of = nested


NO_TABLES: Tables = _NoTables()


@attrs.define
class Binder:
    """Binds the parts of one call. They must come in the order of their constants."""

    fields: Fields
    slots: list[Slot] = attrs.Factory(list)
    #: The index of the first parameter.
    first: int = 0
    tables: Tables = NO_TABLES
    #: Whether the terms are about a group of rows, and so are made of aggregates.
    grouped: bool = False
    allow_incoming: bool = False
    #: Whether the expressions decide what is written, and so must leave no doubt of their entity.
    writes: bool = False
    #: The fields whose expressions may fail only once the engine works them out.
    calculated: list[Field] = attrs.Factory(list)
    _constants: Iterator[Any] | None = None
    _depth: int = 0

    def check(self, condition: object) -> plans.Predicate:
        """Bind a table's check, with its constants in place."""
        test = as_condition(condition)
        return self.holding(test.values).condition(test.term, in_check=True)

    def holding(self, constants: Iterable[Any]) -> "Binder":
        """A binder that puts these constants in the plan, in place of parameters."""
        return attrs.evolve(self, constants=iter(constants))

    def condition(
        self, term: Term, negated: bool = False, in_check: bool = False
    ) -> plans.Predicate:
        while isinstance(term, Apply) and term.name == "~":
            term, negated = term.operands[0], not negated
        self._descend()
        predicate = self._condition(term, negated, in_check)
        self._depth -= 1
        return predicate

    def _condition(self, term: Term, negated: bool, in_check: bool) -> plans.Predicate:
        match term:
            case Apply("&" | "|" as symbol, parts):
                join = logic.all_of if (symbol == "&") != negated else logic.any_of
                return join(*[self.condition(part, negated, in_check) for part in parts])
            case Apply("startswith", (subject, within)):
                self._text(subject, "startswith")
                return self._condition(within, negated, in_check)
            case Apply("contains", (subject, part)):
                field = self._text(subject, "contains")
                text, needle = self.value(subject, field), self.value(part, field)
                test, holds = plans.Contains(text, needle, negated), negated or in_check
                return logic.with_none(test, text, needle, holds=holds, spelled_out=in_check)
            case Apply("holds", (Apply() as call,)):
                found, _ = self.call(call)
                same = plans.Compare("==", found, plans.Const(found.column, not negated))
                subjects, holds = found.arguments[:1], negated or in_check
                return logic.with_none(same, *subjects, holds=holds, spelled_out=in_check)  # type: ignore[arg-type]
            case Related() | FirstPer():
                exists: plans.Predicate = self._nested(term)[0]
                return replace(exists, negated=True) if negated else exists
            case Apply("in", (subject, members)):
                return self._in_list(subject, members, negated, in_check)
            case Apply("in_query", (subject, Selected() as query)):
                field = self.comparable(subject)
                value = self.value(subject, field)
                select, selected = self._nested(query)
                _require_alike(field, selected)
                return logic.among(value, select, negated)
            case Apply(symbol, (left, right)):
                is_none_test = right is None and symbol in ("==", "!=")
                field = self.typed(left) if is_none_test else self.comparable(left, right)
                sides = self.value(left, field), self.value(right, field)
                return logic.compare(symbol, *sides, negated=negated, in_check=in_check)
        raise AssertionError(term)

    def _in_list(
        self, subject: Term, members: Term, negated: bool, in_check: bool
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

    def change(self, field: Field, term: Term) -> plans.Change:
        if isinstance(term, Constant):
            return plans.Change(field.column, self.param(Slot(field, field.storable)))
        self.calculated.append(field)
        return plans.Change(field.column, self.value(term, field))

    def param(self, slot: Slot) -> plans.Param:
        if len(self.slots) == MAX_CONSTANTS:
            raise UsageError(
                f"A call takes {MAX_CONSTANTS:,} constants. Use `in_`, which takes any number."
            )
        self.slots.append(slot)
        return plans.Param(slot.field.column, self.first + len(self.slots) - 1)

    def value(self, term: Term, field: Field) -> plans.Value:
        """Bind a value that must have the type of `field`."""
        if (found := self._inference.type_of(term)) and found.is_fixed:
            kinds = found.field.column.kind, field.column.kind
            if kinds == (Kind.INT, Kind.FLOAT) and (found.field.hint, field.hint) in _WIDENINGS:
                return _as_float(self.value(term, found.field))
            _require_alike(field, field := found.field)
        self._descend()
        value = self._value(term, field)
        self._depth -= 1
        return value

    def _value(self, term: Term, field: Field) -> plans.Value:
        column = field.column
        match term:
            case MemberDescriptorType() | Inherited():
                self._refuse_if_grouped(field.label)
                return plans.Stored(column)
            case Inline(_, constant):
                return plans.Const(column, constant)
            case Related():
                return cast(plans.Value, self._nested(term)[0])
            case Measured():
                return self.measure(term)
            case None:
                return plans.Const(column, None)
            case Constant() if self._constants is not None:
                return plans.Const(column, field.operand(next(self._constants)))
            case Constant():
                return self.param(Slot(field, field.operand))
            case Apply("incoming"):
                if not self.allow_incoming:
                    raise UsageError("`incoming` can be used only in the `where` of `upsert`.")
                return plans.Incoming(column)
            case Apply():
                return self.call(term, field)[0]
        raise AssertionError(term)

    def call(self, term: Apply, wanted: Field | None = None) -> tuple[plans.Call, Field]:
        """Bind a function or an aggregate, and give the type of its result."""
        resolved = self._inference.resolve(term, wanted)
        if resolved is None:
            raise no_type()
        result = resolved.result.field
        if result.column.kind in _MAY_OVERFLOW and type(FUNCTIONS[term.name].meaning) is not Lazy:
            self.calculated.append(result)
        arguments = [
            self.value(operand, field) if field else self.condition(operand)
            for operand, field in resolved.arguments
        ]
        _, _, _, function, is_reversed = resolved.signature
        arguments = arguments[::-1] if is_reversed else arguments
        return plans.call(function or term.name, arguments, result.column.type), result

    def aggregated(self, term: Term, field: Field) -> plans.Value:
        """Bind a value of a group."""
        value = self.value(term, field)
        if not any(map(plans.is_aggregate, plans.walk(value))):
            raise UsageError("Expected an aggregate, such as `count()` or `col(Run.items).sum()`.")
        return value

    def measure(self, term: Measured) -> plans.Call:
        if not self.grouped:
            raise UsageError(
                f"`{term.name}` is an aggregate, and here is only one row. Use it in `aggregate` "
                "or `having`, or in `children(...).aggregate(...)`."
            )
        rows, name, result = attrs.evolve(self, grouped=False), term.name, self.typed(term)
        arguments = [rows.value(each, rows.typed(each)) for each in term.operands]
        where = plans.TRUE if term.where is None else rows.condition(term.where)
        if name in ("sum", "avg", "percentile"):
            self.calculated.append(result)
        if name == "avg":
            total = plans.call("sum", arguments, arguments[0].type, where)
            counted = plans.call("count", arguments, COUNT.column.type, where)
            return plans.call("/", [total, counted], result.column.type)
        if name == "percentile":
            arguments[0] = _as_float(arguments[0])
        return plans.call(name, arguments, result.column.type, where)

    def _nested(self, term: Selected | FirstPer | Related) -> tuple[Any, Field]:
        if not isinstance(term, Selected):
            self._refuse_if_grouped("children(...)` or `parent(...)")
        return self.tables.nested(term, attrs.evolve(self, grouped=False))

    def _refuse_if_grouped(self, what: str) -> None:
        if self.grouped:
            raise UsageError(
                f"Expected an aggregate, and `{what}` is a value of one row. "
                "Add `.sum()`, `.max()` or the like, or move the condition to `where`."
            )

    @property
    def _inference(self) -> Inference:
        return Inference(self.fields, self.writes, self.tables.type_of)

    def typed(self, *terms: Term) -> Field:
        """The field whose type the values share."""
        return self._inference.common(*terms)

    def comparable(self, *terms: Term) -> Field:
        field = self.typed(*terms)
        if field.column.kind is Kind.JSON:
            raise field.invalid("is a document, which can only be compared with None")
        return field

    def _text(self, term: Term, method: str) -> Field:
        field = self.typed(term)
        if field.hint is not str:
            raise field.invalid(f"is not a `str`, so it has no `{method}`")
        return field

    def _descend(self) -> None:
        self._depth += 1
        check_depth(self._depth)


def _as_float(value: plans.Value) -> plans.Value:
    if value.type.kind is Kind.DECIMAL:
        return plans.call("/", [value, plans.Const(COUNT.column, 1)], Type(Kind.FLOAT))
    return plans.call("float", [value], Type(Kind.FLOAT)) if value.type.kind is Kind.INT else value


def _require_alike(field: Field, other: Field) -> None:
    if len({(each.hint, each.column.kind, each.column.scale) for each in (field, other)}) > 1:
        raise field.invalid(
            f"and `{other.label}` differ in type or decimal places, so they do not mix"
        )
