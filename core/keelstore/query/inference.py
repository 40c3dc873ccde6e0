"""The type of a term, from its fields, its constants and the signatures of its functions."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import chain, repeat
from types import MemberDescriptorType
from typing import NamedTuple

import attrs

from keelstore.entities.annotations import constant_field
from keelstore.entities.fields import Field, Fields
from keelstore.entities.slots import Inherited
from keelstore.errors import UsageError
from keelstore.query.terms import Apply, Constant, Inline, Measured, Related, Term
from keelstore.spi.functions import FUNCTIONS, ORDERED, Role, Signature
from keelstore.spi.tables import Kind, Type
from keelstore.spi.times import MICROSECOND

#: Beyond this, SQLite's parser gives up.
MAX_NESTING = 20
COUNT = Field(attrs.evolve(Type(Kind.INT).column, field="count"), "count()", int)


class Typed(NamedTuple):
    """A term's type, as a field that may be of no entity."""

    field: Field
    #: If not, it comes from constants alone, and gives way to the type that its place asks for.
    is_fixed: bool = True


class Resolved(NamedTuple):
    """A call, with its signature chosen."""

    signature: Signature
    #: Each argument, and the field whose type it must have, or None if it is a condition.
    arguments: list[tuple[Term, Field | None]]
    result: Typed


@attrs.define
class Inference:
    fields: Fields
    #: Whether the terms decide what is written, and so must leave no doubt of their entity.
    writes: bool
    #: The type of a value from other rows.
    related: Callable[[Related], Field]

    def common(self, *terms: Term) -> Field:
        """The type that some values share."""
        if found := _widest(map(self.type_of, terms)):
            return found.field
        raise no_type()

    def type_of(self, term: Term, depth: int = 0) -> Typed | None:
        """None if only its place can tell."""
        check_depth(depth)
        match term:
            case ((MemberDescriptorType() | Inherited()) as slot) | Apply(
                "incoming", ((MemberDescriptorType() | Inherited()) as slot,)
            ):
                return Typed(self.fields.in_slot(slot, self.writes))
            case None:
                return None
            case Constant(cls, places):
                return Typed(field, False) if (field := constant_field(cls, places)) else None
            case Inline(cls):
                return self.type_of(Constant(cls))
            case Related(_, value) if value is not None:
                return Typed(self.related(term))
            case Measured(_, ()):
                return Typed(COUNT)
            case Measured("avg" | "percentile" as name, operands):
                return Typed(self._mean(name, operands[0], depth))
            case Measured(name, operands):
                resolved = self.resolve(Apply(name, operands), None, depth)
                return resolved and Typed(resolved.result.field)
            case Apply(name) if name in FUNCTIONS:
                resolved = self.resolve(term, None, depth)
                return resolved and resolved.result
        raise UsageError("Expected a value here. To make one of a condition, use `when`.")

    def _mean(self, name: str, subject: Term, depth: int) -> Field:
        """The type of a value that may lie between two others."""
        if not (found := self.type_of(subject, depth + 1)):
            raise no_type()
        if not _takes(signature := FUNCTIONS["sum"].signatures[0], found):
            raise _unsuited(found, name, [signature])
        mean = _derived(found.field, Kind.FLOAT, f"{name}({found.field.label})")
        if (duration := found.field).hint is not timedelta:
            return mean
        write = lambda span: float(duration.operand(span))  # noqa: E731
        return attrs.evolve(mean, hint=timedelta, write=write, read=MICROSECOND.__mul__)

    def resolve(self, call: Apply, wanted: Field | None, depth: int = 0) -> Resolved | None:
        """The first signature that fits. Constants alone take the `wanted` type."""
        signatures = FUNCTIONS[call.name].signatures
        found = [
            None if role is Role.CONDITION else self.type_of(operand, depth + 1)
            for role, operand in _with_roles(signatures[0], call)
        ]
        for signature in signatures:
            pairs = list(zip(_roles(signature), found, strict=False))
            shared = _widest(each for role, each in pairs if role is Role.SHARED)
            if wanted and signature.result is Role.SHARED and not (shared and shared.is_fixed):
                shared = Typed(wanted)
            if Role.SHARED not in signature.parameters:
                shared = _widest(found)
            elif not (shared and _takes(signature, shared)):
                continue
            if shared and all(_is_of(role, each, signature) for role, each in pairs):
                return _resolved(signature, call, found, shared)
        if culprit := _widest(found) or (wanted and Typed(wanted)):
            raise _unsuited(culprit, call.name, signatures)
        return None


def no_type() -> UsageError:
    return UsageError("Nothing tells the type of this expression. Use a field in it.")


def check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UsageError(f"An expression nests at most {MAX_NESTING} deep. Split the call.")


def _roles(signature: Signature) -> Iterator[Kind | Role]:
    return chain(signature.parameters, repeat(signature.parameters[-1]))


def _with_roles(signature: Signature, call: Apply) -> Iterator[tuple[Kind | Role, Term]]:
    return zip(_roles(signature), call.operands, strict=False)


def _widest(types: Iterable[Typed | None]) -> Typed | None:
    """The type that the others must have. Only an `int` is ever converted, to a `float`."""
    found = [*filter(None, types)]
    if not (fixed := [each for each in found if each.is_fixed]):
        return max(
            found, key=lambda t: (t.field.hint is not int, t.field.column.scale), default=None
        )
    widest = next((each for each in fixed if each.field.hint is not int), fixed[0])
    if widest.field.hint is int and any(each.field.hint is float for each in found):
        return Typed(_derived(widest.field, Kind.FLOAT, f"float({widest.field.label})"))
    return widest


def _sort(field: Field) -> Kind | Role:
    return Role.DURATION if field.hint is timedelta else field.column.kind


def _takes(signature: Signature, found: Typed) -> bool:
    return signature.kinds >= (ORDERED if found.field.column.choices else {_sort(found.field)})


def _is_of(role: Kind | Role, found: Typed | None, signature: Signature) -> bool:
    if found is None or role is Role.CONDITION:
        return True
    if role is Role.SHARED:
        # Any other clash of types gets a plainer error later, but this may fit another signature.
        return _sort(found.field) is not Kind.DATETIME or _takes(signature, found)
    return _takes(signature, found) if role is Role.OWN else _sort(found.field) is role


def _resolved(
    signature: Signature, call: Apply, found: list[Typed | None], shared: Typed
) -> Resolved:
    def field_for(role: Kind | Role, own: Typed | None, label: str) -> Field | None:
        if role is Role.CONDITION:
            return None
        if role is Role.SHARED or (role is Role.OWN and not own):
            return shared.field
        if own and own.is_fixed and role is not Role.OWN and own.field.column.choices:
            raise _unsuited(own, call.name, [signature])
        if own and (own.is_fixed or role is Role.OWN):
            return own.field
        return _derived(shared.field, role, label)

    label = shared.field.label
    arguments = [
        (operand, field_for(role, own, f"{label} {_as_written(call.name)} this"))
        for (role, operand), own in zip(_with_roles(signature, call), found, strict=True)
    ]
    result = field_for(signature.result, None, f"{_as_written(call.name)}({label})") or shared.field
    is_fixed = shared.is_fixed or result is not shared.field
    return Resolved(signature, arguments, Typed(result, is_fixed))


def _derived(origin: Field, sort: Kind | Role, label: str) -> Field:
    """A value of another type, whose errors name the field that it comes from."""
    if isinstance(sort, Kind):
        plain = Field(Type(sort).column, label, sort.type)
    else:
        plain = constant_field(timedelta, 0) or origin
    return attrs.evolve(plain, column=attrs.evolve(plain.column, field=origin.name), label=label)


def _as_written(function: str) -> str:
    """The name of the method that calls a function."""
    if function in ("icontains", "istartswith", "iendswith", "iequals"):
        return function[1:]
    others = {"has_path": "at", "includes_null": "includes", "start_of": "day, week or month"}
    return "at" if function.endswith("_at") else others.get(function, function)


def _unsuited(culprit: Typed, name: str, signatures: Iterable[Signature]) -> Exception:
    ways = ", or ".join(map(_in_words, signatures))
    return culprit.field.invalid(f"does not suit `{_as_written(name)}`, which takes {ways}")


def _in_words(signature: Signature) -> str:
    names: dict[Kind | Role, str] = {kind: kind.type.__name__ for kind in Kind}
    names |= {Kind.JSON: "a document", Role.DURATION: "timedelta"}
    kinds = [name for sort, name in names.items() if sort in signature.kinds]
    shared = "anything but a document" if signature.kinds == ORDERED else " or ".join(kinds)
    words = [names.get(role, shared) for role in signature.parameters]
    return shared if set(signature.parameters) <= {Role.SHARED, Role.OWN} else " with ".join(words)
