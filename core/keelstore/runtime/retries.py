"""When a failed call runs again."""

import os
import time

from keelstore.errors import TransactionAborted, TransactionConflict, Unavailable
from keelstore.spi.waiting import pause

RETRY_SECONDS = 30.0
_STALE_RETRIES = 2


class Retries:
    """Decides whether a failed call runs again."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + RETRY_SECONDS
        self._longest = 0.001
        self._stale = 0

    def pause(self, error: BaseException | None) -> float | None:
        """How long to wait before the next try, or None if there is to be none."""
        if isinstance(error, TransactionAborted):
            return self.pause(error.__cause__)
        if isinstance(error, Unavailable):
            self._stale += 1
            return 0 if self._stale <= _STALE_RETRIES else None
        if not isinstance(error, TransactionConflict) or time.monotonic() > self._deadline:
            return None
        # Not from `random`, which is the host's to seed.
        self._longest = min(2 * self._longest, 0.25)
        return self._longest * os.urandom(1)[0] / 255

    def allow(self, error: BaseException) -> bool:
        if (seconds := self.pause(error)) is not None:
            pause(seconds)
        return seconds is not None
