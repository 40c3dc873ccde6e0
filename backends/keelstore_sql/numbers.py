"""Division in standard SQL."""

from keelstore.spi import Kind, plans
from keelstore_sql.compiler import Compiler


def as_float(compiler: Compiler, value: plans.Value) -> str:
    sql = compiler.argument(value)
    return sql if value.type.kind is Kind.FLOAT else f"CAST({sql} AS {compiler.dialect.float_type})"


def quotient(dividend: str, divisor: str) -> str:
    # Adding zero turns a negative zero into the plain one.
    return f"({dividend} / nullif({divisor}, 0) + 0)"


def divide(compiler: Compiler, call: plans.Call) -> str:
    return quotient(*(as_float(compiler, value) for value in call.operands))
