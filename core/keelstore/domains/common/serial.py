"""Work that must not overlap its like, in a method that may also join a transaction."""

from collections.abc import Callable
from typing import TypeVar

from keelstore import Store

R = TypeVar("R")


def in_a_transaction(store: Store) -> bool:
    return store.open_block in ("transaction", "run")


def serially(store: Store, work: Callable[[], R]) -> R:
    """As `store.run`, except that a transaction which is open keeps its own isolation."""
    return work() if in_a_transaction(store) else store.run(lambda _: work())
