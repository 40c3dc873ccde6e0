"""Changing a table, on an engine that can add a column but must rebuild for nearly all else."""

from keelstore.spi import Kind, TableChange
from keelstore_sql import Dialect, Difference, ddl


def in_place(dialect: Dialect, change: TableChange) -> list[str] | None:
    """The statements for a change that only adds columns, and adds or drops indexes."""
    difference, added = Difference(dialect, change), change.added
    takes_away = change.dropped or difference.old_checks or difference.old_refs
    if change.old.name != change.new.name or difference.changed or takes_away:
        return None
    # A constraint can come only with a column: the last new one that it needs.
    columns = dict(difference.added)
    for check in ddl.checks(dialect, change.new):
        if check.name in difference.new_checks:
            if not (needed := [column for column in added if column in check.columns]):
                return None
            columns[needed[-1]] += f" {check.sql}"
    for ref in change.new.refs:
        if ref.name in difference.new_refs:
            if len(ref.columns) > 1 or ref.columns[0] not in added:
                return None
            own = f" FOREIGN KEY ({dialect.names(ref.columns)})"
            columns[ref.columns[0]] += f" {difference.new_refs[ref.name].replace(own, '')}"
    if any(column.auto and column.kind is Kind.DATETIME for column in added):
        return None
    name = dialect.quote(change.new.name)
    return [
        *(f"DROP INDEX IF EXISTS {dialect.quote(index)}" for index in difference.old_indexes),
        *(f"ALTER TABLE {name} ADD COLUMN {sql}" for sql in columns.values()),
        *difference.new_indexes.values(),
    ]
