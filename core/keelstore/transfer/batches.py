"""Writing in batches, while still knowing which item is at fault."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from keelstore import (
    CheckViolation,
    ForeignKeyViolation,
    InvalidValue,
    Store,
    StoreError,
    UniqueViolation,
)

T = TypeVar("T")

BATCH_ROWS = 1_000


def batched(items: Iterable[T], size: int = BATCH_ROWS) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def write_or_halve(
    tx: Store, write: Callable[[Sequence[T]], object], items: Sequence[T]
) -> Iterator[tuple[T, StoreError]]:
    """Write the items that the table takes, and yield each of the others with its error.

    Halving a batch that fails finds its bad items without a statement for each good one.
    """
    try:
        if items:
            with tx.transaction():
                write(items)
        return
    except (InvalidValue, CheckViolation, UniqueViolation, ForeignKeyViolation) as error:
        if len(items) == 1:
            yield items[0], error
            return
    middle = len(items) // 2
    yield from write_or_halve(tx, write, items[:middle])
    yield from write_or_halve(tx, write, items[middle:])
