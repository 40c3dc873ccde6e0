"""Writing rows in batches, while still knowing which row is at fault."""

from collections.abc import Callable, Iterator, Sequence

from keelstore import (
    CheckViolation,
    ForeignKeyViolation,
    InvalidValue,
    Store,
    StoreError,
    Table,
    UniqueViolation,
)
from keelstore.transfer.errors import BadRow
from keelstore.transfer.loading import Row


def write_sound(
    tx: Store, write: Callable[[Sequence[Row]], object], rows: Sequence[Row]
) -> Iterator[Row]:
    """Write the rows that the table takes. Yields the others, each with its error."""
    try:
        if rows:
            with tx.transaction():
                write(rows)
    except (InvalidValue, CheckViolation, UniqueViolation, ForeignKeyViolation) as error:
        if len(rows) == 1:
            yield error, *rows[0][1:]
            return
    else:
        return
    middle = len(rows) // 2
    yield from write_sound(tx, write, rows[:middle])
    yield from write_sound(tx, write, rows[middle:])


def bad_row(source: str, table: Table, error: StoreError, place: object) -> BadRow:
    """The store's advice is for programs, so some errors are put in terms of the data."""
    field, cause = getattr(error, "field", None), str(error)
    if isinstance(error, UniqueViolation):
        field = ", ".join(error.fields)
        cause = f"Another row of `{table.name}` has the same `{field}`."
    elif isinstance(error, ForeignKeyViolation):
        field = " or ".join(", ".join(ref.fields) for ref in table.refs)
        cause = f"`{field}` refers to a row that does not exist."
    refusal = BadRow(source, place, field, cause)
    refusal.__cause__ = error
    return refusal
