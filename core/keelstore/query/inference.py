"""The type of a term, from its fields, its constants and the signatures of its functions."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from types import MemberDescriptorType
from typing import NamedTuple

import attrs

from keelstore.entities.annotations import constant_field
from keelstore.entities.fields import Field, Fields
from keelstore.entities.slots import Inherited
from keelstore.errors import UsageError
from keelstore.query.terms import Apply, Constant, Term
from keelstore.spi.functions import FUNCTIONS, ORDERED, Fold, Role, Signature
from keelstore.spi.tables import Kind, Type

#: Beyond this, SQLite's parser gives up.
MAX_NESTING = 20


class Typed(NamedTuple):
    """A term's type, as a field that may be of no entity."""

    field: Field
    #: If not, it comes from constants alone, and gives way to the type that its place asks for.
    is_fixed: bool = True


class Resolved(NamedTuple):
    """A call, with its signature chosen."""

    #: Each argument, and the field whose type it must have, or None if it is a condition.
    arguments: list[tuple[Term, Field | None]]
    result: Typed


@attrs.define
class Inference:
    fields: Fields
    #: Whether the terms decide what is written, and so must leave no doubt of their entity.
    writes: bool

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
            case Apply(name) if name in FUNCTIONS and type(FUNCTIONS[name].meaning) is not Fold:
                resolved = self.resolve(term, None, depth)
                return resolved and resolved.result
        raise UsageError("Expected a value here. To make one of a condition, use `when`.")

    def resolve(self, call: Apply, wanted: Field | None, depth: int = 0) -> Resolved | None:
        """The first signature that fits. Constants alone take the `wanted` type."""
        signatures = FUNCTIONS[call.name].signatures
        found = [
            None if role is Role.CONDITION else self.type_of(operand, depth + 1)
            for role, operand in _with_roles(signatures[0], call)
        ]
        for signature in signatures:
            roles = [role for role, _ in _with_roles(signature, call)]
            shared = _widest(t for role, t in zip(roles, found, strict=True) if role is Role.SHARED)
            if wanted and signature.result is Role.SHARED and not (shared and shared.is_fixed):
                shared = Typed(wanted)
            if shared and _takes(signature, shared) and all(map(_is_of, roles, found)):
                return _resolved(signature, call, shared)
        if culprit := _widest(found) or (wanted and Typed(wanted)):
            ways = ", or ".join(map(_in_words, signatures))
            raise culprit.field.invalid(f"does not suit `{call.name}`, which takes {ways}")
        return None


def no_type() -> UsageError:
    return UsageError("Nothing tells the type of this expression. Use a field in it.")


def check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UsageError(f"An expression nests at most {MAX_NESTING} deep. Split the call.")


def _with_roles(signature: Signature, call: Apply) -> Iterator[tuple[Kind | Role, Term]]:
    roles = chain(signature.parameters, repeat(signature.parameters[-1]))
    return zip(roles, call.operands, strict=False)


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


def _takes(signature: Signature, shared: Typed) -> bool:
    column = shared.field.column
    return signature.kinds >= (ORDERED if column.choices else {column.kind})


def _is_of(role: Kind | Role, found: Typed | None) -> bool:
    return isinstance(role, Role) or found is None or found.field.column.kind is role


def _resolved(signature: Signature, call: Apply, shared: Typed) -> Resolved:
    def field_for(role: Kind | Role, label: str) -> Field:
        return _derived(shared.field, role, label) if isinstance(role, Kind) else shared.field

    label = shared.field.label
    arguments = [
        (operand, None if role is Role.CONDITION else field_for(role, f"{label} {call.name} this"))
        for role, operand in _with_roles(signature, call)
    ]
    result = field_for(signature.result, f"{call.name}({label})")
    return Resolved(arguments, Typed(result, shared.is_fixed or result is not shared.field))


def _derived(origin: Field, kind: Kind, label: str) -> Field:
    """A value of another kind, whose errors name the field that it comes from."""
    return Field(attrs.evolve(Type(kind).column, field=origin.name), label, kind.type)


def _in_words(signature: Signature) -> str:
    kinds = [kind.type.__name__ for kind in Kind if kind in signature.kinds]
    shared = "anything but a document" if signature.kinds == ORDERED else " or ".join(kinds)
    words = [r.type.__name__ if isinstance(r, Kind) else shared for r in signature.parameters]
    return " with ".join(dict.fromkeys(words))
