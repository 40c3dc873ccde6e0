"""Work that must not overlap its like, in a method that may also join a transaction."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from keelstore import Store, TransactionConflict

R = TypeVar("R")

_TRIES = 10


def in_a_transaction(store: Store) -> bool:
    return store.open_block in ("transaction", "run")


def serially(store: Store, work: Callable[[], R]) -> R:
    """As `store.run`, except that a transaction which is open keeps its own isolation."""
    return work() if in_a_transaction(store) else store.run(lambda _: work())


def atomically(store: Store, work: Callable[[], R]) -> R:
    """Do work in the block that is open, or else in a transaction, and again after a deadlock."""
    if store.open_block:
        return work()
    for _ in range(_TRIES - 1):
        with suppress(TransactionConflict), store.transaction():
            return work()
    with store.transaction():
        return work()
