"""Deleting old rows without keeping other writers waiting."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypedDict, TypeVar

from keelstore import Feed, FeedTrimmed, InvalidValue, Query, Store
from keelstore.domains.common.filters import bounded
from keelstore.domains.common.serial import serially

E = TypeVar("E")

_EARLIEST = datetime.min.replace(tzinfo=UTC)


class Purging(TypedDict, total=False):
    """The options of every `purge`."""

    #: How many rows go in each commit.
    batch_size: int
    #: Only count them.
    dry_run: bool
    #: Free their space afterwards.
    compact: bool


def ago(store: Store, age: timedelta, least: timedelta = timedelta(0)) -> datetime:
    """The time that lies `age` before the store's clock."""
    return before(store.now(), age, least)


def before(now: datetime, age: timedelta, least: timedelta = timedelta(0)) -> datetime:
    if not isinstance(age, timedelta) or age < least:
        raise InvalidValue("age", f"The age must be a `timedelta` of {least} or more, got {age}.")
    return now - min(age, now - _EARLIEST)


def delete_in_batches(
    store: Store,
    rows: Query[Any],
    *,
    batch_size: int = 10_000,
    dry_run: bool = False,
    compact: bool = False,
    serial: bool = False,
) -> int:
    """Delete a query's rows, with a commit for each batch. Returns how many went, or would go."""
    batch = rows.limit(bounded("batch_size", batch_size, 1_000_000))
    if dry_run:
        return rows.count()
    total = sum(iter(partial(serially, store, batch.delete) if serial else batch.delete, 0))
    if compact:
        store.compact()
    return total


def trim_to_stored(feed: Feed[E], counts: Callable[[E], bool]) -> None:
    """Trim up to the first change to a stored row that `counts`, or to the slowest consumer.

    A feed has no times, but this keeps it for as long as the rows are kept. So a reader that has
    no name may be that far behind too.
    """
    after, last = 0, min([feed.position(), *feed.consumers().values()])
    while after < last:
        try:
            changes = feed.read(after)
        except FeedTrimmed as trimmed:
            after = trimmed.position
            continue
        needed = (c.position - 1 for c in changes if c.entity is not None and counts(c.entity))
        last = min(last, next(needed, last))
        after = changes[-1].position if changes else last
    feed.trim(last)
