"""How much the strictest engines hold in a column and in an index."""

from collections.abc import Sequence

import attrs

from keelstore.spi.tables import MAX_SORTED_LENGTH, Column, IndexTerm, Kind

MAX_INDEX_FIELDS = 16
_MAX_INDEX_PREFIX = 255


def declared_length(column: Column) -> int:
    """The length to declare for short text or bytes, on an engine that needs one.

    One above the limit lets a check see trailing spaces that the engine would trim. Below 256
    bytes, MySQL would have to keep the value in the row's page.
    """
    return max(64 if column.kind is Kind.TEXT else 256, (column.max_len or 0) + 1)


def declared_bytes(column: Column) -> int:
    if column.kind is Kind.TEXT:
        return 4 * declared_length(column)
    return declared_length(column) if column.kind is Kind.BYTES else 36


def fits_an_index(terms: Sequence[IndexTerm]) -> bool:
    """Whether Postgres (2,704 bytes of data) and MySQL (3,072 as declared) hold every entry."""
    if any(term.column.is_long and not term.prefix for term in terms):
        return False
    length = sum(term.prefix or term.column.max_len or 0 for term in terms)
    declared = sum(4 * t.prefix if t.prefix else declared_bytes(t.column) for t in terms)
    return (
        len(terms) <= MAX_INDEX_FIELDS
        and length <= MAX_SORTED_LENGTH
        and 4 * length + 24 * len(terms) <= 2_680
        and declared <= 3_072
    )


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
