"""When a failed call runs again."""

import os
import time

from keelstore.errors import TransactionAborted, TransactionConflict, Unavailable

RETRY_SECONDS = 30.0
_STALE_RETRIES = 2


class Retries:
    """Decides whether a failed call runs again, and after how many `seconds`.

    Put round one try at a block, it swallows the error if there is to be another.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        #: Set this once the block has begun, since beginning has had its own retries.
        self.may_replay = False
        self._deadline = time.monotonic() + RETRY_SECONDS
        self._longest = 0.001
        self._stale = 0

    def __enter__(self) -> None:
        self.may_replay = False

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return self.may_replay and self.allow(error)

    def allow(self, error: BaseException | None) -> bool:
        if isinstance(error, TransactionAborted):
            return self.allow(error.__cause__)
        if isinstance(error, Unavailable):
            self._stale += 1
            self.seconds = 0
            return self._stale <= _STALE_RETRIES
        if not isinstance(error, TransactionConflict) or time.monotonic() > self._deadline:
            return False
        self._longest = min(2 * self._longest, 0.25)
        # Not from `random`, which is the host's to seed.
        self.seconds = self._longest * os.urandom(1)[0] / 255
        return True
