"""A table known only by its shape."""

import attrs

from keelstore.entities.fields import Field, Fields
from keelstore.schema.table import Table
from keelstore.spi.tables import Kind, TableSpec


class RecordedTable(Table):
    """Its entity is made up, and holds enums as their values and documents as text."""

    def __init__(self, spec: TableSpec) -> None:
        self.entity = attrs.make_class("Row", [c.field for c in spec.columns], slots=True)
        self.name = spec.label
        self.key = tuple(column.field for column in spec.key)
        self.touch = None
        self.fields = Fields(
            self.entity,
            (
                Field(
                    c, f"{spec.label}.{c.field}", c.kind.type, str if c.kind is Kind.JSON else None
                )
                for c in spec.columns
            ),
        )
