"""`Schema`, `Table`, `Index` and `Ref`: how a program describes its tables."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, get_args

import attrs

from keelstore.entities.annotations import make_field, read_annotations
from keelstore.entities.fields import Fields
from keelstore.entities.hints import Annotation
from keelstore.errors import InvalidValue, SchemaError, UsageError, suggest
from keelstore.query.bind import Binder
from keelstore.query.expressions import Condition, col
from keelstore.schema import limits
from keelstore.schema.layout import lay_out
from keelstore.schema.steps import Step
from keelstore.spi.plans import Predicate
from keelstore.spi.tables import Column, Kind, OnDelete

K = TypeVar("K")
T = TypeVar("T")


def names(value: str | Iterable[str]) -> tuple[str, ...]:
    """One field name, or several, as a tuple."""
    several = (
        (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    )
    if not all(isinstance(name, str) for name in several):
        raise UsageError(f'Name fields by text here, such as "id" or ("a", "b"), not {value!r}.')
    return several


def _all(cls: type[T], items: Iterable[T], label: str) -> tuple[T, ...]:
    several = tuple(items) if isinstance(items, Iterable) else None
    if several is None or not all(isinstance(item, cls) for item in several):
        raise SchemaError(f"{label} takes `{cls.__name__}` objects, in a list.")
    return several


def _dict(given: Mapping[K, T] | None, label: str) -> Mapping[K, T]:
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


class Table:
    """Where an entity is stored, and the constraints on it."""

    def __init__(
        self,
        entity: type[Any],
        name: str,
        *,
        key: str | Sequence[str],
        indexes: Iterable[Index] = (),
        refs: Iterable[Ref] = (),
        checks: Mapping[str, Condition] | None = None,
        columns: Mapping[str, str] | None = None,
        touch: str | None = None,
        managed: bool = True,
    ) -> None:
        self.entity = entity
        self.name = name
        self.key = names(key)
        self.indexes = _all(Index, indexes, f"`indexes` of `{name}`")
        self.refs = _all(Ref, refs, f"`refs` of `{name}`")
        self.touch = touch
        #: If false, the table is the host program's, and is only there to be referred to.
        self.managed = managed
        annotations = read_annotations(entity)
        self.fields = self._make_fields(annotations, _dict(columns, f"`columns` of `{name}`"))
        self.checks = self._bind_checks(annotations, _dict(checks, f"`checks` of `{name}`"))
        limits.check_table(self)

    def __repr__(self) -> str:
        return f"Table({self.entity.__name__}, {self.name!r})"

    def columns(self, fields: Iterable[str]) -> tuple[Column, ...]:
        return tuple(self.fields[name].column for name in fields)

    def _make_fields(
        self, annotations: dict[str, Annotation], renamed: Mapping[str, str]
    ) -> Fields:
        keyed = {*self.key}
        keyed.update(*(index.fields for index in self.indexes if index.unique))
        keyed.update(*(ref.fields for ref in self.refs))
        fields = Fields(
            self.entity,
            (
                make_field(
                    annotations[a.name],
                    Column(
                        field=a.name, name=renamed.get(a.name, a.name), position=n, kind=Kind.TEXT
                    ),
                    a.default,
                    a.name in keyed,
                )
                for n, a in enumerate(attrs.fields(self.entity))
            ),
        )
        mentioned = keyed.union(renamed, *(index.fields for index in self.indexes))
        for name in mentioned | ({self.touch} if self.touch else set()):
            if name not in fields:
                raise SchemaError(fields.no_such(name))
        return fields

    def _bind_checks(
        self, annotations: dict[str, Annotation], named: Mapping[str, Condition]
    ) -> dict[str, Predicate]:
        conditions = {
            f"{field.column.name}_{bound}": getattr(operator, bound)(
                col(getattr(self.entity, name)), limit
            )
            for name, field in self.fields.items()
            for bound, limit in annotations[name].bounds()
        }
        for name in conditions.keys() & named.keys():
            raise SchemaError(
                f"A bound of `{self.name}` is already called `{name}`. Rename the check."
            )
        checks = {}
        for name, condition in {**conditions, **named}.items():
            try:
                checks[name] = Binder(self.fields).check(condition)
            except (InvalidValue, UsageError) as error:
                raise SchemaError(
                    f"The check `{name}` of `{self.name}` is not valid: {error}"
                ) from None
        return checks


class Schema:
    """Tables that are created, and versioned, together."""

    def __init__(
        self,
        name: str,
        *,
        version: int,
        tables: Iterable[Table],
        prefix: str = "",
        upgrades: Mapping[int, Iterable[Step]] | None = None,
    ) -> None:
        self.name = name
        self.version = version
        self.tables = _all(Table, tables, f"`tables` of `{name}`")
        self.prefix = prefix
        limits.check_name(name, "schema")
        if type(version) is not int or not 1 <= version < 2**31:
            raise SchemaError(f"The version of `{name}` must be a whole number from 1 up.")
        self.upgrades = {
            to: tuple(steps) if isinstance(steps, Iterable) else (steps,)
            for to, steps in _dict(upgrades, f"`upgrades` of `{name}`").items()
        }
        for to, steps in self.upgrades.items():
            if to not in range(2, version + 1) or not all(isinstance(step, Step) for step in steps):
                raise SchemaError(
                    f"`upgrades` of `{name}` takes lists of steps such as `RenameField`, "
                    f"each under the version that it leads to, from 2 up to {version}."
                )
        for placed in lay_out([self], "", partial=True):
            if (
                placed.name == "keelstore_migrations"
                and placed.table.managed
                and name != "keelstore"
            ):
                raise SchemaError(f"`{placed.name}` is keelstore's own table. Choose another name.")

    def __repr__(self) -> str:
        return f"Schema({self.name!r}, version={self.version})"

    @property
    def full_name(self) -> str:
        """The name that a database records, which tells apart copies with different prefixes."""
        return self.prefix + self.name

    def with_prefix(self, prefix: str) -> "Schema":
        """The same schema, with this prefix on its table, index and constraint names."""
        return Schema(
            self.name,
            version=self.version,
            tables=self.tables,
            prefix=prefix,
            upgrades=self.upgrades,
        )
