"""What only some sessions can do. The core asks with `isinstance`."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from keelstore.spi.tables import TableSpec


@runtime_checkable
class Compacts(Protocol):
    def compact(self, tables: Sequence[TableSpec]) -> None:
        """Free the space of deleted rows. Called outside any transaction."""
