"""What an engine holds for each index, and putting a query so that it finds a partial one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from keelstore.spi import (
    Column,
    IndexSpec,
    IndexTerm,
    Kind,
    Params,
    TableSpec,
    Type,
    Unsupported,
    derived,
    fit_name,
    plans,
)
from keelstore_sql.compiler import Compiler
from keelstore_sql.dialect import Dialect

#: The version of the SPI that brought `TableSpec.derived`.
_DERIVED_SINCE = 3


class Held(NamedTuple):
    """An index as one engine has it."""

    terms: list[IndexTerm]
    #: The SQL of those of the terms' columns that are worked out.
    expressions: dict[Column, str]
    where: str = ""


def held(dialect: Dialect, table: TableSpec, index: IndexSpec) -> Held | None:
    """None if the engine cannot build it, and the answers are the same without it."""
    terms = list(dialect.index_terms(table, index))
    if not (index.where or index.paths):
        return Held(terms, {})
    try:
        return _derived(dialect, table, index, terms)
    except Unsupported:
        if index.unique:
            raise
        return None


def _derived(dialect: Dialect, table: TableSpec, index: IndexSpec, terms: list[IndexTerm]) -> Held:
    calls = [node for node in plans.walk(derived.nodes_of(index)) if isinstance(node, plans.Call)]
    if dialect.spi_version < _DERIVED_SINCE or not all(map(dialect.supports, calls)):
        raise Unsupported(
            f"This backend cannot build the index `{index.name}`. Store the value in a field."
        )
    compiler = Compiler(dialect, table)
    compiler.qualifier, compiler.defining = "", True
    expressions = {term.column: compiler.value(term.path) for term in index.paths}
    where = compiler.predicate(index.where) if index.where else ""

    def add(name: str, kind: Kind, sql: str) -> None:
        column = attrs.evolve(Type(kind, nullable=True).column, name=fit_name(name), max_len=32)
        terms.append(IndexTerm(column))
        expressions[column] = sql

    for term in index.paths:
        if index.unique and term.prefix and (digest := dialect.digest(expressions[term.column])):
            add(f"{term.column.name}_digest", Kind.BYTES, digest)
    if where and index.unique and not dialect.partial_indexes:
        # The other rows get NULL, which repeats nothing.
        add(f"_{index.name}_if", Kind.INT, f"CASE WHEN {where} THEN 1 END")
    return Held(terms, expressions, where * dialect.partial_indexes)


def term_sql(dialect: Dialect, index: Held, term: IndexTerm) -> str:
    if term.column in index.expressions and not dialect.generates_columns:
        return dialect.indexed_value(f"({index.expressions[term.column]})", term)
    return dialect.indexed(term)


def expressions(dialect: Dialect, index: Held) -> list[str]:
    """The SQL of each term that is no stored column, and then of the condition."""
    if dialect.generates_columns:
        found = list(index.expressions.values())
    else:
        each = ((term_sql(dialect, index, t), dialect.quote(t.column.name)) for t in index.terms)
        found = [sql for sql, name in each if sql != name]
    return found + [index.where] * bool(index.where)


def with_literals(dialect: Dialect, plan: Any) -> Callable[[Params], Any]:
    """Gives the plan, or if its parameters spell a partial index's condition, one that says so.

    An engine can use the index only if it sees that while planning, perhaps before any parameter.
    """
    found = derived.matches(plan.table, plan.where, dialect.codec) * dialect.partial_indexes
    variants = [
        (match.holds, attrs.evolve(plan, where=match.where))
        for match in found
        if match.wanted and held(dialect, plan.table, match.partial)
    ]
    return lambda params: next((each for holds, each in variants if holds(params)), plan)
