"""DuckDB's SQL."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any

from keelstore.spi import Codec, Column, IndexSpec, IndexTerm, Kind, RefSpec, TableSpec, plans
from keelstore_sql import Compiler, Dialect, Statement, quote_text, statements

_TYPES = {
    Kind.INT: "BIGINT",
    Kind.FLOAT: "DOUBLE",
    Kind.BOOL: "BOOLEAN",
    Kind.BYTES: "BLOB",
    Kind.UUID: "UUID",
    Kind.DATE: "DATE",
    Kind.DATETIME: "TIMESTAMP",
}
_CODECS = {
    Kind.DATETIME: Codec(lambda t: t.replace(tzinfo=None), lambda t: t.replace(tzinfo=UTC)),
    Kind.DECIMAL: Codec("{:f}".format),
}


def widest_type(column: Column) -> str:
    is_decimal = column.kind is Kind.DECIMAL
    return f"DECIMAL(38, {column.scale})" if is_decimal else _TYPES.get(column.kind, "VARCHAR")


def unnest(number: int, column: Column) -> str:
    return f"unnest(${number + 1}::{widest_type(column)}[])"


def insert_lists(dialect: Dialect, plan: plans.Insert) -> Statement:
    def select(compiler: Compiler) -> str:
        lists = (unnest(compiler.number(c.position), c) for c in plan.table.columns)
        return f"SELECT {', '.join(lists)}"

    return statements.insert(dialect, plan, select)


class DuckdbDialect(Dialect):
    spi_version = 2
    # One writer runs at a time.
    lock = skip_locked = ""
    now = "make_timestamp(epoch_us(now()))"

    def codec(self, column: Column) -> Codec:
        return _CODECS.get(column.kind, Codec())

    def placeholder(self, number: int, column: Column) -> str:
        return f"${number + 1}::{widest_type(column)}"

    def literal(self, value: Any, column: Column) -> str:
        if column.kind is Kind.BYTES:
            return f"unhex('{value.hex()}')"
        encode = self.codec(column).encode or str
        return f"{quote_text(str(encode(value)))}::{widest_type(column)}"

    def among(self, compiler: Compiler, values: Sequence[plans.Value], param: plans.Param) -> str:
        def members(at: int, value: plans.Value) -> str:
            part = (lambda rows: [row[at] for row in rows]) if len(values) > 1 else None
            return unnest(compiler.number(param.index, part), value.column)

        lists = ", ".join(members(*each) for each in enumerate(values))
        return f"({', '.join(map(compiler.value, values))}) IN (SELECT {lists})"

    def bucket(self, sql: str, unit: str) -> str:
        return f"CAST({sql} AS DATE)" if unit == "day" else f"date_trunc('hour', {sql})"

    def prefix(self, sql: str, length: int, column: Column) -> str:
        return f"({sql})[1:{length}]"

    def no_overflow(self, sql: str, operands: Sequence[str], column: Column) -> str:
        checked = f"CASE WHEN NOT isfinite({sql}) THEN error('overflow') ELSE {sql} END"
        return checked if column.kind is Kind.FLOAT else sql

    def column_type(self, column: Column) -> str:
        return widest_type(column).replace("38", str(column.digits))

    def type_checks(self, sql: str, column: Column) -> Iterator[str]:
        if column.kind in (Kind.FLOAT, Kind.JSON):
            yield f"{'isfinite' if column.kind is Kind.FLOAT else 'json_valid'}({sql})"

    def check_constraint(self, name: str, condition: str) -> str:
        # DuckDB forgets a constraint's name, so the check itself says it.
        return f"CHECK (CASE WHEN NOT ({condition}) THEN error({quote_text(name)}) ELSE true END)"

    def index_terms(self, table: TableSpec, index: IndexSpec) -> Sequence[IndexTerm]:
        # An index here only finds equal values, so it has no direction.
        return [IndexTerm(term.column, prefix=term.prefix) for term in index.terms]

    def indexed(self, term: IndexTerm) -> str:
        return f"(hash({super().indexed(term)}))" if term.prefix else super().indexed(term)

    def foreign_key(self, ref: RefSpec) -> None:
        """DuckDB's would refuse to delete a row in the transaction that deleted its children."""

    def comments(self, table: TableSpec, columns: Sequence[Column]) -> Iterator[str]:
        name = self.quote(table.name)
        for c in columns:
            yield f"COMMENT ON COLUMN {name}.{self.quote(c.name)} IS {quote_text(c.doc or '')}"
        refs = [
            [ref.name, column.name, ref.target, other.name, ref.on_delete]
            for ref in table.refs
            for column, other in zip(ref.columns, ref.target_columns, strict=True)
        ]
        yield f"COMMENT ON TABLE {name} IS {quote_text(f'References: {json.dumps(refs)}')}"
