"""How an engine writes values, given the SQL of their parts. The defaults are standard SQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from keelstore.spi import EXACT, MAX_SORTED_LENGTH, Codec, Column, Kind, plans

#: The functions that need no entry in a dialect's `functions`.
STANDARD = {
    *("+", "-", "*", "abs", "float", "coalesce", "when", "length", "prefix", "hour", "day"),
    *("count", "distinct", "sum", "min", "max"),
}
_EXACT_TYPES = {Kind.INT: int, Kind.FLOAT: float, Kind.DECIMAL: Decimal}


class Total(NamedTuple):
    """An exact sum: its SQL, the SQL that sorts it, and how to read it."""

    sql: str
    order: Sequence[str]
    decode: Callable[[Any], Any] | None = None


class ValueDialect(ABC):
    #: The version of the SPI that the dialect has passed conformance on. The core works out the
    #: functions that came later, since their standard SQL may mean something else to the engine.
    spi_version = 1
    float_type = "DOUBLE PRECISION"

    # Values

    @abstractmethod
    def codec(self, column: Column) -> Codec:
        """How the driver takes and returns a column's values."""

    @abstractmethod
    def placeholder(self, number: int, column: Column) -> str:
        """The driver's parameter `number`, counting from 0. It may appear several times."""

    @abstractmethod
    def literal(self, value: Any, column: Column) -> str:
        """A constant in a table's definition. It is not None, and has been through no codec."""

    def in_a_query(self, literal: str, kind: Kind = Kind.TEXT) -> str:
        """A literal as a query needs it: safe from whatever fills in the placeholders."""
        return literal

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def null(self, column: Column) -> str:
        return "NULL"

    def typed(self, sql: str, column: Column) -> str:
        """A parameter, where no column beside it tells the engine its type."""
        return sql

    def readable(self, sql: str, column: Column) -> str:
        """A value in the form that the codec decodes."""
        return sql

    # Expressions

    @abstractmethod
    def bucket(self, sql: str, unit: str) -> str:
        """A time's UTC `hour` or `day`."""

    def call(self, call: plans.Call, *arguments: str) -> str:
        """A function, from the SQL of its arguments. Override it for those that differ."""
        match call.function:
            case "abs" | "coalesce":
                return f"{call.function}({', '.join(arguments)})"
            case "when":
                return "CASE WHEN {} THEN {} ELSE {} END".format(*arguments)
            case "float":
                return f"CAST({arguments[0]} AS {self.float_type})"
            case "length" if call.value:
                return self.integer(self.length(arguments[0], call.value.column))
            case "prefix":
                return self.prefix(arguments[0], MAX_SORTED_LENGTH, call.column)
            case "hour" | "day":
                return self.bucket(arguments[0], call.function)
        raise plans.unknown(call)

    def not_among(self, sql: str, subquery: str) -> str:
        """The subquery has one column, `v0`, and ends in a WHERE clause."""
        # Not NOT IN: MySQL can find that unknown because of a NULL that was filtered out.
        # Nor IS NOT TRUE: SQLite takes that for a column's name, if there is one.
        return f"NOT coalesce({sql} IN ({subquery}), 1 = 0)"

    def position(self, text: str, needle: str) -> str:
        return f"position({needle} IN {text})"

    def prefix(self, sql: str, length: int, column: Column) -> str:
        return f"substr({sql}, 1, {length})"

    def length(self, sql: str, column: Column) -> str:
        return f"{'char' if column.kind is Kind.TEXT else 'octet'}_length({sql})"

    def integer(self, sql: str) -> str:
        """A function's whole number, in 64 bits, so that arithmetic on it has room."""
        return sql

    def arithmetic(self, operator: str, left: str, right: str, column: Column) -> str:
        sql = f"({left} {operator} {right})"
        if column.kind is Kind.DECIMAL:
            return self.within_64_bits(sql, column.scale)
        # Adding zero turns a negative zero, which only some engines keep, into the plain one.
        return f"({sql} + 0)" if column.kind is Kind.FLOAT else sql

    def within_64_bits(self, sql: str, scale: int) -> str:
        """A decimal, made to fail if its digits would not fit a 64-bit integer."""
        return f"(CAST({sql} * {10**scale} AS BIGINT) * {EXACT.scaleb(1, -scale):f})"

    def no_overflow(self, sql: str, operands: Sequence[str], column: Column) -> str:
        """A whole calculation, made to fail if any step of it overflows."""
        return sql

    def total(self, sql: str, column: Column) -> Total:
        return Total(summed := f"coalesce(sum({sql}), 0)", [summed], _EXACT_TYPES.get(column.kind))

    def sum_as_value(self, sql: str, column: Column) -> str:
        """A sum that is calculated with, and so must fail unless it fits its type."""
        summed = self.total(sql, column).sql
        if column.kind is Kind.DECIMAL:
            return self.within_64_bits(summed, column.scale)
        return f"CAST({summed} AS BIGINT)" if column.kind is Kind.INT else summed

    def partition(self, sql: str, column: Column) -> str:
        """A value, as a window should tell its groups apart."""
        return sql

    def extreme(self, function: str, sql: str, column: Column) -> str:
        return f"{function}({sql})"

    def order(self, sql: str, descending: bool, nullable: bool) -> str:
        """A term of an order or an index, with None first."""
        return f"{sql} DESC" if descending else sql

    def incoming(self, column: Column) -> str:
        return f"excluded.{self.quote(column.name)}"
