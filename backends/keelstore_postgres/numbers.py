"""PostgreSQL's SQL for division and percentiles."""

from collections.abc import Callable

from keelstore.spi import Kind, plans
from keelstore_sql import Compiler
from keelstore_sql.numbers import as_float, quotient


def _divide(compiler: Compiler, call: plans.Call) -> str:
    dividend, divisor = (as_float(compiler, value) for value in call.operands)
    sql, kinds = quotient(dividend, divisor), [value.type.kind for value in call.operands]
    if kinds[0] is Kind.INT or Kind.FLOAT not in kinds:
        return sql
    # Postgres alone makes an error of a quotient too small to tell from zero: 2 ** -1075 or less.
    is_zero = f"abs({dividend}) * {2.0**1000} * {2.0**75} <= abs(nullif({divisor}, 0))"
    may_be = f"CASE WHEN abs({dividend}) < {2.0**-51}::float8 THEN {is_zero} END"
    return f"CASE WHEN {may_be} THEN 0 ELSE {sql} END"


def _percentile(compiler: Compiler, call: plans.Call) -> str:
    # Not `percentile_cont`, whose last digit depends on the processor. The repeats share a sort.
    measured, share = compiler.measured(call), compiler.argument(call.operands[1])
    values = f"array_agg({measured} ORDER BY {measured})"
    # NULLs come last.
    has_nulls = call.operands[0].type.nullable or call.where != plans.TRUE
    place = f"{share} * (count({measured if has_nulls else '*'}) - 1)"
    low, high = (f"({values})[{rounded}({place})::int + 1]" for rounded in ("floor", "ceil"))
    gap, part = f"({high} - {low})", f"({place} - floor({place}))"
    return f"({low} + {compiler.dialect.arithmetic('*', gap, part, call.column)})"


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    "/": _divide,
    "percentile": _percentile,
}
