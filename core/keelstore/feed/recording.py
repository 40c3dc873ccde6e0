"""Holding a transaction's changes until it commits, so that many writes share one entry."""

from contextlib import suppress
from typing import Any, Literal

from keelstore.feed.log import Log
from keelstore.planning.model import Prepared
from keelstore.runtime.runner import Runner
from keelstore.runtime.sending import send
from keelstore.spi.attempts import VIOLATIONS, atomic
from keelstore.spi.backend import Params, Session
from keelstore.spi.optional import Pairs, implements

_MOST_HELD = 20_000


class Unrecorded:
    """A block's `Deferred`."""

    def __init__(self) -> None:
        #: By table, since stores that share a block each have their own `Log` of it.
        self.changes: dict[str, tuple[list[str], list[Any], Log]] = {}

    def write(self, session: Session) -> None:
        changes, self.changes = self.changes, {}
        for kinds, keys, log in changes.values():
            log.record(session, "".join(kinds), keys)


def record(runner: Runner, log: Log, kinds: str, keys: list[Any]) -> None:
    """Note what a call in a block has done. Nothing but that block's end may undo it."""
    if not keys:
        return
    block = runner.joined()
    assert block
    unrecorded: Any = block.deferred or Unrecorded()
    block.deferred = unrecorded
    if not (held := unrecorded.changes.get(log.channel)):
        held = unrecorded.changes[log.channel] = [], [], log
        runner.wake(log.channel)
    held[0].append(kinds)
    held[1].extend(keys)
    if len(held[1]) >= _MOST_HELD:
        unrecorded.write(block.session)


def write_one(
    runner: Runner,
    log: Log,
    kind: str,
    key: Any,
    session: Session,
    method: Literal["insert", "update", "delete"],
    prepared: Prepared[Any],
    params: Params,
) -> Any:
    """`send` a write of one row, and record it if there is such a row. A generated key is None."""

    def written() -> tuple[Any, list[Any]]:
        result = send(session, method, prepared, params)
        return result, [] if result == 0 else [result if key is None else key]

    if runner.joined():
        result, keys = written()
        record(runner, log, kind, keys)
        return result
    if prepared.is_native and implements(session, Pairs):
        pairs: Any = session
        # Only the write by itself can tell exactly what is wrong with it.
        with suppress(*VIOLATIONS):
            entry = log.entry(kind, [key])
            if (
                paired := pairs.write_pair(prepared.plan, params, log.entry_plan, entry)
            ) is not None:
                return paired
    with atomic(session):
        result, keys = written()
        if keys:
            log.record(session, kind, keys)
    return result
