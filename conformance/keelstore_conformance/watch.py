"""Giving up on a check: when it hangs, and on Ctrl-C."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TypeVar

from keelstore_conformance.lab import Background, Mismatch, Target

R = TypeVar("R")

#: How long each step of clearing up after a stuck check may take, in seconds.
GRACE = 3.0


@contextmanager
def stopping_cleanly(targets: Sequence[Target]) -> Iterator[None]:
    """Put off Ctrl-C until the tables in use are removed. A second one is not put off."""

    def put_off(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        for target in targets:
            target.stopped.set()

    previous = signal.signal(signal.SIGINT, put_off)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, previous)


def watched(function: Callable[[], R], target: Target, seconds: float) -> R:
    """Call a function in a thread that can be left behind, since nothing can end a stuck one."""
    earlier = threading.enumerate()
    call = Background(function)
    try:
        if call.settle(seconds).done():
            return call.result()
        # A new thread may have the id of one that has ended.
        others = {thread.ident for thread in earlier if thread.is_alive()}
        raise _hung(seconds, [f for id_, f in sys._current_frames().items() if id_ not in others])
    finally:
        if not call.done():
            target.stopped.set()
            # One that is only slow may yet clear up by itself.
            call.settle(GRACE)
            for undo in reversed([*target.to_undo.values()]):
                Background(undo).settle(GRACE)


def _innermost(thread: FrameType) -> str | None:
    """Where a thread is, leaving out the standard library and the lab."""
    for frame, line in traceback.walk_stack(thread):
        module = frame.f_globals.get("__name__", "")
        if module != Target.__module__ and module.split(".")[0] not in sys.stdlib_module_names:
            return f"`{frame.f_code.co_name}` ({frame.f_code.co_filename}:{line})"
    return None


def _hung(seconds: float, threads: list[FrameType]) -> Mismatch:
    places = set(filter(None, map(_innermost, threads)))
    hung = Mismatch(f"an end within {seconds:g} s", f"stuck in {' and '.join(sorted(places))}")
    for thread in threads:
        hung.add_note("A thread is at:\n" + "".join(traceback.format_stack(thread)))
    return hung
