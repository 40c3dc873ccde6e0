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

    def measured(measure: plans.Measure) -> Total:
        sql = "1" if measure.value is None else compiler.value(measure.value)
        if measure.where != plans.TRUE:
            sql = f"CASE WHEN {compiler.predicate(measure.where)} THEN {sql} END"
        if measure.value is None or measure.function in ("count", "distinct"):
            counted = (
                f"count({'DISTINCT ' * (measure.function == 'distinct')}"
                f"{'*' if sql == '1' else sql})"
            )
            return Total(counted, [counted])
        if measure.function == "sum":
            return dialect.total(sql, measure.value.column)
        return plain(
            dialect.extreme(measure.function, sql, measure.value.column), measure.value.column
        )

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
