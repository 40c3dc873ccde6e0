"""What the strictest engine can hold. A table beyond that is refused on all of them."""

import re
from collections.abc import Iterator

import attrs

from keelstore.errors import SchemaError
from keelstore.schema.parts import TableParts
from keelstore.spi.limits import MAX_INDEX_FIELDS, declared_bytes, fits_an_index
from keelstore.spi.plans import columns_in
from keelstore.spi.tables import MAX_NAME_LENGTH, MAX_SORTED_LENGTH, IndexTerm, Kind

MAX_INDEXES = 60
MAX_CASCADE_TABLES = 15
_MAX_INDEX_PREFIX = 255
_MAX_COMMENT_LENGTH = 1024
_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED = {
    "column": re.compile(r"tableoid|[xc]m(in|ax)|ctid|db_(row_id|trx_id|roll_ptr)|fts_doc_id"),
    "table": re.compile(r"(sqlite|pg)_.*"),
    "index": re.compile(r"(sqlite|pg)_.*|primary|gen_clust_index"),
}


def check_name(name: object, what: str, fix: str = "Rename it") -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name) and len(name) <= MAX_NAME_LENGTH):
        raise SchemaError(
            f"The {what} name {name!r} must be at most {MAX_NAME_LENGTH} lower-case ASCII letters, "
            f"digits and underscores, starting with a letter. {fix}."
        )
    if what in _RESERVED and _RESERVED[what].fullmatch(name):
        raise SchemaError(f"An engine keeps the {what} name {name!r} for itself. {fix}.")


def check_table(table: TableParts) -> None:
    check_name(table.name, "table")
    for name in table.checks:
        check_name(name, "check")
    for problem in (*_column_problems(table), *_index_problems(table), *_width_problems(table)):
        raise SchemaError(problem)


def _column_problems(table: TableParts) -> Iterator[str]:
    checked = {column.field for column in columns_in(tuple(table.checks.values()))}
    cleared = {
        name
        for ref in table.refs
        if ref.on_delete == "set_null" or ref.target is table.entity
        for name in ref.fields
    }
    taken = set()
    for name, field in table.fields.items():
        column, label = field.column, f"`{field.label}`"
        check_name(column.name, "column", f'Give {label} another with `columns={{"{name}": ...}}`')
        generated = column.auto and column.kind is not Kind.DATETIME
        if column.name in taken:
            yield f"{label} shares the column `{column.name}` with another field. Rename one."
        taken.add(column.name)
        if generated and (field.hint is not int or table.key != (name,)):
            yield (
                f"{label} defaults to `AUTO`, which needs a `datetime`, "
                "or an `int` that is the key."
            )
        if name in checked and (generated or name in cleared):
            yield (
                f"{label} is generated, or cleared when a row is deleted, so MySQL allows no "
                "bound or check on it. Remove that."
            )
        if name in cleared and not column.nullable:
            yield f"{label} is cleared when a row is deleted. Declare it `| None`."
        if name in table.key and column.nullable:
            yield f"{label} is part of the key, so it cannot be None. Remove `| None`."
        if name == table.touch and (column.kind is not Kind.DATETIME or name in table.key):
            yield f"{label} cannot be `touch`, which needs a `datetime` outside the key."
        if column.doc and (len(column.doc) > _MAX_COMMENT_LENGTH or "\0" in column.doc):
            yield (
                f"The `Doc` of {label} must be at most {_MAX_COMMENT_LENGTH} characters, "
                "with no NUL."
            )


def _index_problems(table: TableParts) -> Iterator[str]:
    if len(table.indexes) + len(table.refs) > MAX_INDEXES:
        yield f"`{table.name}` has more than {MAX_INDEXES} indexes and references. Remove some."
    uniques = [table.key, *(index.fields for index in table.indexes if index.unique)]
    whole = [*uniques, *(ref.fields for ref in table.refs)]
    if len(set(map(frozenset, uniques))) < len(uniques):
        yield f"`{table.name}` declares the same fields unique twice. Remove one index."
    for fields in (*whole, *(index.fields for index in table.indexes)):
        columns, label = (
            table.columns(fields),
            f"({', '.join(fields)}) of `{table.entity.__name__}`",
        )
        if not 1 <= len(set(fields)) == len(fields) <= MAX_INDEX_FIELDS:
            yield f"{label} must name 1 to {MAX_INDEX_FIELDS} different fields."
        elif any(column.kind is Kind.JSON for column in columns):
            yield (
                f"{label} includes a document, which cannot be indexed. Copy the value to a field."
            )
        elif fields in whole and not fits_an_index([IndexTerm(column) for column in columns]):
            yield (
                f"{label} is too wide: a key, unique index or reference holds {MAX_SORTED_LENGTH} "
                "characters, and fewer if it has many fields. Lower a `MaxLen`."
            )


def _width_problems(table: TableParts) -> Iterator[str]:
    columns = table.columns(table.fields)
    # MySQL: 65,535 declared bytes a row, and 8,126 in its page, where the key stays whole.
    if sum(12 if c.is_long else declared_bytes(c) + 3 for c in columns) > 65_500:
        yield (
            f"The `MaxLen`s of `{table.entity.__name__}` add up to more than the 16,000 characters "
            f"that MySQL holds. Remove some: text with none, or one above {MAX_SORTED_LENGTH}, "
            "is free."
        )
    if 41 * len(columns) + sum(map(declared_bytes, table.columns(table.key))) > 7_900:
        yield f"`{table.entity.__name__}` has too many fields for MySQL. Move some into a document."


def with_prefixes(terms: tuple[IndexTerm, ...]) -> tuple[IndexTerm, ...]:
    """A plain index's terms, with the longest cut to prefixes until it fits."""
    for cut, length in (
        *((n, _MAX_INDEX_PREFIX) for n in range(len(terms) + 1)),
        *((len(terms), length) for length in (128, 64, 32)),
    ):
        longest = sorted(terms, key=lambda term: -(term.column.max_len or 2**31))
        sized = [term for term in longest if term.column.kind in (Kind.TEXT, Kind.BYTES)]
        fitted = tuple(
            attrs.evolve(term, prefix=min(length, term.column.max_len or length))
            if term in sized[:cut]
            else term
            for term in terms
        )
        if fits_an_index(fitted):
            break
    return fitted
