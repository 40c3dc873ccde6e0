"""Deleting old rows without keeping other writers waiting."""

from datetime import UTC, datetime, timedelta
from typing import Any

from keelstore import InvalidValue, Query, Store
from keelstore.domains.common.filters import bounded

_EARLIEST = datetime.min.replace(tzinfo=UTC)


def ago(store: Store, age: timedelta, least: timedelta = timedelta(0)) -> datetime:
    """The time that lies `age` before the store's clock."""
    if not isinstance(age, timedelta) or age < least:
        raise InvalidValue("age", f"The age must be a `timedelta` of {least} or more, got {age}.")
    now = store.now()
    return now - min(age, now - _EARLIEST)


def delete_in_batches(
    store: Store, doomed: Query[Any], batch_size: int, dry_run: bool, compact: bool
) -> int:
    """Delete a query's rows, with a commit for each batch. Returns how many went, or would go."""
    batch = doomed.limit(bounded("batch_size", batch_size, 1_000_000))
    if dry_run:
        return doomed.count()
    total = sum(iter(batch.delete, 0))
    if compact:
        store.compact()
    return total
