"""The columns that a database keeps for the fields that a table has retired."""

from collections.abc import Iterator

import attrs

from keelstore.errors import SchemaError
from keelstore.migrate.ledger import Record
from keelstore.schema.schema import Schema
from keelstore.schema.steps import ConvertField, DropTable, RenameField, RenameTable, touches
from keelstore.spi.tables import Column, TableSpec, names_of


def with_retired(
    table: TableSpec, retired: tuple[str, ...], schema: Schema, record: Record
) -> TableSpec:
    columns, checks = [*table.columns], {**table.type_checks}
    for field in retired:
        label = f"`{table.label}.{field}`"
        for recorded, column in _stored(table.label, field, schema, record):
            if column.field != field:
                name = field.lower() if column.name == column.field else column.name
                column = attrs.evolve(column, field=field, name=name)
            if not column.may_be_left_out:
                if schema.version <= record.version + 1:
                    raise SchemaError(
                        f"{label} cannot be retired, since a new row would have no value for it. "
                        "Give it a plain default in one version, and retire it in the next."
                    )
                # This database skips the version that gave it a default.
                column = attrs.evolve(column, nullable=True)
            if column.name in names_of(columns):
                raise SchemaError(f"The retired {label} still has its column, `{column.name}`.")
            columns.append(attrs.evolve(column, position=len(columns)))
            if recorded.name == table.name and column.name in recorded.type_checks:
                checks[column.name] = recorded.type_checks[column.name]
    return attrs.evolve(table, columns=tuple(columns), type_checks=checks)


def _stored(
    table: str, field: str, schema: Schema, record: Record
) -> Iterator[tuple[TableSpec, Column]]:
    """The column that has a field's values, if one has, found by going back through the steps."""
    label, converted = f"`{table}.{field}`", 0
    steps = [(v, s) for v in sorted(schema.upgrades) for s in schema.upgrades[v]]
    for version, step in reversed(steps):
        if version <= record.version or not touches(step, table, field):
            continue
        match step:
            case RenameTable(before, to) if to == table:
                table = before
            case RenameTable() | DropTable():
                return
            case _ if version == schema.version:
                raise SchemaError(f"{label} is retired, so no step may change or drop it yet.")
            case RenameField(_, before, to) if to == field:
                field = before
            case ConvertField():
                converted = converted or version
            case _:
                return
    for recorded in record.tables:
        for column in recorded.columns:
            if (recorded.label, column.field) == (table, field):
                if converted:
                    raise SchemaError(
                        f"{label} is retired, so its `ConvertField` has no type to convert to. "
                        f"Upgrade this database to version {converted} first."
                    )
                yield recorded, column
