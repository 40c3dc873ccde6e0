"""`Table`: where an entity is stored, and the constraints on it."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from keelstore.entities.annotations import make_field, read_annotations
from keelstore.entities.fields import Fields
from keelstore.entities.hints import Annotation
from keelstore.errors import InvalidValue, SchemaError, UsageError
from keelstore.query.bind import Binder
from keelstore.query.expressions import Condition, col
from keelstore.schema import limits
from keelstore.schema.parts import Index, Ref, TableParts, all_of_class, as_dict, names
from keelstore.spi.plans import Predicate
from keelstore.spi.tables import Column, Kind


class Table(TableParts):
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
        self.indexes = all_of_class(Index, indexes, f"`indexes` of `{name}`")
        self.refs = all_of_class(Ref, refs, f"`refs` of `{name}`")
        self.touch = touch
        self.managed = managed
        annotations = read_annotations(entity)
        self.fields = self._make_fields(annotations, as_dict(columns, f"`columns` of `{name}`"))
        self.checks = self._bind_checks(annotations, as_dict(checks, f"`checks` of `{name}`"))
        limits.check_table(self)

    def __repr__(self) -> str:
        return f"Table({self.entity.__name__}, {self.name!r})"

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
