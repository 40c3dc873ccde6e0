"""Statements that take many rows: from arrays, or from a temporary table that COPY fills."""

import hashlib
from collections.abc import Iterator, Sequence

import attrs

from keelstore.spi import Column, Kind, Params, plans
from keelstore_postgres.dialect import TYPES, array
from keelstore_sql import Compiler, Dialect, Statement, batches, statements


def insert_returning_key(dialect: Dialect, plan: plans.Insert) -> Statement:
    statement = statements.insert(dialect, plan)
    return attrs.evolve(statement, sql=f"{statement.sql} RETURNING {dialect.names(plan.table.key)}")


def arrays(rows: Sequence[Params]) -> Params:
    """Each column as an array. One of nothing but None has no type to send, so it goes as text."""
    return tuple(
        list(values)
        if any(v is not None for v in values)
        else f"{{{','.join(['NULL'] * len(rows))}}}"
        for values in zip(*rows, strict=True)
    )


def insert_from_arrays(dialect: Dialect, plan: plans.Insert) -> Statement:
    def source(compiler: Compiler) -> str:
        arrays = [array(compiler.number(c.position), c) for c in statements.inserted(dialect, plan)]
        return f"SELECT * FROM unnest({', '.join(arrays)})"

    return statements.insert(dialect, plan, source)


def update_from_arrays(dialect: Dialect, plan: plans.Update) -> Statement:
    def source(compiler: Compiler) -> str:
        used = batches.parameters(plan)
        arrays = ", ".join(array(compiler.number(index), column) for index, column in used.items())
        return f"unnest({arrays}) AS {compiler.batch}({', '.join(f'p{n}' for n in used)})"

    return statements.update_from(dialect, plan, source)


def staging_name(columns: Sequence[Column]) -> str:
    """Tables with the same types share one, which lasts as long as the connection."""
    types = " ".join(column.kind for column in columns)
    return f"pg_temp._keelstore_batch_{hashlib.sha256(types.encode()).hexdigest()[:16]}"


def stage(name: str, columns: Sequence[Column]) -> str:
    definitions = ", ".join(f"c{n} {TYPES[column.kind]}" for n, column in enumerate(columns))
    return f"CREATE TABLE IF NOT EXISTS {name} ({definitions}); TRUNCATE {name}"


def insert_from_staging(dialect: Dialect, plan: plans.Insert) -> Statement:
    name = staging_name(statements.inserted(dialect, plan))
    return statements.insert(dialect, plan, lambda _: f"SELECT * FROM {name}")


def wire_type(column: Column) -> str:
    # The two have one binary form, and a document is text already.
    return "text" if column.kind is Kind.JSON else TYPES[column.kind]


def narrowed(rows: Sequence[Params], columns: Sequence[Column]) -> Iterator[Params]:
    """Rows without the one column, their generated key, that is not among `columns`."""
    key = next((n for n, column in enumerate(columns) if column.position != n), len(columns))
    return (row[:key] + row[key + 1 :] for row in rows)
