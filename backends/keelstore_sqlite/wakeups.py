"""Noticing other processes' commits, without the cost of asking hundreds of times a second."""

import sys
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from keelstore.spi import WAIT_STEP

#: The seconds between looks after a write, and how many to make, since it shows only once synced.
_QUICK_POLL, _QUICK_LOOKS = 0.0005, 100
#: The seconds between looks where the system does not tell of writes.
_POLL = 0.005


def listen(file: Path, sees_a_change: Callable[[], bool]) -> Generator[Collection[str] | None]:
    with _writes_to(file) as wait:
        looks = 0
        while True:
            if sees_a_change():
                looks = 0
                yield None
            else:
                yield ()
            time.sleep(_QUICK_POLL)
            looks = looks - 1 if looks else _QUICK_LOOKS * wait()


@contextmanager
def _writes_to(file: Path) -> Iterator[Callable[[], bool]]:
    """Yields a function that waits a moment, and tells whether the file is known to be written."""

    def wait() -> bool:
        if events is None:
            time.sleep(_POLL)
            return False
        # Each time, since a WAL comes and goes. A watch is no descriptor, and so drops no lock.
        for name in (file, f"{file}-wal"):
            with suppress(OSError):
                events.add_watch(name, flags.MODIFY)
        return bool(events.read(timeout=WAIT_STEP * 1000))

    with ExitStack() as stack:
        events = None
        if sys.platform == "linux":
            from inotify_simple import INotify, flags  # type: ignore[import-untyped]

            # A user may have only so many.
            with suppress(OSError):
                events = stack.enter_context(INotify())
        yield wait
