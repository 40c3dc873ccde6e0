"""How imported rows meet the stored ones."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import Any

from keelstore import AUTO, Store, Table
from keelstore.transfer.loading import Row
from keelstore.transfer.tables import Names, column_of


class Merge:
    """Writes rows, skipping or overwriting those that are stored, and returns how many are new."""

    def __init__(self, tx: Store, table: Table, upsert: bool, on: Sequence[str]) -> None:
        self._rows = tx.repo(table.entity)
        self._table = table
        self._names = Names(table)
        self._upsert = upsert
        self._on = tuple(self._names[name] for name in on)
        self._auto = [name for name in table.key if table.fields[name].column.auto]
        self._unique = next((index.fields for index in table.indexes if index.unique), None)
        #: The highest key from before this import first generated one.
        self._highest: int | None = None

    def __call__(self, rows: Sequence[Row], given: Callable[[Any], Collection[str]]) -> int:
        """`given(original)` names the fields that a row's file has."""
        new = 0
        runs: Any = [(self._on or self._table.key, rows)]
        if self._auto and not self._on:
            runs = groupby(rows, self._match)
        for on, run in runs:
            if on is None:
                new += self._rows.add_many([row[0] for row in run])
            elif self._upsert:
                for fields, alike in groupby(run, lambda row: given(row[2])):
                    new += self._overwrite([row[0] for row in alike], on, fields)
            else:
                new += self._rows.add_missing([row[0] for row in run], on)
        return new

    def _match(self, row: Row) -> tuple[str, ...] | None:
        """The fields that tell whether a row is stored, if any do."""
        name = self._auto[0]
        key = getattr(row[0], name)
        if key is not AUTO:
            # A key that this import has just generated marks a clash, not a duplicate.
            return self._table.key if self._highest is None or key <= self._highest else None
        if self._highest is None and self._table.fields[name].column.generated:
            highest = self._rows.where().aggregate(key=column_of(self._table, name).max())
            self._highest = highest.key or 0
        return self._unique

    def _overwrite(self, entities: list[Any], on: tuple[str, ...], given: Collection[str]) -> int:
        matches = [tuple(getattr(entity, name) for name in on) for entity in entities]
        columns = [column_of(self._table, name) for name in on]
        found = self._rows.where(
            *(
                column.in_({match[n] for match in matches} - {None})
                for n, column in enumerate(columns)
            )
        ).values(*columns)
        stored = set(found if len(on) > 1 else zip(found))
        only = [name for name in sorted(given) if name not in (*on, *self._table.key)]
        self._rows.upsert(entities, on, only)
        # None never matches, so each row that has one is new.
        return sum(None in m for m in matches) + len({m for m in matches if None not in m} - stored)
