"""Tables as SQL definitions."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from keelstore.spi import Column, Kind, TableSpec, plans
from keelstore_sql.compiler import Compiler
from keelstore_sql.dialect import Dialect


class Part(NamedTuple):
    """An index or a constraint, and the columns that it depends on."""

    name: str
    sql: str
    columns: tuple[Column, ...]


def create_table(dialect: Dialect, table: TableSpec) -> list[str]:
    """The statements that make a table."""
    names = [table.name, *(each.name for each in table.indexes)]
    return [
        *(sql for name in names for sql in dialect.make_room(name)),
        f"CREATE TABLE {dialect.quote(table.name)} {body(dialect, table)}",
        *after_creating(dialect, table),
    ]


def body(dialect: Dialect, table: TableSpec) -> str:
    """What follows the name in CREATE TABLE."""
    late = table.self_refs if dialect.self_refs_follow_indexes else ()
    parts = [
        *(column_definition(dialect, table, column) for column in table.columns),
        dialect.primary_key(table),
        *(index.sql for index in indexes(dialect, table) if dialect.inline_indexes),
        *(dialect.foreign_key(ref) for ref in table.refs if ref not in late),
        *(check.sql for check in checks(dialect, table)),
    ]
    lines = ",\n    ".join(filter(None, parts))
    return f"(\n    {lines}\n){dialect.table_options}"


def after_creating(dialect: Dialect, table: TableSpec) -> Iterator[str]:
    if not dialect.inline_indexes:
        yield from (index.sql for index in indexes(dialect, table))
    for ref in table.self_refs if dialect.self_refs_follow_indexes else ():
        yield f"ALTER TABLE {dialect.quote(table.name)} ADD {dialect.foreign_key(ref)}"
    yield from dialect.comments(table, [column for column in table.columns if column.doc])


def column_definition(dialect: Dialect, table: TableSpec, column: Column) -> str:
    tests = dialect.inline_type_checks and _type_check(dialect, table, column)
    return (
        f"{dialect.quote(column.name)} {dialect.column_type_in(table, column)}"
        + " NOT NULL" * (not column.nullable)
        + default(dialect, column)
        + (dialect.inline_comment(column.doc) if column.doc else "")
        + (f" CHECK ({tests})" if tests else "")
    )


def default(dialect: Dialect, column: Column) -> str:
    if column.default is not None:
        return f" DEFAULT {dialect.default(column)}"
    return f" DEFAULT ({dialect.now})" if column.auto and column.kind is Kind.DATETIME else ""


def indexes(dialect: Dialect, table: TableSpec) -> Iterator[Part]:
    """Each is a statement or, if the dialect's indexes are inline, a clause."""
    for index in dialect.index_order(table):
        terms = ", ".join(
            dialect.order(dialect.indexed(term), term.descending, term.column.nullable)
            for term in dialect.index_terms(table, index)
        )
        head = f"{'UNIQUE ' * index.unique}INDEX {dialect.quote(index.name)}"
        if not dialect.inline_indexes:
            head = f"CREATE {head} ON {dialect.quote(table.name)}"
        yield Part(index.name, f"{head} ({terms})", index.columns + table.key)


def references(dialect: Dialect, table: TableSpec) -> list[Part]:
    return [Part(r.name, sql, r.columns) for r in table.refs if (sql := dialect.foreign_key(r))]


def checks(dialect: Dialect, table: TableSpec) -> list[Part]:
    """The CHECK constraints that stand apart from any column's definition."""
    return [
        Part(name, dialect.check_constraint(name, condition), columns)
        for name, condition, columns in conditions(dialect, table, not dialect.inline_type_checks)
    ]


def conditions(dialect: Dialect, table: TableSpec, of_types: bool = True) -> list[Part]:
    """The condition of each CHECK, in name order."""
    compiler = Compiler(dialect, table)
    compiler.qualifier = ""
    # An inline check has no name in the database, so it needs no way round a clash.
    naming = attrs.evolve(table, type_checks={}) if dialect.inline_type_checks else table
    parts = [
        Part(naming.type_check_name(column), tests, (column,))
        for column in table.columns
        if of_types and (tests := _type_check(dialect, table, column))
    ]
    for check in table.checks:
        used = tuple(plans.columns_in(check.condition))
        parts.append(Part(check.name, compiler.predicate(check.condition), used))
    return sorted(parts)


def _type_check(dialect: Dialect, table: TableSpec, column: Column) -> str:
    sql = dialect.quote(column.name)
    tests = list(dialect.type_checks(sql, column))
    if column.choices:
        tests.append(dialect.is_a_choice(sql, column))
    elif column.max_len:
        tests.append(f"{dialect.length(sql, column)} <= {column.max_len}")
    return " AND ".join(tests) if dialect.can_check(table, column) else ""
