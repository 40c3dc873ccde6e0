"""Changing a table, on an engine that can add a column but must rebuild for nearly all else."""

from collections.abc import Iterator, Sequence

from keelstore.spi import Column, Kind, TableChange
from keelstore_sql import Dialect, Difference, ddl

_REBUILT = "_keelstore_rebuilt"


def in_place(dialect: Dialect, change: TableChange) -> list[str] | None:
    """The statements for a change that only adds columns, and adds or drops indexes."""
    difference, added = Difference(dialect, change), change.added
    if (
        change.old.name != change.new.name
        or change.dropped
        or difference.changed
        or difference.old_checks
        or difference.old_refs
    ):
        return None
    # A constraint can come only with a column: the last new one that it needs.
    clauses: dict[Column, list[str]] = {
        column: [ddl.column_definition(dialect, change.new, column)] for column in added
    }
    for check in ddl.checks(dialect, change.new):
        if check.name in difference.new_checks:
            if not (needed := [column for column in added if column in check.columns]):
                return None
            clauses[needed[-1]].append(check.sql)
    for ref in change.new.refs:
        if ref.name in difference.new_refs:
            if len(ref.columns) > 1 or ref.columns[0] not in added:
                return None
            clauses[ref.columns[0]].append(
                difference.new_refs[ref.name].replace(
                    f" FOREIGN KEY ({dialect.names(ref.columns)})", ""
                )
            )
    if any(column.auto and column.kind is Kind.DATETIME for column in added):
        return None
    return [
        *(f"DROP INDEX IF EXISTS {dialect.quote(name)}" for name in difference.old_indexes),
        *(
            f"ALTER TABLE {dialect.quote(change.new.name)} ADD COLUMN {' '.join(each)}"
            for each in clauses.values()
        ),
        *difference.new_indexes.values(),
    ]


def rebuild(dialect: Dialect, change: TableChange, extras: Sequence[str]) -> Iterator[str]:
    """With foreign keys on, the drop would cascade. `extras` are others' indexes and triggers."""
    new, name = change.new, dialect.quote(change.new.name)
    create, *indexes = ddl.create_table(dialect, new)
    before, after = zip(*change.kept, strict=True)
    yield create.replace(name, _REBUILT, 1)
    yield (
        f"INSERT INTO {_REBUILT} ({dialect.names(after)}) SELECT "
        f"{dialect.names(before)} FROM {name}"
    )
    if new.key[0].generated:
        # The copy's mark is only its highest key, and a higher one may have been deleted.
        yield f"DELETE FROM sqlite_sequence WHERE name = '{_REBUILT}'"
        yield f"UPDATE sqlite_sequence SET name = '{_REBUILT}' WHERE name = '{new.name}'"
    yield f"DROP TABLE {name}"
    yield f"ALTER TABLE {_REBUILT} RENAME TO {name}"
    yield from (*indexes, *extras)
