"""The order in which to write the rows of a table that refers to itself."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from keelstore import InvalidValue, Store, Table
from keelstore.transfer.loading import Row
from keelstore.transfer.tables import column_of


class ParentsFirst:
    """Holds each row back until its parents are written."""

    def __init__(self, tx: Store, table: Table) -> None:
        self._rows = tx.repo(table.entity)
        self._table = table
        #: The fields that refer, and those that they refer to.
        self.links = [(r.fields, r.to or table.key) for r in table.refs if r.target is table.entity]
        referring = [name for fields, _ in self.links for name in fields]
        self._optional = [name for name in referring if table.fields[name].column.nullable]
        self._waiting: dict[tuple[Any, ...], list[Row]] = {}

    def ready(self, rows: list[Row]) -> list[Row]:
        """The rows, these or earlier ones, that can be written now."""
        if not self.links:
            return rows
        ready: list[Row] = []
        while rows:
            known = self._stored_parents(rows) | {n for row in ready for n in self._names(row[0])}
            stack, rows = rows[::-1], []
            while stack:
                row = stack.pop()
                own = self._names(row[0])
                if missing := self._parents(row[0]) - known - own:
                    self._waiting.setdefault(missing.pop(), []).append(row)
                    continue
                ready.append(row)
                known |= own
                # A second parent of a released row may be stored, and has not been looked up.
                released = stack if len(self.links) == 1 else rows
                released += [child for name in own for child in self._waiting.pop(name, ())]
        return ready

    def rest(self) -> list[Row]:
        """The rows whose parents never came, or that form a circle."""
        return [row for rows in self._waiting.values() for row in rows]

    def unlinked(self, rows: Sequence[Row]) -> list[Row]:
        """The same rows, referring to no others of their table."""
        attributes = attrs.fields_dict(self._table.entity)
        nothing: dict[Any, None] = {attributes[name].alias: None for name in self._optional}
        return [(attrs.evolve(entity, **nothing), *rest) for entity, *rest in rows]

    def link(self, rows: Sequence[Row]) -> None:
        """Restore the references of rows that went in `unlinked`. Their places are keys."""
        names = [*self._optional, *filter(None, [self._table.touch])]
        self._rows.update_many({key: {n: getattr(e, n) for n in names} for e, key, _ in rows})

    def _names(self, entity: object) -> set[tuple[Any, ...]]:
        return {(to, *(getattr(entity, name) for name in to)) for _, to in self.links}

    def _parents(self, entity: object) -> set[tuple[Any, ...]]:
        parents = {(to, *(getattr(entity, n) for n in fields)) for fields, to in self.links}
        return {parent for parent in parents if None not in parent}

    def _stored_parents(self, rows: Sequence[Row]) -> set[tuple[Any, ...]]:
        stored = set()
        for fields, to in self.links:
            field = self._table.fields[fields[0]]
            wanted = {v for row in rows if _fits(field.operand, v := getattr(row[0], fields[0]))}
            for parent in self._rows.where(column_of(self._table, to[0]).in_(wanted)).all():
                stored |= self._names(parent)
        return stored


def _fits(validate: Callable[[Any], object], value: object) -> bool:
    try:
        validate(value)
    except InvalidValue:
        return False
    return True
