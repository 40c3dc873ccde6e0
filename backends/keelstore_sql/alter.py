"""What a change of a table comes to in SQL."""

from collections.abc import Callable, Iterable, Iterator

from keelstore.spi import TableChange, TableSpec
from keelstore_sql import ddl
from keelstore_sql.dialect import Dialect

_REBUILT = "_keelstore_rebuilt"


class Difference:
    """The indexes, references and checks to drop and to add, each as its name and its SQL."""

    def __init__(self, dialect: Dialect, change: TableChange) -> None:
        self.dialect = dialect
        self.change = change
        old, new = change.old, change.new
        self.old_indexes, self.new_indexes = self._compare(ddl.indexes)
        self.old_refs, self.new_refs = self._compare(ddl.references)
        self.old_checks, self.new_checks = self._compare(ddl.checks)
        #: Each new column's definition.
        self.added = {c: ddl.column_definition(dialect, new, c) for c in change.added}
        #: The kept columns whose definitions differ.
        self.changed = [
            (before, after)
            for before, after in change.kept
            if ddl.column_definition(dialect, old, before)
            != ddl.column_definition(dialect, new, after)
        ]

    def _compare(
        self, parts: Callable[[Dialect, TableSpec], Iterable[ddl.Part]]
    ) -> tuple[dict[str, str], dict[str, str]]:
        tables = self.change.old, self.change.new
        before, after = ({part.name: part for part in parts(self.dialect, t)} for t in tables)
        same = {
            name
            for name, part in after.items()
            if name in before and part.sql == before[name].sql
            if all(self.change.sources.get(column.name) == column.name for column in part.columns)
        }
        gone, come = (
            {n: p.sql for n, p in side.items() if n not in same} for side in (before, after)
        )
        return gone, come


def alter_step_by_step(dialect: Dialect, change: TableChange) -> Iterator[str]:
    """Standard SQL, for an engine that can roll definitions back."""
    difference, quote = Difference(dialect, change), dialect.quote
    old, new = change.old, change.new
    alter = f"ALTER TABLE {quote(new.name)}"
    if old.name != new.name:
        yield f"ALTER TABLE {quote(old.name)} RENAME TO {quote(new.name)}"
    if old.primary.name != new.primary.name:
        yield f"{alter} RENAME CONSTRAINT {quote(old.primary.name)} TO {quote(new.primary.name)}"
    for name in (*difference.old_refs, *difference.old_checks):
        yield f"{alter} DROP CONSTRAINT IF EXISTS {quote(name)}"
    yield from (f"DROP INDEX IF EXISTS {quote(name)}" for name in difference.old_indexes)
    yield from (f"{alter} DROP COLUMN {quote(column.name)}" for column in change.dropped)
    # In two moves, since columns may swap names.
    moves = [
        (a.name, f"_moving_{n}", b.name) for n, (a, b) in enumerate(change.kept) if a.name != b.name
    ]
    for step in (0, 1):
        for move in moves:
            yield f"{alter} RENAME COLUMN {quote(move[step])} TO {quote(move[step + 1])}"
    for before, after in difference.changed:
        redefine = f"{alter} ALTER COLUMN {quote(after.name)}"
        if (type_ := dialect.column_type_in(new, after)) != dialect.column_type_in(old, before):
            yield f"{redefine} SET DATA TYPE {type_}"
        if before.nullable != after.nullable:
            yield f"{redefine} {'DROP' if after.nullable else 'SET'} NOT NULL"
        if (default := ddl.default(dialect, after)) != ddl.default(dialect, before):
            yield f"{redefine} SET{default}" if default else f"{redefine} DROP DEFAULT"
    yield from (f"{alter} ADD COLUMN {sql}" for sql in difference.added.values())
    yield from difference.new_indexes.values()
    for sql in (*difference.new_checks.values(), *difference.new_refs.values()):
        yield f"{alter} ADD {sql}"
    yield from dialect.comments(
        new, [b for a, b in change.kept if a.doc != b.doc] + [c for c in change.added if c.doc]
    )


def rebuild_table(dialect: Dialect, change: TableChange) -> Iterator[str]:
    """Statements that copy the rows to a new table, which then takes the old one's place."""
    old, new = dialect.quote(change.old.name), dialect.quote(change.new.name)
    before, after = map(dialect.names, zip(*change.kept, strict=True))
    yield f"CREATE TABLE {_REBUILT} {ddl.body(dialect, change.new)}"
    yield f"INSERT INTO {_REBUILT} ({after}) SELECT {before} FROM {old}"
    yield f"DROP TABLE {old}"
    yield f"ALTER TABLE {_REBUILT} RENAME TO {new}"
    yield from ddl.after_creating(dialect, change.new)
