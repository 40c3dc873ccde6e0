"""Carrying over how far generated keys have got, so that none is given out twice."""

from collections.abc import Iterator
from contextlib import contextmanager

from keelstore import LockTimeout, Store, StoreError, Table, Unavailable, UsageError
from keelstore.transfer.errors import TransferError


def generated_key(table: Table) -> str | None:
    return next((name for name in table.key if table.fields[name].column.generated), None)


def last_key(source: Store, name: str, notes: set[str]) -> int:
    """The counter of a live table, or 0 if its backend cannot tell."""
    with _explained(f"read the key counter of the source's `{name}`", "SELECT", notes):
        return source.last_key(name)
    return 0


def skip_keys(target: Store, table: Table, last: int, notes: set[str]) -> None:
    if last > 0:
        with _explained(f"move the key counter of `{table.name}` to {last}", "ALL", notes):
            target.skip_keys(table.entity, last)


@contextmanager
def _explained(action: str, grant: str, notes: set[str]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        notes.add(f"Could not {action}, so keys of absent rows may be given out again. {error}")
    except (LockTimeout, Unavailable):
        raise
    except StoreError as error:
        raise TransferError(
            f"Cannot {action}: {str(error).rstrip('.')}. A Postgres role needs `GRANT {grant} ON "
            "SEQUENCE name TO role` for that. A MySQL user needs ALTER on a table to move it."
        ) from error
