"""SQLite's SQL for division and percentiles."""

from array import array
from collections.abc import Callable

from keelstore.spi import Kind, Unsupported, percentile, plans
from keelstore_sql import Compiler
from keelstore_sql.numbers import as_float

#: SQL that fails if it is reached.
OVERFLOW = "abs(-9223372036854775807 - 1)"
INFINITY = "9e999"
#: A double holds every whole number of this many digits.
_EXACT_DIGITS = 15


class Sorted(list[float | None]):
    """An aggregate that packs its values in order. Percentiles of the same values share one."""

    step = list.append

    def finalize(self) -> bytes:
        return array("d", sorted([value for value in self if value is not None])).tobytes()


def percentile_in(packed: bytes | None, share: str) -> float | None:
    return percentile(memoryview(packed or b"").cast("d"), float(share))


def unscaled(digits: int | None, scale: int) -> float | None:
    """The double that is nearest to a decimal."""
    return None if digits is None else digits / int(10**scale)


def _as_float(compiler: Compiler, value: plans.Value) -> str:
    if value.type.kind is not Kind.DECIMAL:
        return as_float(compiler, value)
    digits, scale = compiler.argument(value), value.type.scale
    quick = f"({digits} / 1e{scale})"
    if isinstance(value, plans.Stored) and value.column.digits <= _EXACT_DIGITS:
        return quick
    if isinstance(value, plans.Const) and abs(value.value or 0) < 10 ** (_EXACT_DIGITS - scale):
        return quick
    if compiler.defining:
        raise Unsupported(
            f"In a check, SQLite divides only a `Decimal` field of up to {_EXACT_DIGITS} digits. "
            "Lower its `Digits`, or multiply the other side instead."
        )
    is_exact = f"{digits} BETWEEN -1e{_EXACT_DIGITS} AND 1e{_EXACT_DIGITS}"
    return f"CASE WHEN {is_exact} THEN {quick} ELSE keelstore_unscaled({digits}, {scale}) END"


def _divide(compiler: Compiler, call: plans.Call) -> str:
    dividend, divisor = (_as_float(compiler, value) for value in call.operands)
    # A zero divisor gives NULL by itself.
    sql, kinds = f"({dividend} / {divisor} + 0)", [value.type.kind for value in call.operands]
    return sql if kinds[1] is Kind.INT or Kind.FLOAT not in kinds else _finite(sql)


def _percentile(compiler: Compiler, call: plans.Call) -> str:
    # The share is text, since SQLite may read a number as the double next to it.
    values = f"keelstore_sorted({compiler.measured(call)})"
    return _finite(f"keelstore_percentile({values}, '{call.constants[0]}')")


def _finite(sql: str) -> str:
    return f"CASE abs({sql}) WHEN {INFINITY} THEN {OVERFLOW} ELSE {sql} END"


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    "/": _divide,
    "percentile": _percentile,
}
