"""`Standby`: keeps a worker's jobs while its heartbeats cannot get through."""

import keelstore
from keelstore import Store
from keelstore.domains.jobs import leases
from keelstore.domains.jobs.hand import Hand


class Standby:
    """It has a store of its own, since a handler may have every connection of the worker's."""

    def __init__(self, store: Store, hand: Hand) -> None:
        self._store = store
        self._hand = hand
        self._spare: Store | None = None

    def tend(self) -> None:
        if self._store.shared and (jobs := self._hand.overdue()):
            self._spare = self._spare or keelstore.open(self._store.config, migrate=False)
            leases.answer(self._spare, jobs)
        else:
            self.close()

    def close(self) -> None:
        if self._spare:
            self._spare.close()
        self._spare = None
