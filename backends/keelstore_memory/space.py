"""What the row logic needs of a key-value store."""

from collections.abc import Iterator
from typing import Any, Protocol


class Space(Protocol):
    """One transaction on an ordered map. Only one that writes is open at a time."""

    def get(self, key: bytes) -> Any:
        """The value, or None."""

    def put(self, key: bytes, value: Any) -> None: ...

    def delete(self, key: bytes) -> None:
        """Remove a key that is there."""

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[tuple[bytes, Any]]:
        """The items with `start <= key < stop`, in order. Nothing is written meanwhile."""

    def nested(self) -> "Space":
        """A savepoint in a transaction that writes."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...
