"""How imported rows meet the stored ones."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

from keelstore import AUTO, InvalidValue, Query, Store, Table
from keelstore.transfer.batches import batched
from keelstore.transfer.loading import Row
from keelstore.transfer.tables import Names, column_of


class Merge:
    """Writes rows, skipping or overwriting those that are stored, and returns how many are new."""

    def __init__(
        self, tx: Store, table: Table, upsert: bool, on: Sequence[str], compares: bool
    ) -> None:
        self._tx = tx
        self._rows = tx.repo(table.entity)
        self._table = table
        self._upsert = upsert
        self._on = tuple(Names(table)[name] for name in on)
        self._auto = [name for name in table.key if table.fields[name].column.auto]
        self._unique = next((i.fields for i in table.plain_indexes if i.unique), None)
        #: The highest key from before this import first generated one.
        self._highest: int | None = None
        #: How many skipped rows had other values than the stored ones.
        self.differing = 0
        self._compares = compares
        self._meets_stored = False

    def __call__(self, rows: Sequence[Row], given: Callable[[Any], Collection[str]]) -> int:
        """`given(text)` names the fields that a row's file has."""
        new = differing = 0
        runs: Any = [(self._on or self._table.key, rows)]
        if self._auto and not self._on:
            runs = groupby(rows, self._match)
        for on, run in runs:
            if on is None:
                new += self._rows.add_many([row.entity for row in run])
            elif self._upsert:
                for fields, alike in groupby(run, lambda row: given(row.text)):
                    new += self._overwrite([row.entity for row in alike], on, fields)
            else:
                added, others = self._add_missing(list(run), on, given)
                new, differing = new + added, differing + others
        # Only now, since a batch that fails is tried again in parts.
        self.differing += differing
        return new

    def _add_missing(
        self, rows: list[Row], on: tuple[str, ...], given: Callable[[Any], Collection[str]]
    ) -> tuple[int, int]:
        """How many rows were new, and how many of the others differ from the stored ones."""
        count = len(rows)
        if self._meets_stored:
            # Duplicates come in runs. They have to be read, and equal ones need not be sent.
            rows = [row for row, stored in self._with_stored(rows, on) if stored != row.entity]
        new = self._rows.add_missing([row.entity for row in rows], on)
        self._meets_stored = self._compares and new < count
        if new == len(rows) or not self._compares:
            return new, 0
        return new, sum(
            any(_differs(name, row.entity, stored) for name in given(row.text))
            for row, stored in self._with_stored(rows, on)
            if stored not in (None, row.entity)
        )

    def _with_stored(self, rows: list[Row], on: tuple[str, ...]) -> Iterator[tuple[Row, Any]]:
        matches = _values([row.entity for row in rows], on)
        found = list(rows_with(self._tx, self._table, on, matches))
        stored = dict(zip(_values(found, on), found, strict=True))
        return zip(rows, map(stored.get, matches), strict=True)

    def _match(self, row: Row) -> tuple[str, ...] | None:
        """The fields that tell whether a row is stored, if any do."""
        name = self._auto[0]
        key = getattr(row.entity, name)
        if key is not AUTO:
            # A key that this import has just generated marks a clash, not a duplicate.
            return self._table.key if self._highest is None or key <= self._highest else None
        if self._highest is None and self._table.fields[name].column.generated:
            highest = self._rows.where().aggregate(key=column_of(self._table, name).max())
            self._highest = highest.key or 0
        return self._unique

    def _overwrite(self, entities: list[Any], on: tuple[str, ...], given: Collection[str]) -> int:
        matches = _values(entities, on)
        columns = [column_of(self._table, name) for name in on]
        found = _matching(self._tx, self._table, on, matches).values(*columns)
        stored = set(found if len(on) > 1 else zip(found))
        only = [name for name in sorted(given) if name not in (*on, *self._table.key)]
        self._rows.upsert(entities, on, only)
        # None never matches, so each row that has one is new.
        return sum(None in m for m in matches) + len({m for m in matches if None not in m} - stored)


def _values(entities: list[Any], fields: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(zip(*(map(attrgetter(name), entities) for name in fields), strict=True))


def _differs(name: str, entity: object, stored: object) -> bool:
    value, other = getattr(entity, name), getattr(stored, name)
    if isinstance(value, datetime):
        # A local time near a change of the clocks equals no time in another zone.
        value = value.astimezone(UTC)
    return value is not AUTO and value != other


def rows_with(
    tx: Store, table: Table, fields: Sequence[str], values: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    """The stored entities whose fields have one of these values, and perhaps others."""
    for some in batched(values):
        if len(fields) > 1 and fields == table.key:
            # A condition on each field would match every mixture of their values.
            parts = [table.fields[name].operand for name in fields]
            keys = [key for key in some if all(map(_fits, parts, key))]
            yield from tx.repo(table.entity).get_many(keys).values()
        else:
            yield from _matching(tx, table, fields, some).all()


def _matching(
    tx: Store, table: Table, fields: Sequence[str], values: Sequence[tuple[Any, ...]]
) -> Query[Any]:
    query = tx.repo(table.entity).where()
    for name, column in zip(fields, zip(*values, strict=True), strict=True):
        wanted = {value for value in column if _fits(table.fields[name].operand, value)}
        query = query.where(column_of(table, name).in_(wanted))
    return query


def _fits(validate: Callable[[Any], object], value: object) -> bool:
    try:
        validate(value)
    except InvalidValue:
        return False
    return value is not None
