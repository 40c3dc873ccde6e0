"""Where each declared table and field comes from, given the recorded shape and the steps."""

import enum
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs
import msgspec

from keelstore.entities.documents import dump
from keelstore.entities.fields import Field
from keelstore.errors import InvalidValue, SchemaError, suggest
from keelstore.schema.feeds import SUFFIXES, owner_of
from keelstore.schema.schema import Schema
from keelstore.schema.steps import (
    AddField,
    ConvertField,
    DropField,
    DropTable,
    RenameField,
    RenameTable,
    Step,
)
from keelstore.schema.table import Table
from keelstore.spi.tables import Column, Kind, TableSpec
from keelstore.spi.times import MICROSECOND

#: For the types whose neutral form is not what a step's function should see.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "json": msgspec.json.decode,
    "timedelta": MICROSECOND.__mul__,
}


@attrs.define(eq=False)
class Lineage:
    """One table, before and after."""

    old: TableSpec
    new: TableSpec
    #: By field, the stored column whose values it keeps, or None if `steps` work them out.
    #: A field that is not here is new, and gets its default.
    origins: dict[str, Column | None]
    steps: list[Step] = attrs.Factory(list)
    fields: Mapping[str, Field] = attrs.Factory(dict)

    @classmethod
    def unchanged(cls, spec: TableSpec) -> "Lineage":
        return cls(spec, spec, {column.field: column for column in spec.columns})

    @property
    def computed(self) -> list[Column]:
        return [c for c in self.new.columns if self.origins.get(c.field, c) is None]

    @property
    def kept(self) -> dict[Column, Column]:
        """For each new column that keeps stored values as they are, the column that has them."""
        return {c: origin for c in self.new.columns if (origin := self.origins.get(c.field))}

    @property
    def sources(self) -> dict[str, str]:
        """The same, by name."""
        return {column.name: origin.name for column, origin in self.kept.items()}

    def key_of(self, stored: object) -> Any:
        key = tuple(getattr(stored, column.field) for column in self.old.key)
        return key if len(key) > 1 else key[0]

    def upgrade(self, stored: object) -> list[Any]:
        """A stored row as neutral values of the new shape. The user's functions may raise."""
        worked_out = self._apply_steps(stored) if None in self.origins.values() else {}
        return [
            getattr(stored, origin.field)
            if (origin := self.origins.get(column.field))
            else _storable(self.fields[column.field], worked_out[column.field])
            if column.field in self.origins
            else column.default
            for column in self.new.columns
        ]

    def _apply_steps(self, stored: object) -> dict[str, Any]:
        defaults = {
            c.field: _parsed(c, c.default) for c in self.new.columns if c.field not in self.origins
        }
        row = {c.field: _parsed(c, getattr(stored, c.field)) for c in self.old.columns}
        for step in self.steps:
            match step:
                case RenameField(_, field, to):
                    row[to] = row.pop(field)
                case DropField(_, field):
                    del row[field]
                case AddField(_, field, fill):
                    row[field] = _plain(fill(defaults | row))
                case ConvertField(_, field, convert):
                    row[field] = _plain(convert(row[field]))
        return row


def _parsed(column: Column, value: Any) -> Any:
    parse = _PARSERS.get(column.type_name)
    return parse(value) if parse and value is not None else value


def _plain(value: Any) -> Any:
    """A result as the next step would find it, had the upgrade stopped in between."""
    if isinstance(value, enum.Enum):
        return value.value
    return dump(value) if attrs.has(type(value)) else value


def _storable(field: Field, value: Any) -> Any:
    if field.column.choices:
        value = field.read(value) if field.read and value in field.column.choices else value
    elif field.column.kind is Kind.JSON and field.read and value is not None:
        # A document may come as plain data, or already as its declared type.
        with suppress(InvalidValue):
            return field.storable(value)
        if msgspec.json.decode(text := msgspec.json.encode(value)) == value:
            value = field.read(text)
    return field.storable(value)


@attrs.frozen
class Tracer:
    """Follows one schema from its recorded version to the declared one."""

    schema: Schema
    found: int
    #: The declared tables, by their declared names.
    tables: Mapping[str, tuple[Table, TableSpec]]
    now: datetime
    #: By recorded table, the retired fields that this database never had a column for.
    absent: Mapping[str, Container[str]]

    def trace(self, recorded: Sequence[TableSpec]) -> tuple[list[Lineage], list[TableSpec]]:
        """The tables that stay, and those that go."""
        upgrades = self.schema.upgrades
        steps = [step for v in sorted(upgrades) if v > self.found for step in upgrades[v]]
        lineages = {spec.label: Lineage.unchanged(spec) for spec in recorded}
        problems: list[str] = []
        for number, step in enumerate(steps):
            later = steps[number + 1 :]
            problems += self._dead_ends(step, later)
            if _has_subject(step, lineages):
                for each in _with_feeds(step, lineages):
                    problems += _follow(each, lineages)
            elif (lineage := lineages.get(step.table)) and (
                getattr(step, "field", "") in self.absent[lineage.old.label]
            ):
                continue
            elif number < len(upgrades.get(self.found + 1, ())) or _comes_too_early(step, later):
                problems.append(
                    f"{_named(step)}, which is not there at that point. "
                    "Check its spelling and its place."
                )
            elif isinstance(step, ConvertField) and step.table in lineages:
                problems.append(
                    f"{_named(step)}, whose values depend on a version that this database skips. "
                    "Under that version, list the `AddField` or `RenameField` that brought it."
                )
            # Otherwise a skipped version added it, and there are no stored values to act on.
        for name, lineage in lineages.items():
            if name in self.tables:
                problems += self._finish(lineage, *self.tables[name])
            elif owner := owner_of(name, lineages):
                if owner in self.tables and name == owner + SUFFIXES[0]:
                    problems.append(f'The feed of `{owner}` is gone: list `DropTable("{name}")`.')
            else:
                problems.append(
                    f'The table `{name}` is gone: list `DropTable("{name}")`, '
                    f'or `RenameTable("{name}", "new_name")`.'
                )
        if problems:
            raise SchemaError(
                f"The schema `{self.schema.name}` cannot go from version "
                f"{self.found} to {self.schema.version} by itself, and nothing was changed. "
                f"In `upgrades={{{self.schema.version}: [...]}}`:\n" + "\n".join(problems)
            )
        kept = [lineage.old for lineage in lineages.values()]
        return list(lineages.values()), [spec for spec in recorded if spec not in kept]

    def _dead_ends(self, step: Step, later: Sequence[Step]) -> Iterator[str]:
        """A step whose result no table declares is a typo, which must not pass for a no-op."""
        if isinstance(step, DropTable | DropField):
            return
        table = step.to if isinstance(step, RenameTable) else step.table
        field = step.to if isinstance(step, RenameField) else getattr(step, "field", None)
        for other in later:
            if other.table != table or getattr(other, "field", field) != field:
                continue
            if isinstance(other, DropTable | DropField):
                return
            table = other.to if isinstance(other, RenameTable) else table
            field = other.to if isinstance(other, RenameField) else field
        if table not in self.tables:
            yield (
                f"A `{type(step).__name__}` names `{table}`, which is no table. "
                f"{suggest(table, self.tables)}"
            )
        elif field and field not in (*(own := self.tables[table][0]).fields, *own.retired):
            yield f"A `{type(step).__name__}` is wrong: {own.fields.no_such(field)}"

    def _finish(self, lineage: Lineage, table: Table, new: TableSpec) -> Iterator[str]:
        lineage.new, lineage.fields = new, table.fields
        name, origins = new.label, lineage.origins
        unclaimed = {c.name: c.field for c in new.columns if c.field not in origins}
        for field in sorted(origins.keys() - {column.field for column in new.columns}):
            if (origin := origins.pop(field)) is None and field in table.retired:
                continue  # It came and went in versions that this database skips.
            if origin and origin.name in unclaimed:
                # Only Python's name for the column has changed.
                origins[unclaimed[origin.name]] = origin
            else:
                yield (
                    f'`{name}.{field}` is gone: list `DropField("{name}", "{field}")`, '
                    f'or `RenameField("{name}", "{field}", "new_name")`, or name it in `retired`.'
                )
        for column, attribute in zip(new.columns, attrs.fields(table.entity), strict=False):
            field, default = column.field, attribute.default
            if origin := origins.get(field):
                if (origin.type_name, origin.scale) != (column.type_name, column.scale):
                    yield (
                        f'`{name}.{field}` has another type: list `ConvertField("{name}", '
                        f'"{field}", function)`.'
                    )
            elif field not in origins:
                yield from self._add(lineage, column, default)
        old_key = [(column, column.generated) for column in lineage.old.key]
        if [(origins.get(column.field), column.generated) for column in new.key] != old_key:
            yield (
                f"The key of `{name}` has changed, and keys never do: declare a new table, "
                "and copy the rows."
            )

    def _add(self, lineage: Lineage, column: Column, default: Any) -> Iterator[str]:
        name, field = lineage.new.label, column.field
        takes_self = getattr(default, "takes_self", None)
        if takes_self is False:
            step = AddField(name, field, lambda _: default.factory())
        elif column.default is not None or (column.nullable and not takes_self):
            return
        elif column.auto:
            step = AddField(name, field, lambda _: self.now)
        else:
            yield (
                f"`{name}.{field}` has no value for stored rows: give it a plain default, "
                f'or list `AddField("{name}", "{field}", fill)`.'
            )
            return
        lineage.origins[field] = None
        # As early as its name is free, so that later steps can read it.
        uses = [n for n, s in enumerate(lineage.steps, 1) if getattr(s, "field", None) == field]
        lineage.steps.insert(max(uses, default=0), step)


def _named(step: Step) -> str:
    subject = ".".join(filter(None, (step.table, getattr(step, "field", None))))
    return f"A `{type(step).__name__}` names `{subject}`"


def _has_subject(step: Step, lineages: Mapping[str, Lineage]) -> bool:
    return step.table in lineages and (
        isinstance(step, RenameTable | DropTable | AddField)
        or step.field in lineages[step.table].origins
    )


def _comes_too_early(step: Step, later: Sequence[Step]) -> bool:
    """Whether the step's table gets its name only afterwards."""
    for other in [step, *later]:
        if isinstance(other, RenameTable | DropTable) and other.table == step.table:
            return False
        if isinstance(other, RenameTable) and other.to == step.table:
            return True
    return False


def _with_feeds(step: Step, lineages: Mapping[str, Lineage]) -> list[Step]:
    """A feed's tables go together, and wherever their table goes."""
    if isinstance(step, DropTable) and (owner := owner_of(step.table, lineages)):
        return [DropTable(owner + suffix) for suffix in SUFFIXES]
    suffixes = ("", *SUFFIXES) if owner_of(step.table + SUFFIXES[0], lineages) else ("",)
    if isinstance(step, RenameTable):
        return [RenameTable(step.table + suffix, step.to + suffix) for suffix in suffixes]
    return [DropTable(step.table + s) for s in suffixes] if isinstance(step, DropTable) else [step]


def _follow(step: Step, lineages: dict[str, Lineage]) -> Iterator[str]:
    lineage = lineages[step.table]
    origins = lineage.origins
    match step:
        case RenameTable(_, to) if to in lineages:
            yield f"A `RenameTable` would overwrite `{to}`: drop or rename that first."
        case RenameField(_, _, taken) | AddField(_, taken) if taken in origins:
            yield (
                f"A `{type(step).__name__}` would overwrite `{step.table}.{taken}`: "
                "drop or rename that first."
            )
        case RenameTable(table, to):
            lineages[to] = lineages.pop(table)
        case DropTable(table):
            del lineages[table]
        case DropField(_, field):
            del origins[field]
            lineage.steps.append(step)
        case RenameField(_, field, to):
            origins[to] = origins.pop(field)
            lineage.steps.append(step)
        case AddField(_, field) | ConvertField(_, field):
            origins[field] = None
            lineage.steps.append(step)
