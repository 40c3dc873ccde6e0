"""Checks a term against an entity, and turns it into plan nodes."""

from collections.abc import Callable, Iterator
from types import MemberDescriptorType
from typing import Any

import attrs

from keelstore.entities.fields import Field, Fields, Slot
from keelstore.entities.slots import Inherited
from keelstore.errors import UsageError
from keelstore.query import logic
from keelstore.query.expressions import as_condition
from keelstore.query.inference import Inference, check_depth, no_type
from keelstore.query.terms import Apply, Constant, Selected, Term
from keelstore.spi import plans
from keelstore.spi.functions import FUNCTIONS, NUMBERS, Lazy
from keelstore.spi.tables import Kind

#: Beyond this, SQLite's parser gives up.
MAX_CONSTANTS = 10_000


@attrs.define
class Binder:
    """Binds the parts of one call. They must come in the order of their constants."""

    fields: Fields
    slots: list[Slot] = attrs.Factory(list)
    #: The index of the first parameter.
    first: int = 0
    #: Plans a subquery. Without it they are refused.
    subquery: "Callable[[Selected, Binder], tuple[plans.Select, Field]] | None" = None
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
        return self.condition(as_condition(condition).term, in_check=True)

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
            case Apply("in", (subject, members)):
                return self._in_list(subject, members, negated, in_check)
            case Apply("in_query", (subject, Selected() as query)):
                if self.subquery is None:
                    raise UsageError("A subquery can be used only in a query's `where`.")
                field = self.comparable(subject)
                value = self.value(subject, field)
                select, selected = self.subquery(query, self)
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
            if (found.field.hint, field.hint) == (int, float):
                return plans.call("float", [self.value(term, found.field)], field.column.type)
            _require_alike(field, field := found.field)
        self._descend()
        value = self._value(term, field)
        self._depth -= 1
        return value

    def _value(self, term: Term, field: Field) -> plans.Value:
        column = field.column
        match term:
            case MemberDescriptorType() | Inherited():
                return plans.Stored(column)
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
        if result.column.kind in NUMBERS and not isinstance(FUNCTIONS[term.name].meaning, Lazy):
            self.calculated.append(result)
        arguments = [
            self.value(operand, field) if field else self.condition(operand)
            for operand, field in resolved.arguments
        ]
        return plans.call(term.name, arguments, result.column.type), result

    @property
    def _inference(self) -> Inference:
        return Inference(self.fields, self.writes)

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


def _require_alike(field: Field, other: Field) -> None:
    if (field.hint, field.column.scale) != (other.hint, other.column.scale):
        raise field.invalid(
            f"and `{other.label}` differ in type or decimal places, so they do not mix"
        )
