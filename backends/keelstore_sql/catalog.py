"""Live tables, from an engine's catalogue."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import attrs

from keelstore.spi import LiveColumn, LiveIndex, LiveRef, LiveTable, Row, TableSpec
from keelstore_sql import ddl
from keelstore_sql.session import SqlSession
from keelstore_sql.statements import Statement


class Catalog(NamedTuple):
    """Queries that each take one table's name, and give their rows in the order of its parts."""

    #: Takes no name, and gives every table's.
    tables: str
    #: Name, type as the dialect would write it, whether nullable.
    columns: str
    #: Name (NULL for the key), whether unique, column or expression, whether descending.
    indexes: str
    #: Anything that tells references apart, column, target, target's column, ON DELETE rule.
    refs: str
    #: The name of each table that refers to this one.
    referrers: str
    #: Name, and condition in the engine's words. Not needed if you override `live_checks`.
    checks: str = ""
    #: Any row, if something has this name. Not needed if you override `has_table`.
    name_taken: str = ""


class InspectingSession(SqlSession):
    """Adds `spi.Inspects`."""

    catalog: Catalog

    def has_table(self, name: str) -> bool:
        return bool(self.about(self.catalog.name_taken, name))

    def live_checks(self, name: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.about(self.catalog.checks, name)}

    def normal_form(self, table: TableSpec, condition: str) -> object:
        """What all spellings of a condition share, or None if it makes no sense for the table."""
        return condition

    def spelled(
        self, table: TableSpec, conditions: Mapping[str, str], live: LiveTable
    ) -> Mapping[str, str]:
        """Declared conditions as `live_checks` would give them."""
        return dict(conditions) | {
            name: found
            for name, found in live.checks.items()
            if name in conditions and (form := self.normal_form(table, conditions[name]))
            if form == self.normal_form(table, found)
        }

    def about(self, sql: str, table: str) -> Sequence[Row]:
        return self.run(self.query, Statement(sql), [table])

    def live_tables(self, names: Sequence[str] | None) -> dict[str, LiveTable]:
        existing = [name for (name,) in self.run(self.query, Statement(self.catalog.tables))]
        return {name: self._live_table(name) for name in existing if names is None or name in names}

    def referrers(self, name: str) -> list[str]:
        return [other for (other,) in self.about(self.catalog.referrers, name)]

    def live_refs(self, name: str) -> list[LiveRef]:
        return [
            LiveRef(
                tuple(r[0] for r in rows), rows[0][1], tuple(r[2] for r in rows), _rule(rows[0][3])
            )
            for rows in _grouped(self.about(self.catalog.refs, name)).values()
        ]

    def _live_table(self, name: str) -> LiveTable:
        columns = [
            LiveColumn(n, _tidy(type_), bool(null))
            for n, type_, null in self.about(self.catalog.columns, name)
        ]
        indexes = _grouped(self.about(self.catalog.indexes, name))
        key = tuple(column for _, column, _ in indexes.pop(None, []))
        return LiveTable(
            name,
            tuple(columns),
            key,
            {
                n: LiveIndex(tuple(_term(*r[1:]) for r in rows), bool(rows[0][0]))
                for n, rows in sorted(indexes.items())
            },
            dict(sorted(self.live_checks(name).items())),
            tuple(sorted(self.live_refs(name), key=repr)),
        )

    def as_live(self, table: TableSpec, live: LiveTable) -> LiveTable:
        dialect = self.dialect
        if not dialect.cascades:
            refs = tuple(attrs.evolve(ref, on_delete="restrict") for ref in table.refs)
            table = attrs.evolve(table, refs=refs)
        return LiveTable.of(
            table,
            lambda column: _tidy(dialect.column_type_in(table, column)),
            lambda i: [
                _term(dialect.indexed(t), t.descending) for t in dialect.index_terms(table, i)
            ],
            self.spelled(
                table, {part.name: part.sql for part in ddl.conditions(dialect, table)}, live
            ),
        )

    def read_live(
        self, table: LiveTable, columns: Sequence[str]
    ) -> Generator[Sequence[Row], None, None]:
        def listed(names: Sequence[str]) -> str:
            return ", ".join(
                f"{self.dialect.quote(table.name)}.{self.dialect.quote(name)}" for name in names
            )

        order = f" ORDER BY {listed(table.key)}" if table.key else ""
        with closing(
            self.batches(f"SELECT {listed(columns)} FROM {self.dialect.quote(table.name)}{order}")
        ) as batches:
            while batch := self.run(lambda *_: next(batches, None), Statement("")):
                yield batch


def _grouped(rows: Iterable[Row]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[0]].append(row[1:])
    return groups


def _tidy(sql: str) -> str:
    return re.sub(r'["`]', "", sql).replace(", ", ",").lower()


def _term(sql: str, descending: bool) -> str:
    return _tidy(sql) + " desc" * bool(descending)


def _rule(rule: str) -> str:
    return rule.lower().replace("no action", "restrict").replace(" ", "_")
