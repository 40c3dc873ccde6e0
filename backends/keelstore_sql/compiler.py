"""Values and predicates as SQL.

An alias starts with an underscore, as no declared name does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from keelstore.spi import EXACT, MAX_INT, MAX_SORTED_LENGTH, Codec, Column, Kind, TableSpec, plans

#: Which of the call's parameters a placeholder takes, and a function to pass it through.
Source = tuple[int, Callable[[Any], Any] | None]

_OPERATORS = {"==": "=", "!=": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_ARITHMETIC = ("+", "-", "*")
_LONGEST_CHAIN = 64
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

    def supports(self, call: plans.Call) -> bool:
        """Whether the engine gives a function's exact answer. If not, the core works it out."""
        return True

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
    def among(self, compiler: "Compiler", values: Sequence[plans.Value], param: plans.Param) -> str:
        """Whether values are in a list of any length."""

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

    def index_hints(self, compiler: "Compiler", node: plans.Compare | plans.In) -> Iterator[str]:
        """Predicates that the node implies, and that let the engine use an index."""
        return iter(())

    def total(self, sql: str, column: Column) -> Total:
        return Total(summed := f"coalesce(sum({sql}), 0)", [summed], _EXACT_TYPES.get(column.kind))

    def extreme(self, function: str, sql: str, column: Column) -> str:
        return f"{function}({sql})"

    def order(self, sql: str, descending: bool, nullable: bool) -> str:
        """A term of an order or an index, with None first."""
        return f"{sql} DESC" if descending else sql

    def incoming(self, column: Column) -> str:
        return f"excluded.{self.quote(column.name)}"


class Compiler:
    """Compiles the parts of one statement, and numbers its placeholders."""

    def __init__(self, dialect: ValueDialect, table: TableSpec) -> None:
        self.dialect = dialect
        self.table = table
        self.name = dialect.quote(table.name)
        #: What goes before a stored column's name. Unqualified, a missing one may pass for text.
        self.qualifier = f"{self.name}."
        #: The same for each plan round the subquery that is being compiled, outermost first.
        self._outer: list[str] = []
        #: If set, parameters are the columns `p0`, `p1`, ... of the table with this alias.
        self.batch = ""
        #: Whether each subquery gets a LIMIT, which makes an engine read it before it writes.
        self.limits_subqueries = False
        self.inserting = False
        self.sources: dict[Source, int] = {}

    @contextmanager
    def reading(self, table: TableSpec, alias: str) -> Iterator[None]:
        outer = self.table, self.qualifier
        self.table, self.qualifier = table, f"{alias}."
        yield
        self.table, self.qualifier = outer

    def number(self, index: int, transform: Callable[[Any], Any] | None = None) -> int:
        """The number of the placeholder for a parameter."""
        return self.sources.setdefault((index, transform), len(self.sources))

    def value(self, node: plans.Value) -> str:
        dialect = self.dialect
        match node:
            case plans.Stored(column, source):
                qualifier = self._outer[-source] if source else self.qualifier
                return qualifier + dialect.quote(column.name)
            case plans.Incoming(column) if self.inserting:
                return dialect.incoming(column)
            case plans.Incoming(column):
                return self.value(plans.Param(column, column.position))
            case plans.Param(column, index) if self.batch:
                return dialect.typed(f"{self.batch}.p{index}", column)
            case plans.Param(column, index):
                return dialect.placeholder(self.number(index), column)
            case plans.Const(column, None):
                return dialect.null(column)
            case plans.Const(column, constant):
                return dialect.literal(constant, column)
            case plans.Call(function) if function in _ARITHMETIC:
                operands: list[str] = []
                return dialect.no_overflow(self._calculation(node, operands), operands, node.column)
            case plans.Call(_, arguments):
                return dialect.call(node, *map(self._argument, arguments))
        raise plans.unknown(node)

    def _argument(self, node: plans.Value | plans.Predicate) -> str:
        if isinstance(node, plans.Predicate):
            return self.predicate(node)
        if isinstance(node, plans.Param | plans.Const):
            return self.dialect.typed(self.value(node), node.column)
        return self.value(node)

    def _calculation(self, node: Any, operands: list[str]) -> str:
        """Arithmetic whose overflow is tested once, at the end. Gathers its other `operands`."""
        if isinstance(node, plans.Call) and node.function in _ARITHMETIC:
            left, right = (self._calculation(each, operands) for each in node.arguments)
            return self.dialect.arithmetic(node.function, left, right, node.column)
        operands.append(self.value(node))
        return operands[-1]

    def predicate(self, node: plans.Predicate) -> str:
        match node:
            case plans.Compare(operator, left, right) if operator in _OPERATORS:
                test = f"{self.value(left)} {_OPERATORS[operator]} {self.value(right)}"
                return self._hinted(node, test) if operator == "==" else test
            case plans.IsNull(value, negated):
                return f"{self.value(value)} IS {'NOT ' * negated}NULL"
            case plans.Contains(value, needle, negated):
                found = self.dialect.position(self.value(value), self.value(needle))
                return f"{found} {'=' if negated else '>'} 0"
            case plans.In(values, plans.Param() as param, negated):
                test = self.dialect.among(self, values, param)
                return f"NOT ({test})" if negated else self._hinted(node, test)
            case plans.In(_, plans.Select() as select) | plans.HasNull(select) if (
                plans.is_correlated(node)
            ):
                return self._exists(node, select)
            case plans.In(values, plans.Select() as select, negated):
                row, rows = [*map(self.value, values)], self._subquery(select, "IS NOT NULL")
                if negated:
                    return f"({row[0]} IS NOT NULL AND {self.dialect.not_among(row[0], rows)})"
                return f"({', '.join(row)}) IN ({rows})"
            case plans.HasNull(select, negated):
                return f"{'NOT ' * negated}EXISTS ({self._subquery(select, 'IS NULL')})"
            case plans.And(parts):
                return _join(" AND ", [*map(self.predicate, parts)]) if parts else "1 = 1"
            case plans.Or(parts):
                return _join(" OR ", [*map(self.predicate, parts)]) if parts else "1 = 0"
        raise plans.unknown(node)

    def _hinted(self, node: plans.Compare | plans.In, test: str) -> str:
        hints = list(self.dialect.index_hints(self, node))
        return _join(" AND ", [*hints, test]) if hints else test

    def where(self, node: plans.Predicate) -> str:
        return "" if node == plans.TRUE else f" WHERE {self.predicate(node)}"

    def assigned(self, change: plans.Change) -> str:
        value, column = change.value, change.column
        is_given = isinstance(value, plans.Param | plans.Incoming | plans.Const)
        if column.kind is Kind.INT and not is_given:
            # The lowest 64-bit integer is outside the range, and only it overflows here.
            one = plans.Const(column, 1)
            for step in "-+":
                value = plans.call(step, [value, one], column.type)
        return self.value(value)

    def assignments(self, changes: Sequence[plans.Change], qualifier: str = "") -> str:
        quote = self.dialect.quote
        return ", ".join(f"{qualifier}{quote(c.column.name)} = {self.assigned(c)}" for c in changes)

    @contextmanager
    def _inside(self, select: plans.Select) -> Iterator[str]:
        """Compile a subquery's parts. Yields what follows its FROM."""
        self._outer.append(self.qualifier)
        with self.reading(select.table, alias := f"_inner{len(self._outer)}"):
            yield f"{self.dialect.quote(select.table.name)} AS {alias}"
        self._outer.pop()

    def _subquery(self, select: plans.Select, test: str) -> str:
        with self._inside(select) as source:
            values = [f"{self.stored(c)} AS v{n}" for n, c in enumerate(select.columns)]
            rows = self.rows(select, self.limits_subqueries)
        tests = " AND ".join(f"v{n} {test}" for n in range(len(values)))
        found = f"SELECT {', '.join(values)} FROM {source}{rows}"
        return f"SELECT * FROM ({found}) AS _found WHERE {tests}"

    def _exists(self, node: plans.In | plans.HasNull, select: plans.Select) -> str:
        """For a subquery that reads an outer row, which MariaDB allows in no derived table."""
        if select.limit is not None or select.offset:
            raise plans.unknown(node)
        row = [*map(self.value, node.values)] if isinstance(node, plans.In) else []
        with self._inside(select) as source:
            found = [*map(self.stored, select.columns)]
            tests = [*map("{} = {}".format, found, row)] or [f"{found[0]} IS NULL"]
            where = " AND ".join([*tests, self.predicate(select.where)])
        exists = "NOT " * node.negated + f"EXISTS (SELECT 1 FROM {source} WHERE {where})"
        return _join(" AND ", [*(f"{value} IS NOT NULL" for value in row), exists])

    def stored(self, column: Column) -> str:
        return self.value(plans.Stored(column))

    def rows(self, select: plans.Select, always_limit: bool = False) -> str:
        """Everything from WHERE to OFFSET."""
        where = self.where(select.where)
        terms = [
            self.dialect.order(self.value(t.value), t.descending, t.value.type.nullable)
            for t in select.order
        ]
        needs_limit = select.limit is None and (select.offset or always_limit)
        limit = MAX_INT if needs_limit else select.limit
        return where + cut(terms, limit) + (f" OFFSET {select.offset}" if select.offset else "")


def cut(order: Sequence[str], limit: int | None) -> str:
    sql = f" ORDER BY {', '.join(order)}" if order else ""
    # The limit is a literal, because a bound one can get a far slower plan.
    return sql if limit is None else f"{sql} LIMIT {limit}"


def _join(operator: str, parts: Sequence[str]) -> str:
    # Parsers nest a chain, and limit the depth.
    while len(parts) > _LONGEST_CHAIN:
        starts = range(0, len(parts), _LONGEST_CHAIN)
        parts = [_join(operator, parts[at : at + _LONGEST_CHAIN]) for at in starts]
    return f"({operator.join(parts)})"
