"""The order in which to write the rows of a table that refers to itself."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import attrs

from keelstore import ForeignKeyViolation, Store, Table
from keelstore.transfer.exporting import batched
from keelstore.transfer.loading import Row
from keelstore.transfer.merging import rows_with
from keelstore.transfer.writing import write_sound

#: What a row is referred to by: some fields, and then their values.
Name = tuple[Any, ...]


@attrs.define
class Circles:
    """What became of the rows that were still waiting at the end."""

    written: int = 0
    new: int = 0
    bad: list[Row] = attrs.Factory(list)
    #: Those to write in the usual way. Their parents are now stored, or never will be.
    rest: list[Row] = attrs.Factory(list)


class _Undo(Exception):
    pass


class ParentsFirst:
    """Holds each row back until its parents are written."""

    def __init__(self, tx: Store, table: Table) -> None:
        self._tx = tx
        self._rows = tx.repo(table.entity)
        self._table = table
        #: The fields that refer, and those that they refer to.
        self.links = [(r.fields, r.to or table.key) for r in table.refs if r.target is table.entity]
        self._referring = [name for fields, _ in self.links for name in fields]
        self._waiting: dict[Name, list[Row]] = {}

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

    def finish(self, write: Callable[[Sequence[Row]], int]) -> Circles:
        """Write the rows that form circles. `write` returns how many of its rows were new."""
        waiting = [row for rows in self._waiting.values() for row in rows]
        with suppress(TypeError):
            # Of two rows with one key, the earlier counts. Not all keys can be sorted.
            waiting.sort(key=lambda row: row[1])
        stored = self._stored_parents(waiting)
        wanted = {name for row in waiting for name in self._parents(row[0])} - stored
        parents = []
        for row in waiting:
            if names := self._names(row[0]) & wanted:
                parents.append(row)
                wanted -= names
        done = Circles()
        while parents := self._without_orphans(parents, stored):
            # One bad row breaks its circle, whose other rows must then not stay.
            with suppress(_Undo), self._tx.transaction():
                if failed := self._write_circles(parents, write, done):
                    raise _Undo
                break
            parents = [row for row in parents if id(row) not in failed]
        handled = {id(row[2]) for row in done.bad} | set(map(id, parents))
        done.rest = [row for row in waiting if id(row) not in handled]
        done.bad = [(error, place, row[2]) for error, place, row in done.bad]
        return done

    def _without_orphans(self, rows: list[Row], stored: set[Name]) -> list[Row]:
        children = defaultdict(list)
        for row in rows:
            for name in self._parents(row[0]) - stored:
                children[name].append(row)
        missing = list(children.keys() - {name for row in rows for name in self._names(row[0])})
        orphans = set()
        while missing:
            for row in children.pop(missing.pop(), ()):
                orphans.add(id(row))
                missing += self._names(row[0])
        return [row for row in rows if id(row) not in orphans]

    def _write_circles(
        self, rows: list[Row], write: Callable[[Sequence[Row]], int], done: Circles
    ) -> set[int]:
        """Rows go in without their references, which follow. Returns the ids of those that fail."""
        counts: list[int] = []

        def add(some: Sequence[Row]) -> None:
            counts.append(write([(self._unlinked(e), place, row[2]) for e, place, row in some]))

        # Each has itself in its original's place, so that a failure leads back to it.
        batches = list(batched((row[0], row[1], row) for row in rows))
        for step in (add, self._link):
            if bad := [row for batch in batches for row in write_sound(self._tx, step, batch)]:
                done.bad += bad
                return {id(row[2]) for row in bad}
        done.written, done.new = len(rows), sum(counts)
        return set()

    def _unlinked(self, entity: Any) -> Any:
        # Not `evolve`, which would run validators, and lose fields that `__init__` does not take.
        alone = copy.copy(entity)
        for name in self._referring:
            object.__setattr__(alone, name, None)
        return alone

    def _link(self, rows: Sequence[Row]) -> None:
        table = self._table
        stored = self._stored(name for row in rows for name in self._names(row[0]))
        changes = {}
        for entity, _, _ in rows:
            found = next((stored[name] for name in self._names(entity) if name in stored), None)
            if found is None:
                # It was matched to a stored row with another key, so nothing can refer to it.
                raise ForeignKeyViolation(table.name)
            change = {name: getattr(entity, name) for name in self._referring}
            if table.touch:
                change[table.touch] = getattr(found, table.touch)
            changes[attrgetter(*table.key)(found)] = change
        self._rows.update_many(changes)

    def _names(self, entity: object) -> set[Name]:
        names = {(to, *(getattr(entity, name) for name in to)) for _, to in self.links}
        return {name for name in names if None not in name}

    def _parents(self, entity: object) -> set[Name]:
        parents = {(to, *(getattr(entity, n) for n in fields)) for fields, to in self.links}
        return {parent for parent in parents if None not in parent}

    def _stored_parents(self, rows: Sequence[Row]) -> set[Name]:
        return set(self._stored(name for row in rows for name in self._parents(row[0])))

    def _stored(self, names: Iterable[Name]) -> dict[Name, Any]:
        """The stored entities that have these names, and perhaps others."""
        values = defaultdict(set)
        for name in names:
            values[name[0]].add(name[1:])
        return {
            name: entity
            for to, wanted in values.items()
            for entity in rows_with(self._tx, self._table, to, wanted)
            for name in self._names(entity)
        }
