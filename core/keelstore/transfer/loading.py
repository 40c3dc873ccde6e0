"""Turning batches of raw values into entities, a column at a time."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import attrs

from keelstore import InvalidValue, StoreError, Table
from keelstore.transfer.spellings import Reading
from keelstore.transfer.values import Converter, Medium

#: Stands for a field that a row does not mention.
ABSENT: Any = object()
#: An entity, or the error that takes its place; where its row is; and that row as it was read.
Row = tuple[Any, Any, Any]


@attrs.frozen
class Batch:
    places: Sequence[Any]
    originals: Sequence[Any]
    #: The raw values, by field.
    columns: dict[str, Sequence[Any]]
    #: Why a row cannot be used, by its position.
    faults: dict[int, StoreError] = attrs.Factory(dict)


class Loader:
    def __init__(self, table: Table, reading: Reading, medium: Medium, notes: set[str]) -> None:
        self._table = table
        self._attributes = attrs.fields_dict(table.entity)
        self._converters = {n: Converter(table, n, reading, medium, notes) for n in table.fields}

    def load(self, batch: Batch) -> tuple[list[Row], list[Row]]:
        """The rows that became entities, and the others."""
        faults, absent = batch.faults, [ABSENT] * len(batch.places)
        columns = {
            name: self._column(name, batch.columns.get(name, absent), faults)
            for name, attribute in self._attributes.items()
            if name in batch.columns or (attribute.init and attribute.default is attrs.NOTHING)
        }
        given: dict[Any, Sequence[Any]] = {
            self._attributes[n].alias: c for n, c in columns.items() if self._attributes[n].init
        }
        entity, entities = self._table.entity, []
        for position, *values in zip(range(len(absent)), *given.values(), strict=True):
            try:
                entities.append(None if position in faults else entity(**dict(zip(given, values))))  # noqa: B905
            except (ValueError, TypeError) as error:
                faults[position] = StoreError(f"`{entity.__name__}` refuses this row: {error}")
                entities.append(None)
        for name, column in columns.items():
            if not self._attributes[name].init:
                _assign(entities, name, column)
        rows = list(zip(entities, batch.places, batch.originals, strict=True))
        bad = [(fault, *rows[position][1:]) for position, fault in faults.items()]
        return [row for row in rows if row[0] is not None] if faults else rows, bad

    def _column(
        self, name: str, values: Sequence[Any], faults: dict[int, StoreError]
    ) -> Sequence[Any]:
        converter = self._converters[name]
        present = [value for value in values if value is not None and value is not ABSENT]
        if (converted := converter.many(present) if present else ()) is not None:
            if len(present) == len(values):
                return converted
            with suppress(InvalidValue):
                take = iter(converted).__next__
                gaps = {gap: self._fill(name, gap) for gap in (None, ABSENT) if gap in values}
                return [gaps[v] if v is None or v is ABSENT else take() for v in values]
        column = []
        for position, value in enumerate(values):
            try:
                is_gap = value is None or value is ABSENT
                column.append(self._fill(name, value) if is_gap else converter.one(value))
            except InvalidValue as error:
                faults.setdefault(position, error)
                column.append(None)
        return column

    def _fill(self, name: str, gap: object) -> Any:
        attribute, nullable = self._attributes[name], self._table.fields[name].column.nullable
        if nullable and (gap is None or attribute.default is attrs.NOTHING):
            return None
        if attribute.default is attrs.NOTHING and attribute.init:
            raise InvalidValue(name, f"`{name}` is required, and this row has no value for it.")
        # Passing NOTHING makes attrs call the factory.
        is_factory = isinstance(attribute.default, attrs.Factory)  # type: ignore[arg-type]
        return attrs.NOTHING if is_factory else attribute.default


def _assign(entities: Iterable[Any], name: str, values: Iterable[Any]) -> None:
    """Restore a field that `__init__` does not take."""
    for entity, value in zip(entities, values, strict=True):
        if entity is not None and value is not attrs.NOTHING:
            object.__setattr__(entity, name, value)


def required(table: Table) -> list[str]:
    """The fields that every row must have."""
    return [
        a.name
        for a in attrs.fields(table.entity)
        if a.init and a.default is attrs.NOTHING and not table.fields[a.name].column.nullable
    ]
