"""An aggregate plan as a SQL statement."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from keelstore.spi import Column, InvalidValue, TableSpec, plans
from keelstore_sql.compiler import Compiler, Total, cut
from keelstore_sql.dialect import Dialect
from keelstore_sql.statements import Statement


def aggregate(dialect: Dialect, plan: plans.Aggregate) -> Statement:
    compiler = Compiler(dialect, plan.table)

    def plain(sql: str, column: Column) -> Total:
        decode = dialect.codec(column).decode
        checked = partial(_decoded, decode, plan.table, column) if decode else None
        return Total(dialect.readable(sql, column), [sql], checked)

    def measured(call: plans.Call) -> Total:
        sql = "1" if call.value is None else compiler.value(call.value)
        if call.where != plans.TRUE:
            sql = f"CASE WHEN {compiler.predicate(call.where)} THEN {sql} END"
        match call.function:
            case "count" | "distinct":
                values = "DISTINCT " * (call.function == "distinct") + ("*" if sql == "1" else sql)
                return Total(counted := f"count({values})", [counted])
            case "sum":
                return dialect.total(sql, call.column)
            case "min" | "max" if call.value:
                return plain(dialect.extreme(call.function, sql, call.column), call.value.column)
        return plain(dialect.call(call, sql), call.column)

    groups = [compiler.value(value) for value in plan.groups]
    outputs = [*map(plain, groups, [v.column for v in plan.groups]), *map(measured, plan.measures)]
    order = [dialect.order(sql, down, True) for at, down in plan.order for sql in outputs[at].order]
    sql = (
        f"SELECT {', '.join(output.sql for output in outputs)} FROM {compiler.name}"
        + compiler.where(plan.where)
        + (f" GROUP BY {', '.join(groups)}" if groups else "")
        + cut(order, plan.limit)
    )
    return attrs.evolve(Statement.of(compiler, sql), decoders=[output.decode for output in outputs])


def _decoded(decode: Callable[[Any], Any], table: TableSpec, column: Column, value: Any) -> Any:
    try:
        return decode(value)
    except ValueError as error:
        raise InvalidValue(
            column.field,
            f"`{table.label}.{column.field}` is stored as {value!r}, which this program cannot "
            f"read ({error}). Correct the row.",
        ) from error
