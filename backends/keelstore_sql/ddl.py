"""Tables as SQL definitions."""

from collections.abc import Iterator

from keelstore.spi import Column, IndexSpec, Kind, RefSpec, TableSpec, fit_name
from keelstore_sql.compiler import Compiler
from keelstore_sql.dialect import Dialect

_ON_DELETE = {"restrict": "", "cascade": " ON DELETE CASCADE", "set_null": " ON DELETE SET NULL"}


def create_table(dialect: Dialect, table: TableSpec) -> list[str]:
    name, indexes = dialect.quote(table.name), dialect.index_order(table)
    parts = [column_definition(dialect, column) for column in table.columns]
    parts += filter(None, [dialect.primary_key(table)])
    if dialect.inline_indexes:
        parts += [" ".join(_index(dialect, table, index)) for index in indexes]
    parts += [reference(dialect, ref) for ref in table.refs]
    parts += [
        f"CONSTRAINT {dialect.quote(n)} CHECK ({sql})" for n, sql in sorted(checks(dialect, table))
    ]
    body = ",\n    ".join(parts)
    return [
        f"CREATE TABLE {name} (\n    {body}\n){dialect.table_options}",
        *(create_index(dialect, table, index) for index in indexes if not dialect.inline_indexes),
        *dialect.comments(table),
    ]


def column_definition(dialect: Dialect, column: Column) -> str:
    sql = f"{dialect.quote(column.name)} {dialect.column_type(column)}"
    if not column.nullable:
        sql += " NOT NULL"
    if column.default is not None:
        sql += f" DEFAULT ({dialect.literal(column.default, column)})"
    elif column.auto and column.kind is Kind.DATETIME:
        sql += f" DEFAULT ({dialect.now})"
    return sql + (dialect.inline_comment(column.doc) if column.doc else "")


def create_index(dialect: Dialect, table: TableSpec, index: IndexSpec) -> str:
    head, terms = _index(dialect, table, index)
    return f"CREATE {head} ON {dialect.quote(table.name)} {terms}"


def _index(dialect: Dialect, table: TableSpec, index: IndexSpec) -> tuple[str, str]:
    terms = [
        dialect.order(dialect.indexed(term), term.descending, term.column.nullable)
        for term in dialect.index_terms(table, index)
    ]
    return f"{'UNIQUE ' * index.unique}INDEX {dialect.quote(index.name)}", f"({', '.join(terms)})"


def reference(dialect: Dialect, ref: RefSpec) -> str:
    return (
        f"CONSTRAINT {dialect.quote(ref.name)} FOREIGN KEY ({dialect.names(ref.columns)}) "
        f"REFERENCES {dialect.quote(ref.target)} ({dialect.names(ref.target_columns)})"
        + _ON_DELETE[ref.on_delete]
    )


def type_check_name(table: TableSpec, column: Column) -> str:
    # The second underscore sorts it before every check that a user can name.
    return fit_name(f"{table.name}__{column.name}")


def checks(dialect: Dialect, table: TableSpec) -> Iterator[tuple[str, str]]:
    """The name and condition of each CHECK."""
    for column in table.columns:
        if dialect.can_check(table, column):
            sql = dialect.quote(column.name)
            tests = list(dialect.type_checks(sql, column))
            if column.choices:
                tests.append(
                    f"{sql} IN ({', '.join(dialect.literal(v, column) for v in column.choices)})"
                )
            elif column.max_len:
                tests.append(f"{dialect.length(sql, column)} <= {column.max_len}")
            if tests:
                yield type_check_name(table, column), " AND ".join(tests)
    compiler = Compiler(dialect, table)
    compiler.qualifier = ""
    for check in table.checks:
        yield check.name, compiler.predicate(check.condition)
