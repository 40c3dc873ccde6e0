"""Declared indexes that are partial or hold a path, checked and bound to their table's fields."""

from typing import Any

import attrs

from keelstore.entities.fields import Fields
from keelstore.errors import InvalidValue, SchemaError, UsageError
from keelstore.query.bind import Binder
from keelstore.query.terms import Ordering
from keelstore.schema.parts import Index
from keelstore.spi import plans
from keelstore.spi.derived import nodes_of, value_of
from keelstore.spi.limits import MAX_INDEX_FIELDS, fits_an_index, with_prefixes
from keelstore.spi.shapes import path_term
from keelstore.spi.tables import IndexSpec, IndexTerm, Kind, Type, fit_name

#: Text in a document has no limit. An engine that limits entries keeps this much, and a digest.
_UNIQUE_PREFIX = 128
_DIGEST = IndexTerm(attrs.evolve(Type(Kind.BYTES).column, max_len=32))
#: What an engine with no partial indexes adds to a unique one.
_MARK = IndexTerm(Type(Kind.BOOL).column)


def bind_index(index: Index, fields: Fields) -> IndexSpec:
    """The index, with no name yet."""
    try:
        return _bind(index, fields)
    except (InvalidValue, UsageError) as error:
        label = f"`{index.name}`" if index.name else index.label
        raise SchemaError(
            f"The index {label} of `{fields.entity.__name__}` is not valid: {error}"
        ) from None


def _bind(index: Index, fields: Fields) -> IndexSpec:
    binder = Binder(fields)

    def term(number: int, given: str | Ordering) -> IndexTerm:
        if isinstance(given, str):
            return IndexTerm(fields[given.removeprefix("-")].column, given.startswith("-"))
        path = binder.value(given.term, binder.typed(given.term))
        _refuse_calculations(path)
        return path_term(fit_name(f"_{index.name}_{number}"), path, given.descending)

    terms = tuple(term(number, given) for number, given in enumerate(index.terms))
    test = index.where
    where = None if test is None else binder.holding(test.values).condition(test.term)
    spec = IndexSpec("", terms, index.unique, where)
    _refuse_calculations(nodes_of(spec))
    if where and not plans.columns_in(where):
        raise UsageError("Its `where` is the same for every row. Remove that, or the index.")
    if not 1 <= len({*map(value_of, terms)}) == len(terms) <= MAX_INDEX_FIELDS:
        raise UsageError(f"It must hold 1 to {MAX_INDEX_FIELDS} different fields and paths.")
    if any(term.column.kind is Kind.JSON for term in terms):
        raise UsageError("A whole document cannot be indexed. Index a path in it.")
    return attrs.evolve(spec, terms=_fitted(spec) if index.unique else with_prefixes(terms))


def _refuse_calculations(node: Any) -> None:
    """One that overflowed would fail a write only on the engines that build the index."""
    for call in plans.walk(node):
        if isinstance(call, plans.Call) and not call.function.endswith(("_at", "has_path")):
            raise UsageError(
                f"An index can hold and test only fields and paths, and this uses "
                f"`{call.function}`. Store the result in a field."
            )


def added_terms(index: IndexSpec) -> list[IndexTerm]:
    """What the strictest engine must index besides, to keep it unique."""
    digests = [_DIGEST for term in index.paths if term.column.is_long]
    return digests + [_MARK] * bool(index.where) if index.unique else []


def _fitted(index: IndexSpec) -> tuple[IndexTerm, ...]:
    long = [term for term in index.paths if term.column.is_long]
    terms = [attrs.evolve(t, prefix=_UNIQUE_PREFIX) if t in long else t for t in index.terms]
    if not fits_an_index(terms + added_terms(index)):
        raise UsageError("It is too wide to be unique. Lower a `MaxLen`, or hold less.")
    return tuple(terms)
