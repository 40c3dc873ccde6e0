"""`Index`, `Ref`, and the other parts that a table is declared with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, get_args

import attrs

from keelstore.errors import SchemaError, UsageError, suggest
from keelstore.spi.tables import OnDelete

K = TypeVar("K")
T = TypeVar("T")


def names(value: str | Iterable[str]) -> tuple[str, ...]:
    """One field name, or several, as a tuple."""
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    several: tuple[Any, ...] = (value,) if is_one else tuple(value)
    if not all(isinstance(name, str) for name in several):
        raise UsageError(f'Name fields by text here, such as "id" or ("a", "b"), not {value!r}.')
    return several


def all_of_class(cls: type[T], items: Iterable[T], label: str) -> tuple[T, ...]:
    several = tuple(items) if isinstance(items, Iterable) else None
    if several is None or not all(isinstance(item, cls) for item in several):
        raise SchemaError(f"{label} takes `{cls.__name__}` objects, in a list.")
    return several


def as_dict(given: Mapping[K, T] | None, label: str) -> Mapping[K, T]:
    if not isinstance(given, Mapping | None):
        raise SchemaError(f"{label} takes a dict, not a {type(given).__name__}.")
    return given or {}


@attrs.frozen(init=False)
class Index:
    """An index on fields. A leading `-` makes a field descend."""

    terms: tuple[str, ...]
    unique: bool
    name: str | None

    def __init__(self, *fields: str, unique: bool = False, name: str | None = None) -> None:
        if not all(isinstance(field, str) for field in fields):
            raise UsageError('Name fields by text, one to an argument: `Index("a", "b")`.')
        self.__attrs_init__(fields, unique, name)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(term.removeprefix("-") for term in self.terms)


@attrs.frozen(init=False)
class Ref:
    """Fields that point at the key of the `target` entity, or at its unique fields `to`."""

    fields: tuple[str, ...]
    target: type[Any]
    on_delete: OnDelete
    to: tuple[str, ...]

    def __init__(
        self,
        field: str | Sequence[str],
        target: type[Any],
        *,
        on_delete: OnDelete = "restrict",
        to: str | Sequence[str] = (),
    ) -> None:
        if on_delete not in get_args(OnDelete):
            hint = suggest(str(on_delete), get_args(OnDelete))
            raise SchemaError(f"`{on_delete}` is not a value of `on_delete`. {hint}")
        if not isinstance(target, type):
            raise SchemaError(f"A `Ref` points at an entity class, not at {target!r}.")
        self.__attrs_init__(names(field), target, on_delete, names(to))
