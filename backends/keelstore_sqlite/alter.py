"""Changing a table, on an engine that can add a column but must rebuild for nearly all else."""

from keelstore.spi import Column, Kind, TableChange
from keelstore_sql import Dialect, Difference, ddl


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
