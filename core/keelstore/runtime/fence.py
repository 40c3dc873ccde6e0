"""What stands between a store's calls and an upgrade."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from keelstore.spi.backend import Session

A = TypeVar("A")
R = TypeVar("R")


class Fence(Protocol):
    """Refuses calls that the stored version does not allow.

    While an upgrade needs them to hold off it raises `TransactionConflict`, and `wait` waits.
    """

    def read(self, session: Session, work: Callable[[Session, A], R], argument: A) -> R:
        """Do work that only reads, outside any transaction."""

    def write(self, session: Session, work: Callable[[Session, A], R], argument: A) -> R:
        """Do work that is atomic by itself, outside any transaction."""

    def admit(self, session: Session) -> None:
        """Allow calls for the rest of the open transaction."""

    def wait(self) -> None:
        """Wait for the upgrade that has held off a call, if one has. Hold no session meanwhile."""
