"""The places where engines' SQL differs. The defaults are standard SQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from keelstore.spi import EXACT, Codec, Column, IndexSpec, IndexTerm, Kind, TableSpec, plans

if TYPE_CHECKING:
    from keelstore_sql.compiler import Compiler


class Total(NamedTuple):
    """An exact sum: its SQL, the SQL that sorts it, and how to read it."""

    sql: str
    order: Sequence[str]
    decode: Callable[[Any], Any] | None = None


class Dialect(ABC):
    """Methods take and return SQL text. A dialect holds no state about any one statement."""

    float_type = "DOUBLE PRECISION"
    #: What goes before a select to get its plan, in the last column of each row.
    explain = "EXPLAIN"
    #: What follows a select that locks its rows, and one that passes over locked rows.
    lock = " FOR UPDATE"
    skip_locked = " FOR UPDATE SKIP LOCKED"
    #: What follows the closing bracket of CREATE TABLE.
    table_options = ""
    #: What ends a foreign key, so that a value in use cannot pass from one row to another.
    on_update = ""
    #: Whether a table's reference to itself needs the unique index to exist already.
    self_refs_follow_indexes = False
    #: Whether indexes go inside CREATE TABLE.
    inline_indexes = False
    #: Whether the check of a column's type goes, unnamed, in that column's definition.
    inline_type_checks = False
    #: Whether a write's subqueries must be read whole before it starts.
    reads_subqueries_first = False
    #: Whether inserting NULL generates a key. If not, the column is left out.
    null_generates = True
    #: The time of an insert, as a default for other writers.
    now = "CURRENT_TIMESTAMP"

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

    def not_among(self, sql: str, subquery: str) -> str:
        """The subquery has one column, `v0`, and ends in a WHERE clause."""
        # Not NOT IN: MySQL can find that unknown because of a NULL that was filtered out.
        return f"({sql} IN ({subquery})) IS NOT TRUE"

    def position(self, text: str, needle: str) -> str:
        return f"position({needle} IN {text})"

    def prefix(self, sql: str, length: int, column: Column) -> str:
        return f"substr({sql}, 1, {length})"

    def length(self, sql: str, column: Column) -> str:
        return f"{'char' if column.kind is Kind.TEXT else 'octet'}_length({sql})"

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

    # Statements

    def select_list(self, values: Sequence[str], columns: Sequence[Column]) -> str:
        return ", ".join(values)

    def use_index(self, table: TableSpec, index: IndexSpec) -> str:
        """What follows a table's name to make the engine walk an index."""
        return ""

    def on_conflict(self, compiler: "Compiler", plan: plans.Insert) -> str:
        if plan.on is None:
            return ""
        target = f" ON CONFLICT ({self.names(plan.on.columns)})"
        if not plan.changes:
            return f"{target} DO NOTHING"
        return (
            f"{target} DO UPDATE SET {compiler.assignments(plan.changes)}"
            f"{compiler.where(plan.where)}"
        )

    def incoming(self, column: Column) -> str:
        return f"excluded.{self.quote(column.name)}"

    def update(self, compiler: "Compiler", plan: plans.Update, source: str = "") -> str:
        """An update, joined to a `source` of parameters if it has one."""
        assignments = compiler.assignments(plan.changes)
        return (
            f"UPDATE {compiler.name} SET {assignments}{source and ' FROM ' + source}"
            f"{compiler.where(plan.where)}"
        )

    def names(self, columns: Sequence[Column]) -> str:
        return ", ".join(self.quote(column.name) for column in columns)

    # Definitions

    @abstractmethod
    def column_type(self, column: Column) -> str:
        """A column's type, and for a generated key, what generates it."""

    def type_checks(self, sql: str, column: Column) -> Iterator[str]:
        """Conditions that hold other writers to the column's kind, where its type does not."""
        return iter(())

    def is_a_choice(self, sql: str, column: Column) -> str:
        return f"{sql} IN ({', '.join(self.literal(value, column) for value in column.choices)})"

    def default(self, column: Column) -> str:
        return self.literal(column.default, column)

    def can_check(self, table: TableSpec, column: Column) -> bool:
        return True

    def primary_key(self, table: TableSpec) -> str | None:
        return f"CONSTRAINT {self.quote(table.primary.name)} PRIMARY KEY ({self.names(table.key)})"

    def index_terms(self, table: TableSpec, index: IndexSpec) -> Sequence[IndexTerm]:
        """The key ends a plain index only if it is one integer: a longer one slows each insert."""
        cheap = [column.kind for column in table.key] == [Kind.INT] and not index.unique
        return index.ending_with(table.key) if cheap else index.terms

    def indexed(self, term: IndexTerm) -> str:
        """What an index holds of a column."""
        return self.quote(term.column.name)

    def index_order(self, table: TableSpec) -> Sequence[IndexSpec]:
        """The order to create indexes in, so that the engine tests them in the table's."""
        return table.indexes

    def make_room(self, name: str) -> Iterator[str]:
        """Statements that free a name, if the engine may have just given it to something."""
        return iter(())

    def inline_comment(self, text: str) -> str:
        return ""

    def comments(self, table: TableSpec, columns: Sequence[Column]) -> Iterator[str]:
        """Statements that comment on columns, if that cannot be done inline."""
        return iter(())


_EXACT_TYPES: dict[Kind, Callable[[Any], Any]] = {
    Kind.INT: int,
    Kind.FLOAT: float,
    Kind.DECIMAL: Decimal,
}
